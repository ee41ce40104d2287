"""`import`: stores other tools' measurements under a profile, all or nothing."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hwprof.budget import Progress, no_progress
from hwprof.data.importers.formats import read_files
from hwprof.data.importers.reports import RUNTIMES
from hwprof.data.importers.source import Reading, Source
from hwprof.data.table import Table, fingerprints, open_table
from hwprof.errors import InputError
from hwprof.graph.ops import Shape
from hwprof.profile import IMPORTED, UNKNOWN, Profile, check_name
from hwprof.starters import starter_names
from hwprof.workdir import PathLike, Workdir, as_paths

_PRECISIONS = ("float32", "float16", "bfloat16", "tf32", "int8")
_RECORDS_PER_UPDATE = 20


@dataclass
class ImportResult:
    """`rows` were added. `skipped` had a failed or non-positive time, and `duplicates` were in the profile already."""

    profile: str
    rows: int = 0
    skipped: int = 0
    duplicates: int = 0
    warnings: list[str] = field(default_factory=list)


def import_files(
    files: PathLike | Iterable[PathLike],
    device: str,
    *,
    model: PathLike | None = None,
    shapes: Mapping[str, Shape] | None = None,
    times: str = "call",
    hardware: str | None = None,
    runtime: str | None = None,
    precision: str | None = None,
    clock_mhz: float | None = None,
    drops_dead_branches: bool = False,
    merge: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> ImportResult:
    """Adds tables and vendors' reports to the profile named `device`. `model` is the ONNX file that reports are of.

    `times` says whether a table of models holds whole calls, or only the "device" part without transfers.
    """
    if check_name(device, "--device") in starter_names():
        raise InputError(f"{device!r} is a starter predictor. Give your own profile another name with --device.")
    if times not in ("call", "device"):
        raise InputError(f"Unknown --times {times!r}. Choose from: call, device.")
    if precision not in (None, *_PRECISIONS):
        raise InputError(f"Unknown --precision {precision!r}. Choose from: {', '.join(_PRECISIONS)}.")
    if clock_mhz is not None and not 0 < clock_mhz < 10_000:
        raise InputError("--clock must be a frequency in MHz, like 200.")
    told = {
        "hardware": hardware,
        "runtime": runtime,
        "precision": precision,
        "drops_dead_branches": drops_dead_branches,
    }
    stated = {name: value for name, value in told.items() if value}
    paths, reading = list(map(Path, as_paths(files))), Reading(shapes or {}, times == "device", clock_mhz)
    with open_table(Workdir(workdir).table) as table, table.transaction():
        store = _Store(table, ImportResult(device), {"files": [path.name for path in paths]}, merge, progress)
        for source in read_files(paths, None if model is None else Path(model), reading):
            store.add(source, {**source.conditions, **stated})
    if not store.result.rows + store.result.duplicates:
        reading.warnings.append("No row has a time, so nothing was stored. Fill in the latencies.")
    return replace(store.result, warnings=list(dict.fromkeys(reading.warnings + store.result.warnings)))


class _Store:
    def __init__(
        self, table: Table, result: ImportResult, settings: Mapping[str, Any], merge: bool, progress: Progress
    ) -> None:
        self._table, self.result, self._settings, self._merge, self._progress = table, result, settings, merge, progress
        self._stored = table.fingerprints(result.profile)
        self._run: int | None = None

    def add(self, source: Source, conditions: Mapping[str, Any]) -> None:
        """A file may hold one measurement several times; it is added as often as the profile lacks it."""
        profile, result, seen = self._profile(conditions), self.result, Counter[bytes]()
        for count, entry in enumerate(source.entries):
            if count % _RECORDS_PER_UPDATE == 0:
                self._progress(0, f"{result.rows:,} rows")
            if entry is None:
                result.skipped += 1
                continue
            seen.update(keys := fingerprints(entry.record))
            if seen[keys[0]] <= self._stored[keys[0]]:
                result.duplicates += entry.record.distinct_rows
                continue
            self._run = self._run or self._table.add_run(profile, self._settings)
            self._table.save(self._run, entry.record)
            self._table.save_probe_readings(self._run, entry.probe_readings)
            result.rows += entry.record.distinct_rows
        self._stored |= seen

    def _profile(self, conditions: Mapping[str, Any]) -> Profile:
        name = self.result.profile
        if (stored := self._table.profile(name)) is None:
            new = Profile(name, IMPORTED, UNKNOWN, UNKNOWN, UNKNOWN, 0, UNKNOWN, drops_dead_branches=False)
            return replace(new, **conditions)
        if conditions.get("runtime") in RUNTIMES and stored.runtime not in RUNTIMES:
            conditions = {**conditions, "runtime": stored.runtime}  # The user may have worded it otherwise.
        differences = stored.differences(replace(stored, **{"kind": IMPORTED, **conditions}))
        if differences and not self._merge:
            raise InputError(
                f"Profile {name!r} holds rows from other conditions ({'; '.join(differences)}). "
                "Import under a new --device name, or pass --merge if they are truly the same."
            )
        if differences:
            self.result.warnings.append(f"Profile {name!r} keeps its own conditions ({'; '.join(differences)}).")
        return stored
