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

_CONNECTING_S = 10
# How often running jobs are looked at, and how often the scheduler is asked for its workers.
_POLL_S = 0.01
_WORKER_CHECK_S = 1
# The longest wait for a worker to appear, or for a finished job's network to arrive.
_LONGEST_WAIT_S = 600.0
_DASK_SETTINGS = {
    # Dask's default would hold libraries to one thread, and stay in this process's environment for the measurements.
    "distributed.nanny.pre-spawn-environ": {},
    # A scoring function may start processes itself.
    "distributed.worker.daemon": False,
}
# Keras holds one training in a process, and a worker may have several threads.
_ONE_JOB = threading.Lock()


class _TaskPlugin(WorkerPlugin):
    """Brings the task, with its data, to each worker once: also to those that join later."""

    def __init__(self, pickled_task: bytes) -> None:
        self._pickled_task = pickled_task

    @cached_property
    def task(self) -> Task[Any]:
        return cloudpickle.loads(self._pickled_task)


def _train_on_worker(plugin_name: str, job: Job[Any], parent: bytes | None) -> tuple[Done | Failed, bytes]:
    """Runs a job in a scratch folder. It takes the bytes of the parent's file, and returns those of the trained one."""
    worker = get_worker()
    threads = min(worker.state.nthreads, usable_cores())
    limit_threads(threads)
    with _ONE_JOB, scratch_folder() as scratch, threadpool_limits(threads):
        parent_path = None
        if parent:
            parent_path = Path(scratch, "parent.onnx")
            parent_path.write_bytes(parent)
        job = replace(job, parent=parent_path, out=Path(scratch, job.out.name))
        outcome = perform(cast(_TaskPlugin, worker.plugins[plugin_name]).task, job)
        network = job.out.read_bytes() if isinstance(outcome, Done) else b""
        return outcome, network


class Cluster:
    """The `JobRunner` that sends jobs to a Dask scheduler. `open_cluster` makes one."""

    def __init__(
        self, client: Client, plugin_name: str, *, most_jobs: int | None, clock: Budget, announce: Callable[[str], None]
    ) -> None:
        self._client = client
        self._plugin_name = plugin_name
        self._most_jobs = most_jobs
        self._clock = clock
        self._announce = announce

    def width(self) -> int:
        return self._most_jobs or max(self._count_workers(), 1)

    def run(self, jobs: Sequence[Job[Any]]) -> Iterator[tuple[Job[Any], Done | Failed]]:
        """Yields each job with its outcome as it ends, until the budget is spent.

        The scheduler runs a lost worker's job again, and gives it up when it has cost several workers.
        """
        running = {self._submit(job): job for job in jobs}
        last_check = last_worker_seen = time.monotonic()
        while running and self._clock.left > 0:
            time.sleep(_POLL_S)
            for future in [future for future in running if future.done()]:
                job = running.pop(future)
                yield job, self._outcome(future, job)
            if running and time.monotonic() - last_check > _WORKER_CHECK_S:
                last_check = time.monotonic()
                if self._count_workers():
                    last_worker_seen = last_check
                elif last_check - last_worker_seen > _LONGEST_WAIT_S:
                    raise HwprofError("The scheduler has no workers. Start some, and run the search again.")
                else:
                    self._announce("waiting for a worker")
        for future in running:
            future.cancel()

    def _submit(self, job: Job[Any]) -> Any:
        parent = job.parent.read_bytes() if job.parent else None
        return self._client.submit(_train_on_worker, self._plugin_name, job, parent, key=_unique_name(), retries=1)

    def _outcome(self, future: Any, job: Job[Any]) -> Done | Failed:
        """Fetches the outcome of a job that has ended, and writes its network to the job's file."""
        if future.cancelled():
            raise _scheduler_lost()
        timeout_s = max(min(self._clock.left, _LONGEST_WAIT_S), _CONNECTING_S)
        try:
            outcome, network = future.result(timeout_s)
        except KilledWorker as error:
            return Failed(f"Its worker died {error.allowed_failures + 1} times, perhaps for lack of memory.")
        except Exception as error:  # noqa: BLE001 - whatever a worker raises is that candidate's reason.
            return Failed(f"{type(error).__name__} on a worker: {error}")
        if network:
            with replacing(job.out) as draft:
                draft.write_bytes(network)
        return outcome

    def _count_workers(self) -> int:
        if self._client.status != "running":
            raise _scheduler_lost()
        try:
            return len(self._client.nthreads())
        except OSError as error:
            raise _scheduler_lost() from error


@contextmanager
def open_cluster(
    task: Task[Any], workers: int | None, scheduler: str | None, clock: Budget, announce: Callable[[str], None]
) -> Iterator[Cluster]:
    """Connects to `scheduler`, or starts one on this machine, and sends the task to its workers.

    With `scheduler`, `workers` is the most jobs at once. Without, it is how many workers to start.
    """
    try:
        plugin = _TaskPlugin(cloudpickle.dumps(task))
    except Exception as error:  # Whatever a user's object raises when it is pickled.
        raise InputError(
            f"The space cannot be sent to workers ({error}). Open files and connections inside its functions."
        ) from error
    plugin_name = _unique_name()
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_DASK_SETTINGS))
        announce("starting the workers" if scheduler is None else f"connecting to {scheduler}")
        address = scheduler or stack.enter_context(_local_cluster(workers or 1))
        client = stack.enter_context(_connect(address))
        stack.callback(_unregister_plugin, client, plugin_name)
        try:
            client.register_plugin(plugin, plugin_name)
        except ImportError as error:
            raise InputError(f"The cluster's workers need the same hwprof as this machine: {error}.") from error
        yield Cluster(client, plugin_name, most_jobs=workers, clock=clock, announce=announce)


def _unique_name() -> str:
    return f"hwprof-{uuid.uuid4().hex}"


def _unregister_plugin(client: Client, plugin_name: str) -> None:
    """Stops the scheduler from handing the task to every later worker."""
    if client.status == "running":
        with suppress(OSError, LookupError, ValueError):  # Workers that never got it complain.
            client.unregister_worker_plugin(plugin_name)


def _local_cluster(workers: int) -> LocalCluster:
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


def _scheduler_lost() -> HwprofError:
    return HwprofError("The scheduler was lost. Start it again; the same command with --run goes on from the journal.")
