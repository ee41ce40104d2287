"""Runs trainings on Dask's workers. Files travel with the jobs, so only the search's own process writes its folder."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import cloudpickle
import dask
from distributed import Client, KilledWorker, LocalCluster, WorkerPlugin, get_worker
from threadpoolctl import threadpool_limits

from hwprof.budget import Budget
from hwprof.cores import limit_threads, usable_cores
from hwprof.errors import HwprofError, InputError
from hwprof.nas.engine.runners import Done, Failed, perform
from hwprof.nas.tasks.base import Job, Task
from hwprof.scratch import scratch_folder
from hwprof.writing import replacing

_CONNECTING_S, _POLL_S, _PATIENCE_S = 10, 0.01, 600.0
_SETTINGS = {
    # Dask's own would hold libraries to one thread, and stay in this process's environment for the measurements.
    "distributed.nanny.pre-spawn-environ": {},
    # A scoring function may start processes of its own.
    "distributed.worker.daemon": False,
}
# Keras holds one training in a process, and a worker may have several threads.
_ONE_JOB = threading.Lock()


class _Holder(WorkerPlugin):
    """Brings the task, with its data, to each worker once: also to those that join later."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    @cached_property
    def task(self) -> Task[Any]:
        return cloudpickle.loads(self._packed)


def _work(holder: str, job: Job[Any], parent: bytes | None) -> tuple[Done | Failed, bytes]:
    worker = get_worker()
    limit_threads(threads := min(worker.state.nthreads, usable_cores()))
    with _ONE_JOB, scratch_folder() as scratch, threadpool_limits(threads):
        job = replace(job, parent=Path(scratch, "parent.onnx") if parent else None, out=Path(scratch, job.out.name))
        if job.parent and parent:
            job.parent.write_bytes(parent)
        outcome = perform(cast(_Holder, worker.plugins[holder]).task, job)
        return outcome, job.out.read_bytes() if isinstance(outcome, Done) else b""


class Cluster:
    def __init__(self, client: Client, holder: str, most: int | None, clock: Budget, say: Callable[[str], None]):
        self._client, self._holder, self._most, self._clock, self._say = client, holder, most, clock, say

    def width(self) -> int:
        return self._most or max(self._workers(), 1)

    def run(self, jobs: Sequence[Job[Any]]) -> Iterator[tuple[Job[Any], Done | Failed]]:
        """The scheduler runs a lost worker's job again, and gives it up when it has cost several workers."""
        running = {self._submit(job): job for job in jobs}
        seen = looked = time.monotonic()
        while running and self._clock.left > 0:
            time.sleep(_POLL_S)
            for future in [future for future in running if future.done()]:
                job = running.pop(future)
                yield job, self._outcome(future, job)
            if running and time.monotonic() - looked > 1:
                looked = time.monotonic()
                seen = looked if self._workers() else seen
                if looked - seen > _PATIENCE_S:
                    raise HwprofError("The scheduler has no workers. Start some, and run the search again.")
                if looked > seen:
                    self._say("waiting for a worker")
        for future in running:
            future.cancel()

    def _submit(self, job: Job[Any]) -> Any:
        parent = job.parent.read_bytes() if job.parent else None
        return self._client.submit(_work, self._holder, job, parent, key=f"hwprof-{uuid.uuid4().hex}", retries=1)

    def _outcome(self, future: Any, job: Job[Any]) -> Done | Failed:
        if future.cancelled():
            raise _lost()
        try:
            outcome, network = future.result(max(min(self._clock.left, _PATIENCE_S), _CONNECTING_S))
        except KilledWorker as error:
            return Failed(f"Its worker died {error.allowed_failures + 1} times, perhaps for lack of memory.")
        except Exception as error:  # noqa: BLE001 - whatever a worker raises is that candidate's reason.
            return Failed(f"{type(error).__name__} on a worker: {error}")
        if network:
            with replacing(job.out) as draft:
                draft.write_bytes(network)
        return outcome

    def _workers(self) -> int:
        if self._client.status != "running":
            raise _lost()
        try:
            return len(self._client.nthreads())
        except OSError as error:
            raise _lost() from error


@contextmanager
def open_cluster(
    task: Task[Any], workers: int | None, scheduler: str | None, clock: Budget, say: Callable[[str], None]
) -> Iterator[Cluster]:
    """With `scheduler`, `workers` is the most jobs at once. Without, it is how many to start on this machine."""
    try:
        holder, name = _Holder(cloudpickle.dumps(task)), f"hwprof-{uuid.uuid4().hex}"
    except Exception as error:  # Whatever a user's object raises when it is packed.
        raise InputError(
            f"The space cannot be sent to workers ({error}). Open files and connections inside its functions."
        ) from error
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        say("starting the workers" if scheduler is None else f"connecting to {scheduler}")
        client = stack.enter_context(_connect(scheduler or stack.enter_context(_local(workers or 1))))
        stack.callback(_take_back, client, name)
        try:
            client.register_plugin(holder, name)
        except ImportError as error:
            raise InputError(f"The cluster's workers need the same hwprof as this machine: {error}.") from error
        yield Cluster(client, name, workers, clock, say)


def _take_back(client: Client, holder: str) -> None:
    """The scheduler would hand the task to every later worker. Workers that never got it complain."""
    if client.status == "running":
        with suppress(OSError, LookupError, ValueError):
            client.unregister_worker_plugin(holder)


def _local(workers: int) -> LocalCluster:
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(usable_cores() // workers, 1),
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        # A terminal's Ctrl-C reaches the workers too. The search ends them.
        preload=["import signal; signal.signal(signal.SIGINT, lambda *_: None)"],
        silence_logs=logging.CRITICAL,
    )


def _connect(address: str | LocalCluster) -> Client:
    try:
        return Client(address, timeout=_CONNECTING_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Give --scheduler the address that `dask scheduler` prints, "
            "like tcp://10.0.0.5:8786."
        ) from error


def _lost() -> HwprofError:
    return HwprofError("The scheduler was lost. Start it again; the same command with --run goes on from the journal.")
