"""The latency table: reads and writes the profiles, runs and records of a work folder, in one SQLite file."""

import json
import math
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hwprof.data.database import FORMAT_VERSION, committing, connect, decoding_rows
from hwprof.data.fingerprints import fingerprints
from hwprof.data.records import PROBE_NAME, KernelRecord, ProbeReading, Record, RunSummary, StoredRun, Timing
from hwprof.documents import decode
from hwprof.errors import InputError
from hwprof.graph.serialize import graph_from_json, graph_to_json
from hwprof.profile import Profile

_RUN_IN_USE = "NOT coalesce(json_extract(runs.settings, '$.dropped'), FALSE)"
# A graph of a dropped run stays in use if a later import held the same measurement, which was not stored again.
_GRAPH_IN_USE = (
    f"(graphs.run IN (SELECT id FROM runs WHERE {_RUN_IN_USE}) OR graphs.id IN "
    f"(SELECT value FROM runs, json_each(runs.settings, '$.repeats') WHERE {_RUN_IN_USE}))"
)
_GRAPHS_OF_PROFILE = f"graphs.run IN (SELECT id FROM runs WHERE profile = ?) AND {_GRAPH_IN_USE}"
# Two imported times for one graph contradict each other if one is over this multiple of the other.
_CONTRADICTING_RATIO = 2
# As an SQL LIMIT, this means all rows.
_NO_LIMIT = -1
_SAMPLE_DECIMALS = 5


@contextmanager
def open_table(path: Path, wait_s: float = math.inf) -> Iterator["Table"]:
    """Opens the table, making it if need be. It waits for other commands, each time for up to `wait_s`."""
    with connect(path, wait_s) as connection:
        yield Table(connection)


