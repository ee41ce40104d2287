"""The latency table: one SQLite file for every profile in a work folder."""

import hashlib
import json
import logging
import math
import sqlite3
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hwprof.data.records import PROBE_NAME, KernelRecord, ProbeReading, Record, RunSummary, StoredRun, Timing
from hwprof.documents import decode
from hwprof.errors import HwprofError, InputError, ShapeError, require_known_version
from hwprof.git_lfs import refuse_lfs_pointer
from hwprof.graph.serialize import graph_from_json, graph_to_json
from hwprof.profile import Profile

FORMAT_VERSION = 1
_SPELL_S, _SPELLS_IN_SILENCE = 0.25, 8
# What decoding a row raises, if its bytes were changed where SQLite cannot tell.
_GARBLED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, ShapeError)
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS profiles (name TEXT PRIMARY KEY, settings TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY,
    profile TEXT NOT NULL REFERENCES profiles,
    started TEXT NOT NULL,
    settings TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS graphs (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs,
    family TEXT NOT NULL,
    lone INTEGER NOT NULL,
    source TEXT NOT NULL,
    graph BLOB NOT NULL,
    unlaunched TEXT NOT NULL DEFAULT '[]',
    visited_at TEXT NOT NULL DEFAULT '[]',
    conditions TEXT NOT NULL DEFAULT '[]'
);
CREATE TABLE IF NOT EXISTS reference_visits (
    run INTEGER NOT NULL REFERENCES runs,
    name TEXT NOT NULL,
    visited_at REAL NOT NULL,
    latency_ms REAL NOT NULL
);
CREATE TABLE IF NOT EXISTS timings (
    graph INTEGER NOT NULL REFERENCES graphs,
    scope TEXT NOT NULL CHECK (scope IN ('whole', 'in_network', 'alone')),
    nodes TEXT,
    latency_ms REAL CHECK (latency_ms > 0),
    samples_ms TEXT,
    device_ms REAL,
    transfer_ms REAL,
    launch_ms REAL,
    error TEXT,
    CHECK ((latency_ms IS NULL) != (error IS NULL))
);
CREATE INDEX IF NOT EXISTS timings_by_graph ON timings (graph);
PRAGMA user_version = {FORMAT_VERSION};
"""
_RUN_IN_USE = "NOT coalesce(json_extract(runs.settings, '$.dropped'), FALSE)"
# A graph of a dropped run stays in use if a later import held the same measurement, which was not stored again.
_GRAPH_IN_USE = (
    f"(graphs.run IN (SELECT id FROM runs WHERE {_RUN_IN_USE}) OR graphs.id IN "
    f"(SELECT value FROM runs, json_each(runs.settings, '$.repeats') WHERE {_RUN_IN_USE}))"
)
_GRAPHS_OF_PROFILE = f"graphs.run IN (SELECT id FROM runs WHERE profile = ?) AND {_GRAPH_IN_USE}"
# Two imported times for one graph contradict each other if one is over this multiple of the other.
_CONTRADICTING_RATIO = 2


class _Connection(sqlite3.Connection):
    """Waits for other commands in short spells, since SQLite's own waiting holds Ctrl-C back."""

    wait_s = math.inf

    def execute(self, statement: str, values: Any = (), /) -> sqlite3.Cursor:
        deadline, spells = time.monotonic() + self.wait_s, 0
        while True:
            try:
                return super().execute(statement, values)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise
            if (spells := spells + 1) == _SPELLS_IN_SILENCE:
                logging.getLogger("hwprof").warning("Waiting for another command that is using the table.")


def _code(error: Exception) -> int | None:
    """None where Python itself complains, as of text that is not UTF-8."""
    return getattr(error, "sqlite_errorcode", None)


@contextmanager
def open_table(path: Path, wait_s: float = math.inf) -> Iterator["Table"]:
    """Opens the table, making it if need be. It waits for other commands, each time for up to `wait_s`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {path.parent}: {error.strerror}. Choose another --workdir.") from error
    try:
        with closing(sqlite3.connect(path, min(wait_s, _SPELL_S), factory=_Connection)) as connection:
            connection.wait_s, table = wait_s, Table(connection)
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            require_known_version(version, FORMAT_VERSION, path)
            if version == 0:
                with table.transaction():
                    for statement in _SCHEMA.split(";"):
                        connection.execute(statement)
            yield table
    except (sqlite3.DatabaseError, zlib.error) as error:
        if _code(error) == sqlite3.SQLITE_BUSY:
            raise HwprofError(f"Another command is writing to {path}. Try again when it has ended.") from error
        if isinstance(error, sqlite3.OperationalError) and _code(error):
            raise HwprofError(f"Cannot use {path}: {error}. Check its permissions and the free disk space.") from error
        refuse_lfs_pointer(path)
        raise InputError(f"{path} is damaged ({error}). Restore it, or move it away and collect again.") from error


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except _GARBLED as error:
        raise sqlite3.DataError("a row cannot be read") from error


class Table:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def profiles(self) -> list[Profile]:
        with _decoding():
            rows = self._db.execute("SELECT settings FROM profiles ORDER BY name")
            return [decode(Profile, json.loads(settings)) for (settings,) in rows]

    def profile(self, name: str) -> Profile | None:
        return next((profile for profile in self.profiles() if profile.name == name), None)

    def run_count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM runs").fetchone()[0])

    def start_run(self, profile: Profile, settings: Mapping[str, Any]) -> int:
        with self.transaction():
            return self.add_run(profile, settings)

    def add_run(self, profile: Profile, settings: Mapping[str, Any]) -> int:
        """As `start_run`, but inside the caller's transaction."""
        stored = self.profile(profile.name)
        if stored and (differences := stored.differences(profile)):
            raise InputError(
                f"Profile {profile.name!r} was collected under other conditions ({'; '.join(differences)}). "
                "Start another profile with --name."
            )
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self._db.execute("INSERT OR IGNORE INTO profiles VALUES (?, ?)", (profile.name, json.dumps(asdict(profile))))
        return self._insert("INSERT INTO runs VALUES (NULL, ?, ?, ?)", profile.name, started, json.dumps(settings))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """What is saved inside is committed together, or not at all."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            self._db.execute("COMMIT")  # Unlike the connection's own commit, this waits for readers.

    def newest_record(self, profile: str) -> int:
        """New records get higher keys, so this changes when a profile gains rows."""
        query = "SELECT id FROM graphs WHERE run IN (SELECT id FROM runs WHERE profile = ?) ORDER BY id DESC LIMIT 1"
        return next((key for (key,) in self._db.execute(query, (profile,)).fetchall()), 0)

    def stored_runs(self, profile: str) -> list[StoredRun]:
        """Oldest first, dropped ones too."""
        query = "SELECT id, started, json_remove(settings, '$.repeats') FROM runs WHERE profile = ? ORDER BY id"
        with _decoding():
            rows = self._db.execute(query, (profile,))
            return [StoredRun(number, started, dict(json.loads(settings))) for number, started, settings in rows]

    def dropped_runs(self, profile: str) -> list[int]:
        return [run.number for run in self.stored_runs(profile) if run.dropped]

    def runs_repeating(self, key: int) -> list[int]:
        """The later runs in use whose files held this record's measurement too."""
        query = f"SELECT runs.id FROM runs, json_each(settings, '$.repeats') WHERE value = ? AND {_RUN_IN_USE}"
        return [run for (run,) in self._db.execute(query, (key,))]

    def runs_keeping(self, run: int) -> list[int]:
        """The later runs in use whose files held any of this run's measurements too."""
        query = (
            "SELECT DISTINCT runs.id FROM runs, json_each(settings, '$.repeats') JOIN graphs ON graphs.id = value "
            f"WHERE graphs.run = ? AND {_RUN_IN_USE}"
        )
        return [later for (later,) in self._db.execute(query, (run,))]

    def set_setting(self, run: int, name: str, value: Any) -> None:
        statement = "UPDATE runs SET settings = json_set(settings, ?, json(?)) WHERE id = ?"
        self._db.execute(statement, (f"$.{name}", json.dumps(value), run))

    def row_counts(self) -> dict[int, int]:
        """The timings of each run, as `Record.distinct_rows` counts them."""
        query = (
            "SELECT run, count(*) FROM graphs JOIN timings ON timings.graph = graphs.id "
            "WHERE error IS NULL AND NOT (lone AND scope = 'whole' AND device_ms IS latency_ms) GROUP BY run"
        )
        return dict(self._db.execute(query).fetchall())

    def run_summaries(self, profile: str) -> list[RunSummary]:
        """Of the rows in use, oldest first. A run whose rows have several sources is listed once for each."""
        query = (
            "SELECT run, source, count(DISTINCT CASE WHEN error IS NULL AND NOT lone THEN graphs.id END), "
            "sum(scope != 'whole'), count(error) FROM graphs JOIN timings ON timings.graph = graphs.id "
            f"WHERE {_GRAPHS_OF_PROFILE} GROUP BY run, source ORDER BY run"
        )
        runs = {run.number: run for run in self.stored_runs(profile)}
        rows = self._db.execute(query, (profile,))
        return [RunSummary(runs[run].started, runs[run].settings, *counts) for run, *counts in rows]

    def contradictions(self, profile: str) -> list[list[int]]:
        """The keys of the imported records of each graph whose times are too far apart to be all true."""
        query = (
            "SELECT json_group_array(graphs.id) FROM graphs JOIN timings ON timings.graph = graphs.id "
            f"WHERE {_GRAPHS_OF_PROFILE} AND source = 'imported' AND scope = 'whole' AND error IS NULL "
            "GROUP BY graphs.graph, device_ms IS latency_ms HAVING max(latency_ms) > ? * min(latency_ms)"
        )
        return sorted(sorted(json.loads(keys)) for (keys,) in self._db.execute(query, (profile, _CONTRADICTING_RATIO)))

    def save(self, run: int, record: Record, key: int | None = None) -> int:
        """Stores a record and returns its key. Saving under that key again replaces the timings with better ones."""
        unlaunched = [kernel.nodes for kernel in record.kernels if kernel.timing is None]
        visits = json.dumps(unlaunched), json.dumps(record.visited_at), json.dumps(record.conditions)
        if key is None:
            graph = zlib.compress(graph_to_json(record.graph).encode())
            statement = "INSERT INTO graphs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
            key = self._insert(statement, run, record.family, record.lone, record.source, graph, *visits)
        else:
            statement = "UPDATE graphs SET unlaunched = ?, visited_at = ?, conditions = ? WHERE id = ?"
            self._db.execute(statement, (*visits, key))
            self._db.execute("DELETE FROM timings WHERE graph = ?", (key,))
        scope = "alone" if record.lone else "in_network"
        rows: list[tuple[Any, ...]] = [(key, "whole", None, *_columns(record.call), record.error)]
        rows += [(key, scope, json.dumps(k.nodes), *_columns(k.timing), None) for k in record.kernels if k.timing]
        self._db.executemany("INSERT INTO timings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        return key

    def records(self, profile: str, newest: int = -1) -> Iterator[tuple[int, Record]]:
        """The records of a profile, or only its `newest`, each with its run."""
        return self.with_runs(self._keys(profile, "TRUE", newest))

    def timed_keys(self, profile: str, with_kernels: bool) -> list[int]:
        """The keys of the records that have a latency, and either a report of their kernels or none."""
        exists = "EXISTS (SELECT 1 FROM timings WHERE timings.graph = graphs.id AND {})".format
        reported = exists("scope != 'whole'")
        kernels = "NOT " * (not with_kernels) + f"(unlaunched != '[]' OR {reported})"
        return self._keys(profile, f"{exists('error IS NULL')} AND {kernels}")

    def keys_with_condition(self, name: str, value: str, newest: int) -> list[int]:
        """The newest records, of any profile, whose first visit had this condition."""
        query = (
            f"SELECT id FROM graphs WHERE json_extract(conditions, ?) = ? AND {_GRAPH_IN_USE} ORDER BY id DESC LIMIT ?"
        )
        return [key for (key,) in self._db.execute(query, (f"$[0].{name}", value, newest))][::-1]

    def records_at(self, keys: Iterable[int]) -> Iterator[Record]:
        return (record for _, record in self.with_runs(keys))

    def with_runs(self, keys: Iterable[int]) -> Iterator[tuple[int, Record]]:
        return map(self._record, keys)

    def fingerprints(self, profile: str) -> defaultdict[bytes, list[int]]:
        """The keys of the records that have each fingerprint."""
        query = (
            "SELECT graphs.id, graphs.graph, latency_ms, device_ms, "
            "(SELECT count(*) > 1 FROM timings AS every WHERE every.graph = graphs.id) "
            "FROM graphs JOIN timings ON timings.graph = graphs.id "
            f"WHERE {_GRAPHS_OF_PROFILE} AND scope = 'whole' AND error IS NULL"
        )
        keys = defaultdict(list)
        for key, graph, *times in self._db.execute(query, (profile,)):
            for fingerprint in _fingerprints(zlib.decompress(graph), *times):
                keys[fingerprint].append(key)
        return keys

    def _keys(self, profile: str, condition: str, newest: int = -1) -> list[int]:
        query = f"SELECT id FROM graphs WHERE {_GRAPHS_OF_PROFILE} AND {condition} ORDER BY id DESC LIMIT ?"
        return [key for (key,) in self._db.execute(query, (profile, newest))][::-1]

    @_decoding()
    def _record(self, key: int) -> tuple[int, Record]:
        query = "SELECT run, family, lone, source, graph, unlaunched, visited_at, conditions FROM graphs WHERE id = ?"
        run, family, lone, source, graph, unlaunched, *visits = self._db.execute(query, (key,)).fetchone()
        call, failure = None, None
        kernels = [KernelRecord(tuple(nodes), None) for nodes in json.loads(unlaunched)]
        query = "SELECT nodes, latency_ms, samples_ms, device_ms, launch_ms, error FROM timings WHERE graph = ?"
        for nodes, latency_ms, samples_ms, device_ms, launch_ms, error in self._db.execute(query, (key,)):
            timing = None if error else Timing(latency_ms, json.loads(samples_ms), device_ms, launch_ms)
            if nodes is None:
                call, failure = timing, error
            else:
                kernels.append(KernelRecord(tuple(json.loads(nodes)), timing))
        parsed = graph_from_json(zlib.decompress(graph).decode())
        return run, Record(parsed, family, bool(lone), call, kernels, failure, source, *map(json.loads, visits))

    def save_probe_readings(self, run: int, readings: Iterable[ProbeReading]) -> None:
        rows = [(run, PROBE_NAME, *reading) for reading in readings]
        self._db.executemany("INSERT INTO reference_visits VALUES (?, ?, ?, ?)", rows)

    def probe_readings(self, profile: str, run: int | None = None) -> list[ProbeReading]:
        """Those of a profile, or of one of its runs, oldest first."""
        query = (
            "SELECT visited_at, latency_ms FROM reference_visits JOIN runs ON runs.id = run "
            f"WHERE profile = ? AND {_RUN_IN_USE} AND name = ? AND run = coalesce(?, run) ORDER BY visited_at"
        )
        with _decoding():
            rows = self._db.execute(query, (profile, PROBE_NAME, run))
            return [ProbeReading(float(taken_at), float(latency_ms)) for taken_at, latency_ms in rows]

    def _insert(self, statement: str, *values: Any) -> int:
        key = self._db.execute(statement, values).lastrowid
        assert key is not None
        return key


def fingerprints(record: Record) -> list[bytes]:
    """The first is equal for the same measurement from any file. The rest are those of the reports that it joins."""
    assert record.call
    graph = graph_to_json(record.graph).encode()
    return _fingerprints(graph, record.call.latency_ms, record.call.device_ms, record.rows > 1)


def _fingerprints(graph: bytes, latency_ms: float, device_ms: float | None, has_kernels: bool) -> list[bytes]:
    parts = [(latency_ms, has_kernels)]
    if has_kernels and device_ms and device_ms != latency_ms:
        parts += [(latency_ms, False), (device_ms, True)]
    return [hashlib.blake2b(graph + f"{ms:.8g} {kernels:d}".encode(), digest_size=16).digest() for ms, kernels in parts]


def _columns(timing: Timing | None) -> tuple[float | str | None, ...]:
    if timing is None:
        return (None,) * 5
    samples = json.dumps([round(sample, 5) for sample in timing.samples_ms])
    return timing.latency_ms, samples, timing.device_ms, timing.transfer_ms, timing.launch_ms
