"""What the reader of a file takes from `import`, and what it gives back."""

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
from hwprof.graph.sizes import GivenValues
from hwprof.zoo.stereo.resizing import at_shapes

_CACHED_MODELS = 64


class Entry(NamedTuple):
    """One record to store. `origin` names it for the user, such as by its model and its line."""

    record: Record
    origin: str
    probe_readings: Iterable[ProbeReading] = ()


@dataclass(frozen=True)
class Measurements:
    """What one table, or the reports of one run, hold.

    Attributes:
        description: What the files were read as, for the user.
        entries: The records, with None for each failed time. They may be read only as they are being stored.
        conditions: The fields of a `Profile` that the files state.
        reported: The other conditions that they state, such as the runtime's name for the device.
    """

    description: str
    entries: Iterable[Entry | None]
    conditions: Mapping[str, Any] = field(default_factory=dict)
    reported: Mapping[str, str] = field(default_factory=dict)


class ImportContext:
    """The options of one import, the models that it has read, and the warnings that it gathers.

    Args:
        shapes: The shapes of inputs, from `--shape`.
        device_times: Whether the times in a table of models leave out transfers.
        clock_mhz: The clock for HLS reports, from `--clock`.
        device: The name of the profile, which chooses the rows of a table that has several devices.
        values: The values of inputs, from `--value`.
    """

    def __init__(
        self,
        shapes: Mapping[str, Shape],
        device_times: bool,
        clock_mhz: float | None = None,
        device: str = "",
        values: GivenValues | None = None,
    ) -> None:
        self.shapes = shapes
        self._values = values
        self.device_times = device_times
        self.clock_mhz = clock_mhz
        self.device = device
        self.warnings: list[str] = []
        self._cached_model = lru_cache(maxsize=_CACHED_MODELS)(self._read_model)

    def model(
        self, path: Path, shapes: Mapping[str, Shape] | None = None, reshaped: bool = False, batch: int | None = None
    ) -> ConvertedModel:
        """Returns a model file as a graph, at the sizes that were run.

        Args:
            path: The ONNX file.
            shapes: The shapes of inputs. By default, those of `--shape`.
            reshaped: Whether the runtime reshaped the model, so that `shapes` replace fixed sizes too.
            batch: The size of the first axis of each other input in which that axis is dynamic.
        """
        return self._cached_model(path, tuple((shapes or self.shapes).items()), reshaped, batch)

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
                if not tensor.shape or tensor.name in shapes:
                    continue
                has_dynamic_batch = declared[tensor.name].shape.dim[0].dim_value <= 0
                if has_dynamic_batch:
                    shapes[tensor.name] = (batch, *tensor.shape[1:])
        converted = from_onnx(model, shapes, self._values)
        self.warnings += converted.notes
        return converted


def single_timing(latency_ms: float, device_only: bool) -> Timing:
    """Returns the timing for a time that comes without samples."""
    return Timing(latency_ms, [latency_ms], latency_ms if device_only else None)
