"""A search's journal: lines of JSON that are only ever appended, the first of which holds the settings."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import dacite

from hwprof.errors import InputError, require_known_version
from hwprof.writing import locked, replacing, unwritable

FORMAT_VERSION = 1
FILE_NAME, PREDICTOR_NAME = "journal.jsonl", "predictor.json"


@dataclass(frozen=True)
class Trial:
    """One training. `onnx` and `parent` are files beside the journal.

    `training_s` includes scoring, and `seconds` is all of the time since the entry before.
    `repeat` counts a finalist's further seeds.
    """

    architecture: str
    final: bool
    accuracy: float
    latency_ms: float
    macs: int
    parameters: int
    onnx: str
    parent: str | None
    updates: int
    training_s: float
    seconds: float
    details: dict[str, float] = field(default_factory=dict, hash=False)
    repeat: int = 0


@dataclass(frozen=True)
class Refusal:
    """A network that the device cannot run, or whose training `failed`."""

    architecture: str
    problem: str
    seconds: float
    failed: bool = False
    final: bool = False


@dataclass(frozen=True)
class Measured:
    onnx: str
    measured_ms: float


Entry = Trial | Refusal | Measured
_Entry = TypeVar("_Entry", Trial, Refusal, Measured)
_EVENTS: dict[str, type[Entry]] = {"trial": Trial, "refusal": Refusal, "measured": Measured}
_STRICT = dacite.Config(strict=True)


@dataclass
class Journal:
    """`settings` are by the name of their option. `updates` is the length of a candidate's training."""

    folder: Path
    settings: dict[str, Any]
    updates: int
    entries: list[Entry] = field(default_factory=list)

    def of(self, kind: type[_Entry]) -> list[_Entry]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    @property
    def measured_ms(self) -> dict[str, float]:
        return {entry.onnx: entry.measured_ms for entry in self.of(Measured)}

    def append(self, entry: Entry) -> None:
        line = json.dumps({"event": type(entry).__name__.lower(), **asdict(entry)}) + "\n"
        try:
            with (self.folder / FILE_NAME).open("r+b") as file:
                file.truncate(file.seek(file.read().rfind(b"\n") + 1))  # Drops a line that a crash cut short.
                file.write(line.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise unwritable(self.folder, error) from error
        self.entries.append(entry)


def read_journal(folder: Path) -> Journal:
    path, number = folder / FILE_NAME, 1
    try:
        first, *lines = path.read_bytes().split(b"\n")[:-1]
        header = json.loads(first)
        require_known_version(header["version"], FORMAT_VERSION, path)
        journal = Journal(folder, dict(header["settings"]), int(header["updates"]))
        for line in lines:
            number += 1
            if line.strip():
                fields = dict(json.loads(line))
                journal.entries.append(dacite.from_dict(_EVENTS[fields.pop("event")], fields, _STRICT))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Choose another --run.") from error
    except (ValueError, TypeError, LookupError, dacite.DaciteError) as error:
        raise InputError(
            f"Line {number} of {path} is damaged. Restore or delete it, or choose another --run."
        ) from error
    return journal


@contextmanager
def open_journal(folder: Path, settings: Mapping[str, Any], updates: int) -> Iterator[Journal]:
    """Goes on with the journal in `folder`, and with its `updates`, or begins one."""
    with locked(folder / ".lock", f"Another search is running in {folder}. Wait for it, or choose another --run."):
        yield _resume(folder, settings) or _begin(folder, settings, updates)


def _resume(folder: Path, settings: Mapping[str, Any]) -> Journal | None:
    if not (folder / FILE_NAME).exists():
        if any(folder.glob("*.onnx")):
            raise InputError(f"{folder} holds networks but no journal. Choose another --run, or move them.")
        return None
    journal = read_journal(folder)
    if not journal.of(Trial):
        return None
    if changes := changed_settings(journal.settings, settings):
        problem = f"The search {folder.name!r} was begun with other settings: {changes}."
        if journal.settings.get("the predictor") != settings.get("the predictor"):
            problem += f" Its own predictor is --device {shlex.quote(str(folder / PREDICTOR_NAME))}."
        raise InputError(f"{problem} Give those again to resume it, or choose another --run.")
    return journal


def changed_settings(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Empty if there are none. A setting that is None is not set, so later versions can add some."""

    def shown(value: Any) -> str:
        return "not given" if value is None else str(value)

    changed = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    return "; ".join(f"{name} was {shown(before.get(name))}, and is now {shown(now.get(name))}" for name in changed)


def _begin(folder: Path, settings: Mapping[str, Any], updates: int) -> Journal:
    with replacing(folder / FILE_NAME) as draft:
        draft.write_text(json.dumps({"version": FORMAT_VERSION, "settings": settings, "updates": updates}) + "\n")
    return Journal(folder, dict(settings), updates)
