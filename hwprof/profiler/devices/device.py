"""A device: a runtime in a worker process, which compiles and times models."""

import itertools
import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hwprof.budget import Budget
from hwprof.errors import DeviceError, DeviceGoneError, HwprofError, InputError, WorkerLostError
from hwprof.graph.graph import Graph, Tensor
from hwprof.graph.loader import data_files, open_model
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.profile import Profile
from hwprof.profiler.devices.base import DeviceKind
from hwprof.profiler.devices.launch import Place
from hwprof.profiler.devices.process import RefusalError, Worker
from hwprof.profiler.timing.visits import LoadedModel, Visit
from hwprof.scratch import scratch_folder

VISIT_MS = 20.0
# A model is warm once its calls have not become faster for this share of a visit's length.
_SETTLE_SHARE = 0.4
_SLOWEST_VISIT_RATIO = 30
LONG_TIMEOUT_S = 1800.0
_START_TIMEOUT_S, _SHORTEST_TIMEOUT_S = 120.0, 10.0
_RETURN_S, _COOLING_S, _POLL_S = 120.0, 600.0, 1.0
# Caches hold nothing that matters to a call this long.
_SELF_WARMING_MS = 100.0


@dataclass(frozen=True)
class Settings:
    """`kind` is as a profile stores it. An `offline` device only compiles, without hardware if it can."""

    name: str
    kind: str
    unit: str | None
    threads: int
    precision: str
    mode: str
    offline: bool = False


