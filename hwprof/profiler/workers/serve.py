"""The loop that every worker runs: one JSON request a line in, one JSON reply a line out."""

import json
import platform
import statistics
import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict, List, Sequence

import numpy as np

MOST_CALLS_A_VISIT = 200


class Model:
    """A compiled model with its inputs."""

    def call(self) -> None:
        raise NotImplementedError

    def kernels(self) -> List[Dict[str, Any]]:
        """What the runtime launches, in running order: `names` of source nodes, `role`, and `inputs` by position."""
        raise NotImplementedError

    def start_counting(self) -> None:
        """Called before a visit's timed calls."""

    def kernels_ms(self, calls_ms: List[float]) -> List[float]:
        """Each kernel's mean time in the calls since `start_counting`."""
        raise NotImplementedError


class Runtime:
    def describe(self) -> Dict[str, str]:
        """`hardware`, `runtime` and `power_mode`."""
        raise NotImplementedError

    def compile(self, path: str, feed: Dict[str, np.ndarray], counters: bool) -> Model:
        raise NotImplementedError


def cpu_description() -> Dict[str, str]:
    """Linux alone tells the processor's name and frequency governor without a library."""
    info, governor = Path("/proc/cpuinfo"), Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "hardware": names[0] if names else platform.processor() or platform.machine(),
        "power_mode": governor.read_text().strip() if governor.exists() else "unknown",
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


class Session:
    def __init__(self, make_runtime: Callable[..., Runtime]) -> None:
        self.make_runtime = make_runtime
        self.models: Dict[int, Model] = {}

    def start(self, **settings: Any) -> Dict[str, Any]:
        self.runtime = self.make_runtime(**settings)
        return self.runtime.describe()

    def load(self, key: int, path: str, inputs: List[List[Any]], counters: bool) -> Dict[str, Any]:
        feed = {name: sample_input(shape, dtype) for name, shape, dtype in inputs}
        model = self.models[key] = self.runtime.compile(path, feed, counters)
        return {"first_call_ms": timed_ms(model), "kernels": model.kernels() if counters else []}

    def visit(self, key: int, warm_ups: int, span_ms: float, counters: bool) -> Dict[str, Any]:
        """Times calls until `span_ms` has passed."""
        model = self.models[key]
        for _ in range(warm_ups):
            model.call()
        if counters:
            model.start_counting()
        calls = [timed_ms(model)]
        while sum(calls) + statistics.median(calls) / 2 < span_ms and len(calls) < MOST_CALLS_A_VISIT:
            calls.append(timed_ms(model))
        return {"calls_ms": calls, "kernels_ms": model.kernels_ms(calls) if counters else []}

    def unload(self, key: int) -> Dict[str, Any]:
        self.models.pop(key, None)
        return {}


def serve(make_runtime: Callable[..., Runtime]) -> None:
    session = Session(make_runtime)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = {"result": getattr(session, request["command"])(**request["arguments"])}
        except Exception as error:  # noqa: BLE001 - whatever a runtime raises is reported to the host.
            reply = {"error": "{}: {}".format(type(error).__name__, error)}
        # The leading break ends any banner that a runtime left unfinished.
        print("\n" + json.dumps(dict(reply, hwprof=request["hwprof"])), flush=True)
