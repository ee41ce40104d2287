"""A device: a runtime in a worker process, which compiles and times ONNX files."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from hwprof.errors import DeviceError, InputError, WorkerLostError
from hwprof.graph.graph import Graph, Tensor
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.profile import Profile
from hwprof.profiler.worker import Worker

# Caches keep warming for several calls, so collecting and measuring must make visits of one length.
VISIT_MS = 20.0
_START_TIMEOUT_S = 120.0
# Caches hold nothing that matters to a call this long.
_SELF_WARMING_MS = 100.0


@dataclass(frozen=True)
class Visit:
    """A burst of warm calls, and the mean time of each of the runtime's kernels in them."""

    calls_ms: list[float]
    kernels_ms: list[float]
    at: float

    @property
    def median_ms(self) -> float:
        return statistics.median(self.calls_ms)


@dataclass
class LoadedModel:
    key: int
    first_call_ms: float
    kernels: list[dict[str, Any]]
    visits: list[Visit] = field(default_factory=list)

    @property
    def latency_ms(self) -> float:
        """The median over visits: with visits spread out, a slow phase of the machine moves it least."""
        return statistics.median(visit.median_ms for visit in self.visits) if self.visits else self.first_call_ms


class Device:
    """A worker that was lost is replaced at the next load."""

    def __init__(self, command: Sequence[str], name: str, kind: str, threads: int, precision: str) -> None:
        self._command, self._settings = command, {"threads": threads, "precision": precision}
        self._kind, self._keys = kind, itertools.count()
        self._worker: Worker | None = None
        self.warnings: list[str] = []
        self.profile = Profile(name=name, kind=kind, threads=threads, precision=precision, **self._start())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None

    def load(self, path: Path, inputs: Sequence[Tensor], counters: bool, timeout_s: float = 600) -> LoadedModel:
        """Compiles a model and makes its first call. The file is not needed afterwards."""
        if self._worker is None:
            self._start()
        key, feed = next(self._keys), [(tensor.name, tensor.shape, tensor.dtype) for tensor in inputs]
        reply = self._ask("load", timeout_s, key=key, path=str(path.absolute()), inputs=feed, counters=counters)
        return LoadedModel(key, reply["first_call_ms"], reply["kernels"])

    def load_own_file(self, path: Path, inputs: Sequence[Tensor]) -> LoadedModel:
        """Loads a user's file, whose refusal is a matter of bad input."""
        try:
            return self.load(path, inputs, counters=False)
        except WorkerLostError as error:
            raise DeviceError(f"{path} brought the runtime down: {error}. Try again without it.") from error
        except DeviceError as error:
            raise InputError(f"{self.profile.runtime} cannot run {path}; export it again. It says: {error}") from error

    def load_graph(self, graph: Graph, counters: bool, timeout_s: float) -> LoadedModel:
        """Loads a graph with random weights."""
        with tempfile.TemporaryDirectory(prefix="hwprof-") as scratch:
            path = Path(scratch, "model.onnx")
            path.write_bytes(to_onnx(graph, random_weights(graph), opset=14).SerializeToString())
            return self.load(path, graph.inputs, counters, timeout_s)

    def visit(self, model: LoadedModel, span_ms: float = VISIT_MS) -> None:
        warm_ups = 0 if model.latency_ms > _SELF_WARMING_MS else 1 if model.latency_ms > span_ms / 4 else 2
        timeout_s = 10 + 20 * (model.first_call_ms + span_ms) / 1000
        counters = bool(model.kernels)
        reply = self._ask("visit", timeout_s, key=model.key, warm_ups=warm_ups, span_ms=span_ms, counters=counters)
        model.visits.append(Visit(**reply, at=round(time.time(), 2)))

    def unload(self, model: LoadedModel) -> None:
        if self._worker:
            self._ask("unload", _START_TIMEOUT_S, key=model.key)

    def _start(self) -> dict[str, Any]:
        self._worker = Worker(self._command)
        try:
            return self._ask("start", _START_TIMEOUT_S, **self._settings)
        except DeviceError as error:
            self.close()
            raise DeviceError(f"Device {self._kind!r} did not start: {error}") from error

    def _ask(self, command: str, timeout_s: float, **arguments: Any) -> dict[str, Any]:
        assert self._worker
        try:
            return self._worker.ask(command, timeout_s, **arguments)
        except WorkerLostError:
            self._worker = None
            raise