class Device:
    """A worker that was lost is replaced at the next load. No wait for the device outlasts `deadline`."""

    def __init__(self, kind: DeviceKind, settings: Settings, place: Place) -> None:
        self.kind, self._settings, self._place = kind, settings, place
        self.host = place.host
        self._start_arguments = kind.start_arguments()
        self._keys = itertools.count()
        self._worker: Worker | None = None
        self.deadline: Budget | None = None
        self.warnings: list[str] = []
        with ExitStack() as stack:
            # It holds the models that are being loaded, and a local worker's own temporary files.
            self.scratch = stack.enter_context(scratch_folder())
            self.profile = self._start(_START_TIMEOUT_S)
            self._removal = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._removal:
            self._end_worker()

    def _end_worker(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None

    def load(
        self, path: Path, inputs: Sequence[Tensor], counters: bool, timeout_s: float = LONG_TIMEOUT_S
    ) -> LoadedModel:
        """Compiles an ONNX file and makes its first call. The file is not needed afterwards."""
        with self._delivered_file(path, inputs) as model:
            return self._load(model, counters, timeout_s)

    def load_graph(self, graph: Graph, counters: bool, timeout_s: float) -> LoadedModel:
        """Loads a graph with random weights."""
        with self._delivered_graph(graph) as model:
            return self._load(model, counters, timeout_s)

    def load_user_model(self, path: Path, inputs: Sequence[Tensor]) -> LoadedModel:
        """Loads a user's file, whose refusal is a matter of bad input."""
        try:
            return self.load(path, inputs, counters=False)
        except WorkerLostError as error:
            raise WorkerLostError(f"{path} brought the runtime down: {error}. Try again without it.") from error
        except DeviceError as error:
            problem = f"{self.profile.runtime} cannot run {path}; export it again, or see `hwprof check`."
            raise InputError(f"{problem} It says: {error}") from error

    def compile_only(
        self, path: Path, inputs: Sequence[Tensor], wanted: Sequence[str] = (), timeout_s: float = LONG_TIMEOUT_S
    ) -> dict[str, Any]:
        """Compiles an ONNX file, and gives what the compiler tells of it."""
        with self._delivered_file(path, inputs) as model:
            return self._ask("compile_only", timeout_s, wanted=wanted, **model)

    def compile_graph(self, graph: Graph, wanted: Sequence[str], timeout_s: float) -> dict[str, Any]:
        with self._delivered_graph(graph) as model:
            return self._ask("compile_only", timeout_s, wanted=wanted, **model)

    def visit(self, model: LoadedModel, span_ms: float = VISIT_MS, core: int | None = None) -> Visit:
        """One burst of warm calls, on one of `cores` if given. `Timer.visit` adds whether it was disturbed.

        A visit that ends too hot is dropped, and made again once the device has cooled.
        """
        settle_ms = 0 if model.call_ms > _SELF_WARMING_MS else _SETTLE_SHARE * span_ms
        timeout_s = _SHORTEST_TIMEOUT_S + _SLOWEST_VISIT_RATIO * (model.call_ms + span_ms) / 1000
        request = {"key": model.key, "settle_ms": settle_ms, "span_ms": span_ms, "counters": bool(model.kernels)}
        cooling = self._patience(_COOLING_S)
        while (reply := self._ask("visit", timeout_s, core=core, **request))["conditions"].get("too_hot"):
            self._cool_down(model, cooling)
        reply["conditions"].pop("too_hot", None)
        if reply["conditions"].get("other_processes"):
            self.warn("Other processes were using the device. Stop them, and take these timings again.")
        visit = Visit(**reply, at=round(time.time(), 2))
        model.call_ms = min(model.call_ms, visit.median_ms)
        return visit

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def unload(self, model: LoadedModel) -> None:
        if self._worker:
            self._ask("unload", _SHORTEST_TIMEOUT_S, key=model.key)

    def _load(self, model: dict[str, Any], counters: bool, timeout_s: float) -> LoadedModel:
        key = next(self._keys)
        return LoadedModel(key, **self._ask("load", timeout_s, key=key, counters=counters, **model))

    @contextmanager
    def _delivered_file(self, path: Path, inputs: Sequence[Tensor]) -> Iterator[dict[str, Any]]:
        if (needed := sum(tensor.bytes for tensor in inputs)) > (self.memory_bytes or math.inf):
            raise InputError(
                f"The inputs of {path} take {needed / 1e9:,.1f} GB, more than the device has. Make them smaller."
            )
        if self.kind.reads_onnx:
            yield self._deliver(path, data_files(open_model(path), path) if self._place.host else (), inputs)
            return
        graph = from_onnx(open_model(path), {tensor.name: tensor.shape for tensor in inputs}).graph
        with self._delivered_graph(graph) as model:
            yield model

    @contextmanager
    def _delivered_graph(self, graph: Graph) -> Iterator[dict[str, Any]]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
            yield self._deliver(self.kind.write(graph, Path(scratch)), (), graph.inputs)

    def _deliver(self, path: Path, beside: Sequence[str], inputs: Sequence[Tensor]) -> dict[str, Any]:
        """Puts a model where a running worker can read it, and gives the arguments that name it."""
        if self._worker is None:
            self._restart()
        with self._watched() as worker:
            there = worker.upload(path.parent, [path.name, *beside]) if self._place.host else str(path.absolute())
        return {"path": there, "inputs": [(tensor.name, tensor.shape, tensor.dtype) for tensor in inputs]}

    def _cool_down(self, model: LoadedModel, patience: Budget) -> None:
        self.warn("The device grew too hot, and timing waited for it to cool. A fan would save that time.")
        while patience.left > 0:
            time.sleep(_POLL_S)
            if not self._ask("conditions", _SHORTEST_TIMEOUT_S, key=model.key).get("too_hot"):
                return
        raise DeviceGoneError(f"Device {self._settings.kind!r} stays too hot to be timed. Cool it, and try again.")

    def _restart(self) -> None:
        """Gives a stick time to be plugged in again, and a connection time to return."""
        patience = self._patience(_RETURN_S)
        while True:
            try:
                profile = self._start(max(patience.left, _SHORTEST_TIMEOUT_S))
                break
            except HwprofError as error:
                if patience.left <= 0:
                    raise DeviceGoneError(f"The device was lost, and did not come back. {error}") from error
                time.sleep(_POLL_S)
        if differences := self.profile.differences(profile):
            self._end_worker()
            raise DeviceGoneError(f"The device came back changed ({'; '.join(differences)}). Start again.")

    def _start(self, timeout_s: float) -> Profile:
        settings, where = self._settings, f" on {self._place.host}" * bool(self._place.host)
        self._worker = Worker(self._place, self.kind.script, self.scratch)
        try:
            found = self._ask("start", timeout_s, **vars(settings), **self._start_arguments)
        except DeviceError as error:
            self._end_worker()
            problem = f"Device {settings.kind!r} did not start{where}"
            if "No module named" in str(error):
                missing = str(error).partition("No module named ")[2].split()[0]
                cure = "Install NumPy." if missing == "'numpy'" else self.kind.install
                raise InputError(f"{problem}: its Python has no module {missing}. {cure}") from error
            if isinstance(error, RefusalError) and error.type == "BadSetting":
                raise InputError(f"{problem}: {error}") from error
            cure = "" if isinstance(error, RefusalError) else f" {self._place.cure}"
            raise DeviceError(f"{problem}: {str(error).rstrip('. ')}.{cure}") from error
        self.memory_bytes: int | None = found["memory_bytes"]
        # The cores among which timing may move. Empty if the system places the work.
        self.cores: list[int] = found["cores"]
        self.units: list[str] = found.get("units", [])
        return Profile(
            settings.name, settings.kind, found["hardware"], found["runtime"], settings.precision, settings.threads,
            found["power_mode"], settings.mode,
        )  # fmt: skip

    def _patience(self, seconds: float) -> Budget:
        return Budget(min(seconds, self.deadline.left) if self.deadline else seconds)

    def _ask(self, command: str, timeout_s: float, **arguments: Any) -> dict[str, Any]:
        with self._watched() as worker:
            return worker.ask(command, timeout_s, **arguments)

    @contextmanager
    def _watched(self) -> Iterator[Worker]:
        assert self._worker
        try:
            yield self._worker
        except WorkerLostError:
            self._worker = None
            raise