class Table:
    """An open latency table.

    A record's key is the id of its row in `graphs`. Queries for records and readings see only those in use, which
    leaves out dropped runs. Methods that write belong inside a `transaction`, except for `start_run`.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def profiles(self) -> list[Profile]:
        """Returns all profiles, sorted by name."""
        with decoding_rows():
            rows = self._db.execute("SELECT settings FROM profiles ORDER BY name")
            return [decode(Profile, json.loads(settings)) for (settings,) in rows]

    def profile(self, name: str) -> Profile | None:
        """Returns the profile with this name, or None."""
        return next((profile for profile in self.profiles() if profile.name == name), None)

    def run_count(self) -> int:
        """Returns the number of runs of all profiles, dropped ones too."""
        return int(self._db.execute("SELECT count(*) FROM runs").fetchone()[0])

    def start_run(self, profile: Profile, settings: Mapping[str, Any]) -> int:
        """Does `add_run` in a transaction, and returns the number of the run."""
        with self.transaction():
            return self.add_run(profile, settings)

    def add_run(self, profile: Profile, settings: Mapping[str, Any]) -> int:
        """Stores a new run and returns its number. It adds the profile, or checks it against the stored one."""
        stored = self.profile(profile.name)
        if stored and (differences := stored.differences(profile)):
            raise InputError(
                f"Profile {profile.name!r} was collected under other conditions ({'; '.join(differences)}). "
                "Start another profile with --name."
            )
        # An older hwprof would take this run's graphs for damage, so the table must say that it is newer.
        self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self._db.execute("INSERT OR IGNORE INTO profiles VALUES (?, ?)", (profile.name, json.dumps(asdict(profile))))
        return self._insert("INSERT INTO runs VALUES (NULL, ?, ?, ?)", (profile.name, started, json.dumps(settings)))

    def transaction(self) -> AbstractContextManager[None]:
        """Returns a context in which everything that is saved is committed together, or not at all."""
        return committing(self._db)

    def newest_record(self, profile: str) -> int:
        """Returns the highest key of a profile, dropped runs included, or 0. It rises when the profile gains rows."""
        query = "SELECT id FROM graphs WHERE run IN (SELECT id FROM runs WHERE profile = ?) ORDER BY id DESC LIMIT 1"
        rows = self._db.execute(query, (profile,)).fetchall()
        return rows[0][0] if rows else 0

    def stored_runs(self, profile: str) -> list[StoredRun]:
        """Returns the runs of a profile, oldest first, dropped ones too. Their long `repeats` setting is left out."""
        query = "SELECT id, started, json_remove(settings, '$.repeats') FROM runs WHERE profile = ? ORDER BY id"
        with decoding_rows():
            rows = self._db.execute(query, (profile,))
            return [StoredRun(number, started, dict(json.loads(settings))) for number, started, settings in rows]

    def dropped_runs(self, profile: str) -> list[int]:
        """Returns the numbers of a profile's dropped runs."""
        return [run.number for run in self.stored_runs(profile) if run.dropped]

    def runs_repeating(self, key: int) -> list[int]:
        """Returns the later runs in use whose files held this record's measurement too."""
        query = f"SELECT runs.id FROM runs, json_each(settings, '$.repeats') WHERE value = ? AND {_RUN_IN_USE}"
        return [run for (run,) in self._db.execute(query, (key,))]

    def runs_keeping(self, run: int) -> list[int]:
        """Returns the later runs in use whose files held any of this run's measurements too."""
        query = (
            "SELECT DISTINCT runs.id FROM runs, json_each(settings, '$.repeats') JOIN graphs ON graphs.id = value "
            f"WHERE graphs.run = ? AND {_RUN_IN_USE}"
        )
        return [later for (later,) in self._db.execute(query, (run,))]

    def set_setting(self, run: int, name: str, value: Any) -> None:
        """Sets one setting of a run to a value that JSON can hold."""
        statement = "UPDATE runs SET settings = json_set(settings, ?, json(?)) WHERE id = ?"
        self._db.execute(statement, (f"$.{name}", json.dumps(value), run))

    def row_counts(self) -> dict[int, int]:
        """Returns the number of timings of each run, dropped or not, as `Record.distinct_rows` counts them."""
        query = (
            "SELECT run, count(*) FROM graphs JOIN timings ON timings.graph = graphs.id "
            "WHERE error IS NULL AND NOT (lone AND scope = 'whole' AND device_ms IS latency_ms) GROUP BY run"
        )
        return dict(self._db.execute(query).fetchall())

    def run_summaries(self, profile: str) -> list[RunSummary]:
        """Returns the counts of each run, oldest first. A run whose rows have several sources comes once for each."""
        query = (
            "SELECT run, source, count(DISTINCT CASE WHEN error IS NULL AND NOT lone THEN graphs.id END), "
            "sum(scope != 'whole'), count(error) FROM graphs JOIN timings ON timings.graph = graphs.id "
            f"WHERE {_GRAPHS_OF_PROFILE} GROUP BY run, source ORDER BY run"
        )
        runs = {run.number: run for run in self.stored_runs(profile)}
        return [
            RunSummary(
                started=runs[run].started,
                settings=runs[run].settings,
                source=source,
                networks=networks,
                kernels=kernels,
                failed=failed,
            )
            for run, source, networks, kernels, failed in self._db.execute(query, (profile,))
        ]

    def contradictions(self, profile: str) -> list[list[int]]:
        """Returns, for each graph whose imported times are too far apart to be all true, the keys of its records."""
        query = (
            "SELECT json_group_array(graphs.id) FROM graphs JOIN timings ON timings.graph = graphs.id "
            f"WHERE {_GRAPHS_OF_PROFILE} AND source = 'imported' AND scope = 'whole' AND error IS NULL "
            "GROUP BY graphs.graph, device_ms IS latency_ms HAVING max(latency_ms) > ? * min(latency_ms)"
        )
        return sorted(sorted(json.loads(keys)) for (keys,) in self._db.execute(query, (profile, _CONTRADICTING_RATIO)))

    def save(self, run: int, record: Record, key: int | None = None) -> int:
        """Stores a record and returns its key. Saving under that key again replaces the timings with better ones."""
        unlaunched = json.dumps([kernel.nodes for kernel in record.kernels if kernel.timing is None])
        visited_at = json.dumps(record.visited_at)
        conditions = json.dumps(record.conditions)
        if key is None:
            graph = zlib.compress(graph_to_json(record.graph).encode())
            statement = "INSERT INTO graphs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
            values = (run, record.family, record.lone, record.source, graph, unlaunched, visited_at, conditions)
            key = self._insert(statement, values)
        else:
            statement = "UPDATE graphs SET unlaunched = ?, visited_at = ?, conditions = ? WHERE id = ?"
            self._db.execute(statement, (unlaunched, visited_at, conditions, key))
            self._db.execute("DELETE FROM timings WHERE graph = ?", (key,))
        scope = "alone" if record.lone else "in_network"
        rows: list[tuple[Any, ...]] = [(key, "whole", None, *_timing_columns(record.call), record.error)]
        for kernel in record.kernels:
            if kernel.timing:
                rows.append((key, scope, json.dumps(kernel.nodes), *_timing_columns(kernel.timing), None))
        self._db.executemany("INSERT INTO timings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        return key

    def records(self, profile: str, newest: int = _NO_LIMIT) -> Iterator[tuple[int, Record]]:
        """Yields the run and the record for all of a profile's records, or for its `newest` few, oldest first."""
        return self.with_runs(self._keys(profile, "TRUE", newest))

    def timed_keys(self, profile: str, with_kernels: bool) -> list[int]:
        """Returns the keys of the records that have a latency: those that list their kernels, or those that do not."""
        timings = "SELECT 1 FROM timings WHERE timings.graph = graphs.id"
        has_latency = f"EXISTS ({timings} AND error IS NULL)"
        has_kernels = f"(unlaunched != '[]' OR EXISTS ({timings} AND scope != 'whole'))"
        kernel_condition = has_kernels if with_kernels else f"NOT {has_kernels}"
        return self._keys(profile, f"{has_latency} AND {kernel_condition}")

    def keys_with_condition(self, name: str, value: str, newest: int) -> list[int]:
        """Returns the keys of the `newest` records of any profile whose first visit had a condition, oldest first."""
        query = (
            f"SELECT id FROM graphs WHERE json_extract(conditions, ?) = ? AND {_GRAPH_IN_USE} ORDER BY id DESC LIMIT ?"
        )
        return [key for (key,) in self._db.execute(query, (f"$[0].{name}", value, newest))][::-1]

    def records_at(self, keys: Iterable[int]) -> Iterator[Record]:
        """Yields the records with these keys, reading each when it is needed."""
        return (record for _, record in self.with_runs(keys))

    def with_runs(self, keys: Iterable[int]) -> Iterator[tuple[int, Record]]:
        """Yields the run and the record for each of these keys."""
        return map(self._record, keys)

    def keys_by_fingerprint(self, profile: str) -> defaultdict[bytes, list[int]]:
        """Returns the keys of a profile's timed records, under each of their fingerprints."""
        query = (
            "SELECT graphs.id, graphs.graph, latency_ms, device_ms, "
            "(SELECT count(*) > 1 FROM timings AS every WHERE every.graph = graphs.id) "
            "FROM graphs JOIN timings ON timings.graph = graphs.id "
            f"WHERE {_GRAPHS_OF_PROFILE} AND scope = 'whole' AND error IS NULL"
        )
        keys = defaultdict(list)
        for key, graph, latency_ms, device_ms, has_kernels in self._db.execute(query, (profile,)):
            for fingerprint in fingerprints(zlib.decompress(graph), latency_ms, device_ms, has_kernels):
                keys[fingerprint].append(key)
        return keys

    def _keys(self, profile: str, condition: str, newest: int = _NO_LIMIT) -> list[int]:
        """Returns the keys of a profile's `newest` records that meet an SQL condition, oldest first."""
        query = f"SELECT id FROM graphs WHERE {_GRAPHS_OF_PROFILE} AND {condition} ORDER BY id DESC LIMIT ?"
        return [key for (key,) in self._db.execute(query, (profile, newest))][::-1]

    @decoding_rows()
    def _record(self, key: int) -> tuple[int, Record]:
        query = "SELECT run, family, lone, source, graph, unlaunched, visited_at, conditions FROM graphs WHERE id = ?"
        run, family, lone, source, graph, unlaunched, visited_at, conditions = self._db.execute(
            query, (key,)
        ).fetchone()
        call = None
        failure = None
        kernels = [KernelRecord(tuple(nodes), None) for nodes in json.loads(unlaunched)]
        query = "SELECT nodes, latency_ms, samples_ms, device_ms, launch_ms, error FROM timings WHERE graph = ?"
        for nodes, latency_ms, samples_ms, device_ms, launch_ms, error in self._db.execute(query, (key,)):
            timing = None if error else Timing(latency_ms, json.loads(samples_ms), device_ms, launch_ms)
            if nodes is None:
                call = timing
                failure = error
            else:
                kernels.append(KernelRecord(tuple(json.loads(nodes)), timing))
        record = Record(
            graph=graph_from_json(zlib.decompress(graph).decode()),
            family=family,
            lone=bool(lone),
            call=call,
            kernels=kernels,
            error=failure,
            source=source,
            visited_at=json.loads(visited_at),
            conditions=json.loads(conditions),
        )
        return run, record

    def save_probe_readings(self, run: int, readings: Iterable[ProbeReading]) -> None:
        """Stores readings of the probe under a run."""
        rows = [(run, PROBE_NAME, *reading) for reading in readings]
        self._db.executemany("INSERT INTO reference_visits VALUES (?, ?, ?, ?)", rows)

    def probe_readings(self, profile: str, run: int | None = None) -> list[ProbeReading]:
        """Returns the probe readings of a profile, or of one of its runs, oldest first."""
        query = (
            "SELECT visited_at, latency_ms FROM reference_visits JOIN runs ON runs.id = run "
            f"WHERE profile = ? AND {_RUN_IN_USE} AND name = ? AND run = coalesce(?, run) ORDER BY visited_at"
        )
        with decoding_rows():
            rows = self._db.execute(query, (profile, PROBE_NAME, run))
            return [ProbeReading(float(taken_at), float(latency_ms)) for taken_at, latency_ms in rows]

    def _insert(self, statement: str, values: tuple[Any, ...]) -> int:
        """Inserts one row and returns its id."""
        key = self._db.execute(statement, values).lastrowid
        assert key is not None
        return key


def _timing_columns(timing: Timing | None) -> tuple[float | str | None, ...]:
    """Returns the values of the columns `latency_ms`, `samples_ms`, `device_ms`, `transfer_ms` and `launch_ms`."""
    if timing is None:
        return None, None, None, None, None
    samples = json.dumps([round(sample, _SAMPLE_DECIMALS) for sample in timing.samples_ms])
    return timing.latency_ms, samples, timing.device_ms, timing.transfer_ms, timing.launch_ms
