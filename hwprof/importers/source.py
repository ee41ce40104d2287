"""What a reader gives to `import`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from hwprof.data.records import ProbeReading, Record, Timing
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.inputs import declared_inputs, settle_inputs, with_free_sizes
from hwprof.graph.onnx_io.reader import ConvertedModel, from_onnx
from hwprof.graph.ops import Shape
from hwprof.zoo.stereo.resizing import at_shapes


class Entry(NamedTuple):
    """`origin` names it for the user, such as by its model and its line."""

    record: Record
    origin: str
    probe_readings: Iterable[ProbeReading] = ()


@dataclass(frozen=True)
class Source:
    """`entries` may be read as they are stored, and has None for each failed time.

    `description` says what the files were read as. `conditions` holds the fields of a profile that they state, and
    `reported` their other conditions, such as the runtime's own name for the device.
    """

    description: str
    entries: Iterable[Entry | None]
    conditions: Mapping[str, Any] = field(default_factory=dict)
    reported: Mapping[str, str] = field(default_factory=dict)


class Reading:
    """The options of one import, and the warnings that it gathers."""

    def __init__(
        self, shapes: Mapping[str, Shape], device_times: bool, clock_mhz: float | None = None, device: str = ""
    ) -> None:
        self.shapes, self.device_times, self.clock_mhz, self.device = shapes, device_times, clock_mhz, device
        self.warnings: list[str] = []
        self._model = lru_cache(maxsize=64)(self._read_model)

    def model(
        self, path: Path, shapes: Mapping[str, Shape] | None = None, reshaped: bool = False, batch: int | None = None
    ) -> ConvertedModel:
        """If the runtime `reshaped` the model, `shapes` replace fixed sizes too. `batch` sets a dynamic one."""
        return self._model(path, tuple((shapes or self.shapes).items()), reshaped, batch)

    def _read_model(
        self, path: Path, given: tuple[tuple[str, Shape], ...], reshaped: bool, batch: int | None
    ) -> ConvertedModel:
        shapes = dict(given)
        model = at_shapes(open_model(path), path, shapes)
        if reshaped:
            with_free_sizes(model, shapes)
        if batch:
            declared = declared_inputs(model)
            for tensor in settle_inputs(model, shapes)[0]:
                if tensor.shape and tensor.name not in shapes and declared[tensor.name].shape.dim[0].dim_value <= 0:
                    shapes[tensor.name] = (batch, *tensor.shape[1:])
        imported = from_onnx(model, shapes)
        self.warnings += imported.notes
        return imported


def single_timing(latency_ms: float, device_only: bool) -> Timing:
    return Timing(latency_ms, [latency_ms], latency_ms if device_only else None)
