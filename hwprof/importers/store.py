"""Stores the measurements of one import as a run, leaving out duplicates and naming times that contradict others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hwprof.budget import Progress
from hwprof.data.fingerprints import record_fingerprints
from hwprof.data.table import Table
from hwprof.importers.base import Entry, Measurements
from hwprof.profile import Profile

_RECORDS_PER_UPDATE = 20
_MOST_CONTRADICTIONS_NAMED = 10


@dataclass
class ImportResult:
    """What `import_files` did.

    Attributes:
        profile: The name of the profile.
        rows: The number of timings that were added.
        skipped: The number of times that were left out because they had failed or were not positive.
        duplicates: The number of timings that the profile had already.
        warnings: What the user should know, such as unread columns and times that contradict each other.
        read: For each table, and for the reports of each run, what it was read as and the range of its times.
        run: The import's number for `runs`, or None if it added nothing.
    """

    profile: str
    rows: int = 0
    skipped: int = 0
    duplicates: int = 0
    warnings: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    run: int | None = None


class ImportRun:
    """Adds measurements to a profile, inside the caller's transaction. The run is made with its first new row."""

    def __init__(self, table: Table, profile_name: str, files: Sequence[Path], progress: Progress) -> None:
        self.result = ImportResult(profile_name)
        self._table = table
        self._settings = {"files": [path.name for path in files]}
        self._progress = progress
        self._keys_by_fingerprint = table.keys_by_fingerprint(profile_name)
        # The origin of each record that this import has stored, by its key.
        self._origins: dict[int, str] = {}
        # The keys of the stored records that this import's files held again.
        self._repeated: set[int] = set()

    def add(self, measurements: Measurements, profile: Profile) -> None:
        """Stores what is new. A measurement that a file repeats is added as often as the profile lacks it."""
        result = self.result
        seen: Counter[bytes] = Counter()
        times_ms = []
        for count, entry in enumerate(measurements.entries):
            if count % _RECORDS_PER_UPDATE == 0:
                self._progress(0, f"{result.rows:,} rows")
            if entry is None:
                result.skipped += 1
                continue
            assert entry.record.call
            times_ms.append(entry.record.call.latency_ms)
            fingerprints = record_fingerprints(entry.record)
            seen.update(fingerprints)
            occurrence = seen[fingerprints[0]]
            equal_keys = self._keys_by_fingerprint[fingerprints[0]]
            if occurrence <= len(equal_keys):
                result.duplicates += entry.record.distinct_rows
                self._repeated.add(equal_keys[occurrence - 1])
            else:
                self._save(entry, fingerprints, profile)
        result.read.append(f"{measurements.description}: {_summary(times_ms)}")

    def finish(self, reported: Mapping[str, str]) -> None:
        """Stores what later imports need to know of this one, and warns of times that contradict each other.

        `reported` holds the conditions that the files stated and for which the profile has no value.
        """
        run = self.result.run
        if run is None:
            return
        self._table.set_setting(run, "repeats", sorted(self._repeated - self._origins.keys()))
        self._table.set_setting(run, "reported", reported)
        # This import is part of a contradiction if the newest of its records is one that it stored.
        found = [keys for keys in self._table.contradictions(self.result.profile) if keys[-1] in self._origins]
        self.result.warnings += map(self._contradiction_warning, found[:_MOST_CONTRADICTIONS_NAMED])
        if len(found) > _MOST_CONTRADICTIONS_NAMED:
            self.result.warnings.append(f"The times of {len(found) - _MOST_CONTRADICTIONS_NAMED} more graphs do too.")

    def _save(self, entry: Entry, fingerprints: list[bytes], profile: Profile) -> None:
        if self.result.run is None:
            self.result.run = self._table.add_run(profile, self._settings)
        key = self._table.save(self.result.run, entry.record)
        self._table.save_probe_readings(self.result.run, entry.probe_readings)
        self._origins[key] = entry.origin
        self.result.rows += entry.record.distinct_rows
        for fingerprint in fingerprints:
            self._keys_by_fingerprint[fingerprint].append(key)

    def _contradiction_warning(self, keys: list[int]) -> str:
        """Returns the warning that names the lowest and the highest time of these records, and where each is from."""
        times = []
        for key, (run, record) in zip(keys, self._table.with_runs(keys), strict=True):
            assert record.call
            runs = " and ".join(f"run {number}" for number in (run, *self._table.runs_repeating(key)))
            origin = f"{self._origins[key]}, {runs}" if key in self._origins else runs
            times.append((record.call.latency_ms, origin))
        low_ms, low_origin = min(times)
        high_ms, high_origin = max(times)
        return (
            f"Times for one graph contradict each other: {low_ms:g} ms ({low_origin}) and {high_ms:g} ms "
            f"({high_origin}). `fit` leaves that graph out until `hwprof runs --drop N` has dropped each run with the "
            "wrong one."
        )


def _summary(times_ms: list[float]) -> str:
    if not times_ms:
        return "no time"
    if len(times_ms) == 1:
        return f"{times_ms[0]:.4g} ms"
    return f"{len(times_ms):,} times from {min(times_ms):.4g} to {max(times_ms):.4g} ms"
