"""The SQLite file behind the latency table: its schema, waiting for other commands, and its errors."""

import logging
import math
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hwprof.documents import DAMAGE
from hwprof.errors import HwprofError, InputError, ShapeError, require_known_version
from hwprof.git_lfs import refuse_lfs_pointer

# Version 2 has the schema of version 1, and more operators in its graphs.
FORMAT_VERSION = 2
# How long SQLite itself waits for a busy file before a statement is tried again.
_ATTEMPT_S = 0.25
_ATTEMPTS_BEFORE_WARNING = 8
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


class _Connection(sqlite3.Connection):
    """A connection that waits for other commands in short attempts, since SQLite's waiting holds Ctrl-C back."""

    wait_s = math.inf

    def execute(self, statement: str, values: Any = (), /) -> sqlite3.Cursor:
        deadline = time.monotonic() + self.wait_s
        attempts = 0
        while True:
            try:
                return super().execute(statement, values)
            except sqlite3.OperationalError as error:
                if _error_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise
            attempts += 1
            if attempts == _ATTEMPTS_BEFORE_WARNING:
                logging.getLogger("hwprof").warning("Waiting for another command that is using the table.")


@contextmanager
def connect(path: Path, wait_s: float) -> Iterator[sqlite3.Connection]:
    """Yields a connection to the file, which is made if need be. Each statement waits up to `wait_s` if it is busy.

    SQLite's errors become hwprof's, also those that are raised in the caller's block.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {path.parent}: {error.strerror}. Choose another --workdir.") from error
    try:
        with closing(sqlite3.connect(path, timeout=min(wait_s, _ATTEMPT_S), factory=_Connection)) as connection:
            connection.wait_s = wait_s
            _prepare(connection, path)
            yield connection
    except (sqlite3.DatabaseError, zlib.error) as error:
        if _error_code(error) == sqlite3.SQLITE_BUSY:
            raise HwprofError(f"Another command is writing to {path}. Try again when it has ended.") from error
        if isinstance(error, sqlite3.OperationalError) and _error_code(error):
            raise HwprofError(f"Cannot use {path}: {error}. Check its permissions and the free disk space.") from error
        refuse_lfs_pointer(path)
        raise InputError(f"{path} is damaged ({error}). Restore it, or move it away and collect again.") from error


@contextmanager
def committing(connection: sqlite3.Connection) -> Iterator[None]:
    """Runs the block as one transaction, which takes the write lock at once."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield
        connection.execute("COMMIT")  # Unlike the connection's `commit`, this waits for readers.


@contextmanager
def decoding_rows() -> Iterator[None]:
    """Reports a row that cannot be decoded as damage to the file: its bytes were changed where SQLite cannot tell."""
    try:
        yield
    except (*DAMAGE, ShapeError) as error:
        raise sqlite3.DataError("a row cannot be read") from error


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    """Refuses a file of a newer format, and creates the schema in a new file."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    require_known_version(version, FORMAT_VERSION, path)
    if version == 0:
        with committing(connection):
            for statement in _SCHEMA.split(";"):
                connection.execute(statement)


def _error_code(error: Exception) -> int | None:
    """Returns SQLite's code for an error, or None if Python raised it, as for text that is not UTF-8."""
    return getattr(error, "sqlite_errorcode", None)
