"""The loop that every worker runs: one JSON request a line in, one JSON reply a line out.

Third parties' workers import `Model`, `Runtime`, `in_sequence` and `serve` from here.
"""

import base64
import json
import math
import os
import platform
import shutil
import signal
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

import numpy as np

MOST_CALLS_A_VISIT = 200
# A model is still warming up while a call takes less than this share of the fastest before it.
WARMING_RATIO = 0.99
MOST_STEADY_CALLS = 10
LONGEST_WARM_UP_MS = 60.0
UPLOADS = Path("uploads")
Feed = Dict[str, np.ndarray]


class Model:
    """A compiled model with its inputs."""

    def call(self) -> None:
        """One synchronous call, with its transfers. This alone is timed."""
        raise NotImplementedError

    def after_call(self) -> Optional[float]:
        """Runs after each timed call. Gives the part of it that was spent on the device, if the device tells."""
        return None

    def kernels(self) -> List[Dict[str, Any]]:
        """What the runtime launches, in running order: `names` of source nodes, `role`, and `inputs` by position."""
        raise NotImplementedError

    def start_counting(self) -> None:
        """Runs before a visit's timed calls."""

    def kernels_ms(self, calls_ms: List[float]) -> List[float]:
        """Each kernel's mean time in the calls since `start_counting`."""
        raise NotImplementedError

    def launches_ms(self) -> List[float]:
        """Where the host queues kernels while earlier ones run: its time for queueing each."""
        return []

    def conditions(self) -> Dict[str, Any]:
        """The device's state, to be stored with a visit. While `too_hot` is true, visits are put off."""
        return {}


class Runtime:
    """Made from settings that have `unit`, `threads`, `precision`, `mode` and `offline`."""

    def describe(self) -> Dict[str, Any]:
        """`runtime`, and whichever of `hardware`, `power_mode` and `memory_bytes` are not this machine's own."""
        raise NotImplementedError

    def compile(self, path: str, feed: Feed, counters: bool) -> Model:
        raise NotImplementedError

    def compile_only(self, path: str, feed: Feed, wanted: List[str]) -> Dict[str, Any]:
        """Compiles without keeping the result."""
        self.compile(path, feed, False)
        return {}

    def is_fatal(self, error: Exception) -> bool:
        """Whether the device can only be used again by a new process."""
        return False


class Unavailable(Exception):
    """The device cannot be used as asked. The message is shown as it is, so it gives the cure."""


class BadSetting(Unavailable):
    """The device is there, but an option does not suit it."""


def in_sequence(inputs: Iterable[str], kernels: Iterable[Tuple[List[str], str]]) -> List[Dict[str, Any]]:
    """`Model.kernels` for a runtime that tells no edges, from names and roles. It adds a first and a last entry."""
    entries = [(list(inputs), "input"), *kernels, ([], "output")]
    return [
        {"names": names, "role": role, "inputs": [at - 1] if at else []} for at, (names, role) in enumerate(entries)
    ]


def this_machine() -> Dict[str, Any]:
    """Linux alone tells these without a library."""

    def fields(path: str) -> Dict[str, str]:
        lines = Path(path).read_text().splitlines() if Path(path).exists() else []
        return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}

    cpu, governor = fields("/proc/cpuinfo"), Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    free = fields("/proc/meminfo").get("MemAvailable")
    return {
        "hardware": cpu.get("model name") or cpu.get("Model") or platform.processor() or platform.machine(),
        "power_mode": governor.read_text().strip() if governor.exists() else "unknown",
        "memory_bytes": int(free.split()[0]) * 1024 if free else None,
    }


def sample_input(shape: Sequence[int], dtype: str) -> np.ndarray:
    """Integers are ones: a valid token, token type and attention mask alike."""
    if not dtype.startswith("float"):
        return np.ones(shape, dtype)
    return np.resize(np.random.RandomState(0).standard_normal(10007).astype(dtype), shape)


def timed_ms(model: Model) -> float:
    start = time.perf_counter()
    model.call()
    return (time.perf_counter() - start) * 1000


def warm_up(model: Model, settle_ms: float) -> None:
    """Calls the model until its calls have not become faster for `settle_ms`."""
    fastest_ms = spent_ms = timed_ms(model)
    steady: List[float] = []
    while sum(steady) < settle_ms and len(steady) < MOST_STEADY_CALLS and spent_ms < LONGEST_WARM_UP_MS:
        call_ms = timed_ms(model)
        spent_ms += call_ms
        if call_ms < WARMING_RATIO * fastest_ms:
            fastest_ms, steady = call_ms, []
        else:
            steady.append(call_ms)


