"""`import`: stores other tools' measurements under a profile, all or nothing."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hwprof.budget import Progress, no_progress
from hwprof.data.table import Table, fingerprints, open_table
from hwprof.data.workdir import PathLike, Workdir, as_paths
from hwprof.errors import InputError
from hwprof.graph.ops import Shape
from hwprof.importers.formats import read_files
from hwprof.importers.reports.base import RUNTIMES
from hwprof.importers.source import Reading, Source
from hwprof.profile import IMPORTED, UNKNOWN, Profile, check_name
from hwprof.starters import starter_names

_PRECISIONS = ("float32", "float16", "bfloat16", "tf32", "int8")
_RECORDS_PER_UPDATE = 20
_MOST_CONTRADICTIONS_NAMED = 10


@dataclass
class ImportResult:
    """`rows` were added. `skipped` had a failed or non-positive time, and `duplicates` were in the profile already.

    `read` says what each file was read as. `run` is the import's number for `hwprof runs`, if it added anything.
    """

    profile: str
    rows: int = 0
    skipped: int = 0
    duplicates: int = 0
    warnings: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    run: int | None = None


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
    paths, reading = list(map(Path, as_paths(files))), Reading(shapes or {}, times == "device", clock_mhz, device)
    with open_table(Workdir(workdir).table) as table, table.transaction():
        store = _Store(table, ImportResult(device), {"files": [path.name for path in paths]}, merge, progress)
        for source in read_files(paths, None if model is None else Path(model), reading):
            _require_true_precision(source, precision)
            store.add(source, stated)
        store.finish()
    if not store.result.rows + store.result.duplicates:
        reading.warnings.append("No row has a time, so nothing was stored. Fill in the latencies.")
    return replace(store.result, warnings=list(dict.fromkeys(reading.warnings + store.result.warnings)))


def _require_true_precision(source: Source, precision: str | None) -> None:
    found = source.conditions.get("precision", UNKNOWN)
    if precision and found != UNKNOWN and not _agree(precision, found):
        raise InputError(
            f"{source.description} was run in {found}, not in {precision}. Leave --precision out, or run it again in "
            f"{precision}: a runtime may choose a lower one unasked."
        )


def _agree(stated: str, found: str) -> bool:
    """Reports do not tell tf32 from float32."""
    return stated == found or (stated, found) == ("tf32", "float32")


class _Store:
    """Adds the sources of one import to a profile, as one run."""

    def __init__(
        self, table: Table, result: ImportResult, settings: Mapping[str, Any], merge: bool, progress: Progress
    ) -> None:
        self._table, self.result, self._settings, self._merge, self._progress = table, result, settings, merge, progress
        self._stored = table.fingerprints(result.profile)
        self._origins: dict[int, str] = {}
        self._repeated: set[int] = set()
        # What files have said of conditions for which the profile has no value: those of earlier runs, and of this.
        earlier = [run.settings.get("reported", {}) for run in table.stored_runs(result.profile) if not run.dropped]
        self._reported_before = {name: value for reported in reversed(earlier) for name, value in reported.items()}
        self._reported: dict[str, str] = {}

    def add(self, source: Source, stated: Mapping[str, Any]) -> None:
        """A file may hold one measurement several times; it is added as often as the profile lacks it."""
        profile, result, seen, times_ms = self._profile(source, stated), self.result, Counter[bytes](), []
        for count, entry in enumerate(source.entries):
            if count % _RECORDS_PER_UPDATE == 0:
                self._progress(0, f"{result.rows:,} rows")
            if entry is None:
                result.skipped += 1
                continue
            assert entry.record.call
            times_ms.append(entry.record.call.latency_ms)
            seen.update(marks := fingerprints(entry.record))
            if seen[marks[0]] <= len(equal := self._stored[marks[0]]):
                result.duplicates += entry.record.distinct_rows
                self._repeated.add(equal[seen[marks[0]] - 1])
                continue
            result.run = result.run or self._table.add_run(profile, self._settings)
            self._origins[key := self._table.save(result.run, entry.record)] = entry.origin
            self._table.save_probe_readings(result.run, entry.probe_readings)
            result.rows += entry.record.distinct_rows
            for mark in marks:
                self._stored[mark].append(key)
        result.read.append(f"{source.description}: {_summary(times_ms)}")

    def finish(self) -> None:
        """Stores what later imports need to know of this one, and names the times that contradict each other."""
        if (run := self.result.run) is None:
            return
        self._table.set_setting(run, "repeats", sorted(self._repeated - self._origins.keys()))
        self._table.set_setting(run, "reported", self._reported)
        found = [keys for keys in self._table.contradictions(self.result.profile) if keys[-1] in self._origins]
        self.result.warnings += map(self._contradiction, found[:_MOST_CONTRADICTIONS_NAMED])
        if len(found) > _MOST_CONTRADICTIONS_NAMED:
            self.result.warnings.append(f"The times of {len(found) - _MOST_CONTRADICTIONS_NAMED} more graphs do too.")

    def _contradiction(self, keys: list[int]) -> str:
        times = []
        for key, (run, record) in zip(keys, self._table.with_runs(keys), strict=True):
            assert record.call
            runs = " and ".join(f"run {number}" for number in (run, *self._table.runs_repeating(key)))
            times.append((record.call.latency_ms, f"{self._origins[key]}, {runs}" if key in self._origins else runs))
        (low_ms, low), (high_ms, high) = min(times), max(times)
        return (
            f"Times for one graph contradict each other: {low_ms:g} ms ({low}) and {high_ms:g} ms ({high}). "
            "`fit` leaves that graph out until `hwprof runs --drop N` has dropped each run with the wrong one."
        )

    def _profile(self, source: Source, stated: Mapping[str, Any]) -> Profile:
        name, conditions = self.result.profile, {**source.conditions, **stated}
        reported = dict(source.reported)
        if (stored := self._table.profile(name)) is None:
            new = Profile(name, IMPORTED, UNKNOWN, UNKNOWN, UNKNOWN, 0, UNKNOWN, drops_dead_branches=False)
            self._reported |= reported
            return replace(new, **conditions)
        if conditions.get("runtime") in RUNTIMES and stored.runtime not in RUNTIMES:
            conditions["runtime"] = stored.runtime  # The user may have worded it otherwise.
        if "precision" not in stated and (found := conditions.get("precision")):
            if stored.precision == UNKNOWN and found not in (UNKNOWN, "int8"):
                reported["precision"] = conditions.pop("precision")
            elif _agree(stored.precision, found):
                del conditions["precision"]
        differences = stored.differences(replace(stored, **{"kind": IMPORTED, **conditions}))
        known = self._reported | self._reported_before
        differences += [
            f"{key} {known[key]} against {now}" for key, now in reported.items() if known.get(key, now) != now
        ]
        self._reported = reported | self._reported
        if differences and not self._merge:
            raise InputError(
                f"Profile {name!r} holds rows from other conditions ({'; '.join(differences)}). "
                "Import under a new --device name, or pass --merge if they are truly the same."
            )
        if differences:
            self.result.warnings.append(f"Profile {name!r} keeps its own conditions ({'; '.join(differences)}).")
        return stored


def _summary(times_ms: list[float]) -> str:
    if len(times_ms) < 2:
        return f"{times_ms[0]:.4g} ms" if times_ms else "no time"
    return f"{len(times_ms):,} times from {min(times_ms):.4g} to {max(times_ms):.4g} ms"
