"""What a reader gives to `import`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from hwprof.data.records import ProbeReading, Record, Timing
from hwprof.graph.onnx_io.model_file import open_model
from hwprof.graph.onnx_io.reader import Imported, from_onnx
from hwprof.graph.ops import Shape


class Entry(NamedTuple):
    record: Record
    probe_readings: Iterable[ProbeReading] = ()


@dataclass(frozen=True)
class Source:
    """`entries` may be read as they are stored, and has None for each failed time.

    `conditions` holds the fields of a profile that the file itself states.
    """

    entries: Iterable[Entry | None]
    conditions: Mapping[str, Any] = field(default_factory=dict)


class Reading:
    """The options of one import, and the warnings that it gathers."""

    def __init__(self, shapes: Mapping[str, Shape], device_times: bool, clock_mhz: float | None = None) -> None:
        self.shapes, self.device_times, self.clock_mhz = shapes, device_times, clock_mhz
        self.warnings: list[str] = []
        self._model = lru_cache(maxsize=64)(self._read_model)

    def model(self, path: Path, shapes: Mapping[str, Shape] | None = None) -> Imported:
        return self._model(path, tuple((shapes or self.shapes).items()))

    def _read_model(self, path: Path, shapes: tuple[tuple[str, Shape], ...]) -> Imported:
        imported = from_onnx(open_model(path), dict(shapes))
        self.warnings += imported.notes
        return imported


def single_timing(latency_ms: float, device_only: bool) -> Timing:
    return Timing(latency_ms, [latency_ms], latency_ms if device_only else None)