@contextmanager
def on_core(core: Optional[int]) -> Iterator[None]:
    """Keeps this thread on one core, for no longer than needed, since a runtime's new threads would inherit that."""
    if core is None:
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


class Session:
    def __init__(self, make_runtime: Callable[[Any], Runtime]) -> None:
        self.make_runtime = make_runtime
        self.runtime = Runtime()
        self.models: Dict[int, Model] = {}

    def start(self, **settings: Any) -> Dict[str, Any]:
        cores = os.cpu_count() or 1
        if settings["threads"] > cores:
            raise BadSetting("--threads must be from 1 to {}, the number of cores.".format(cores))
        self.runtime = self.make_runtime(SimpleNamespace(**settings))
        # Several threads are left to the runtime and the system, which know which cores share their hardware.
        movable = settings["threads"] == 1 and hasattr(os, "sched_setaffinity")
        found = dict(this_machine(), cores=sorted(os.sched_getaffinity(0)) if movable else [])
        return dict(found, **self.runtime.describe())

    def upload(self, name: str, data: str, first: bool) -> Dict[str, Any]:
        """Adds to a file of a model. The `first` piece of a model removes the model before."""
        if first:
            shutil.rmtree(UPLOADS, ignore_errors=True)
        (UPLOADS / name).parent.mkdir(parents=True, exist_ok=True)
        with (UPLOADS / name).open("ab") as file:
            file.write(base64.b64decode(data))
        return {"path": str((UPLOADS / name).absolute())}

    def load(self, key: int, path: str, inputs: List[List[Any]], counters: bool) -> Dict[str, Any]:
        model = self.runtime.compile(path, feed_of(inputs), counters)
        reply = {"call_ms": timed_ms(model), "kernels": model.kernels() if counters else []}
        self.models[key] = model
        return reply

    def compile_only(self, path: str, inputs: List[List[Any]], wanted: List[str]) -> Dict[str, Any]:
        return self.runtime.compile_only(path, feed_of(inputs), wanted)

    def visit(self, key: int, settle_ms: float, span_ms: float, counters: bool, core: Optional[int]) -> Dict[str, Any]:
        """Warms the model up, unless `settle_ms` is 0, and then times calls until `span_ms` has passed."""
        model = self.models[key]
        with on_core(core):
            if settle_ms:
                warm_up(model, settle_ms)
            if counters:
                model.start_counting()
            calls, on_device = [timed_ms(model)], [model.after_call()]
            while sum(calls) + statistics.median(calls) / 2 < span_ms and len(calls) < MOST_CALLS_A_VISIT:
                calls.append(timed_ms(model))
                on_device.append(model.after_call())
        return {
            "calls_ms": calls,
            "device_ms": [spent for spent in on_device if spent is not None],
            "kernels_ms": model.kernels_ms(calls) if counters else [],
            "launches_ms": model.launches_ms() if counters else [],
            "conditions": model.conditions(),
        }

    def conditions(self, key: int) -> Dict[str, Any]:
        return self.models[key].conditions()

    def unload(self, key: int) -> Dict[str, Any]:
        self.models.pop(key, None)
        return {}


def feed_of(inputs: List[List[Any]]) -> Feed:
    return {name: sample_input(shape, dtype) for name, shape, dtype in inputs}


def serve(make_runtime: Callable[[Any], Runtime]) -> None:
    session = Session(make_runtime)
    # The alarm ends a worker that hangs where the host cannot reach it, and frees its device.
    alarm = getattr(signal, "alarm", int)
    for line in sys.stdin:
        request = json.loads(line)
        alarm(math.ceil(request["timeout_s"]) + 5)
        try:
            reply = {"result": getattr(session, request["command"])(**request["arguments"])}
        except Exception as error:  # noqa: BLE001 - whatever a runtime raises is reported to the host.
            reply = {"error": str(error), "type": type(error).__name__, "fatal": session.runtime.is_fatal(error)}
        alarm(0)
        # The leading break ends any banner that a runtime left unfinished.
        print("\n" + json.dumps(dict(reply, hwprof=request["hwprof"])), flush=True)
