"""A search's journal: lines of JSON that are only ever appended, the first of which holds the settings."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hwprof.documents import DAMAGE, decode
from hwprof.errors import InputError, require_known_version
from hwprof.writing import locked, replacing, unwritable

FORMAT_VERSION = 1
FILE_NAME = "journal.jsonl"
# The copy of its predictor that a search keeps beside its journal.
PREDICTOR_NAME = "predictor.json"


@dataclass(frozen=True)
class Trial:
    """One training of a candidate or a finalist.

    Attributes:
        architecture: The candidate, as its space writes it.
        final: Whether it was trained as a finalist.
        accuracy: Its score, as a fraction.
        latency_ms: Its predicted latency.
        macs: Its multiply-adds.
        parameters: Its learned parameters.
        onnx: The name of its file, which lies beside the journal.
        parent: The name of the file whose weights it inherited, if any.
        updates: The batches that it trained on.
        training_s: The time of its training and scoring.
        seconds: All of the time since the entry before.
        details: The task's further figures.
        repeat: Counts a finalist's further seeds. It is 0 for the first.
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
    """A network that the device cannot run, or whose training `failed`. `seconds` and `final` are as in `Trial`."""

    architecture: str
    problem: str
    seconds: float
    failed: bool = False
    final: bool = False


@dataclass(frozen=True)
class Measured:
    """The latency that the device took for the trial whose file is `onnx`."""

    onnx: str
    measured_ms: float


Entry = Trial | Refusal | Measured
_Entry = TypeVar("_Entry", Trial, Refusal, Measured)
# By the `event` of their line, which is the class's name in lower case.
_ENTRY_TYPES: dict[str, type[Entry]] = {"trial": Trial, "refusal": Refusal, "measured": Measured}


@dataclass
class Journal:
    """All that a search has done, in order.

    Attributes:
        folder: The search's folder.
        settings: What must stay the same for it to be resumed, by the name of the option where there is one.
        updates: The optimiser steps that each candidate trains for.
        entries: Its trials, refusals and measurements.
    """

    folder: Path
    settings: dict[str, Any]
    updates: int
    entries: list[Entry] = field(default_factory=list)

    def of(self, entry_type: type[_Entry]) -> list[_Entry]:
        """Returns the entries of one type."""
        return [entry for entry in self.entries if isinstance(entry, entry_type)]

    @property
    def measured_ms(self) -> dict[str, float]:
        """The measured latencies, by the name of the network's file."""
        return {entry.onnx: entry.measured_ms for entry in self.of(Measured)}

    def meets_count_limits(self, trial: Trial) -> bool:
        """Returns whether a trial keeps --max-params and --max-macs. One that was trained for the front may not."""
        counts = {"--max-params": trial.parameters, "--max-macs": trial.macs}
        return all(count <= (self.settings.get(option) or count) for option, count in counts.items())

    def append(self, entry: Entry) -> None:
        """Adds an entry, and returns once it is on the disk."""
        line = json.dumps({"event": type(entry).__name__.lower(), **asdict(entry)}) + "\n"
        try:
            with (self.folder / FILE_NAME).open("r+b") as file:
                # Drops a line that a crash cut short.
                end_of_whole_lines = file.read().rfind(b"\n") + 1
                file.seek(end_of_whole_lines)
                file.truncate(end_of_whole_lines)
                file.write(line.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise unwritable(self.folder, error) from error
        self.entries.append(entry)


def read_journal(folder: Path) -> Journal:
    """Reads the journal in `folder`. A last line without its newline was cut short, and is left out."""
    path = folder / FILE_NAME
    line_number = 1
    try:
        first_line, *entry_lines = path.read_bytes().split(b"\n")[:-1]
        header = json.loads(first_line)
        require_known_version(header["version"], FORMAT_VERSION, path)
        journal = Journal(folder, dict(header["settings"]), int(header["updates"]))
        for line in entry_lines:
            line_number += 1
            if line.strip():
                journal.entries.append(_parse_entry(line))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Choose another --run.") from error
    except DAMAGE as error:
        raise InputError(
            f"Line {line_number} of {path} is damaged. Restore or delete it, or choose another --run."
        ) from error
    return journal


@contextmanager
def open_journal(folder: Path, settings: Mapping[str, Any], updates: int) -> Iterator[Journal]:
    """Locks `folder`, and resumes the journal in it or begins one. A resumed journal keeps its earlier `updates`.

    Raises:
        InputError: If another search is running there, or the journal was begun with other settings.
    """
    with locked(folder / ".lock", f"Another search is running in {folder}. Wait for it, or choose another --run."):
        yield _resume(folder, settings) or _begin(folder, settings, updates)


def changed_settings(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Returns the settings that differ, in words, or an empty string if none does.

    A setting that is None equals one that is missing, so later versions can add some.
    """

    def shown(value: Any) -> str:
        return "not given" if value is None else str(value)

    changed = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    return "; ".join(f"{name} was {shown(before.get(name))}, and is now {shown(now.get(name))}" for name in changed)


def _parse_entry(line: bytes) -> Entry:
    fields = dict(json.loads(line))
    entry_type = _ENTRY_TYPES[fields.pop("event")]
    return decode(entry_type, fields)


def _resume(folder: Path, settings: Mapping[str, Any]) -> Journal | None:
    """Returns the folder's journal after checking its settings, or None if there is no training to resume from."""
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


def _begin(folder: Path, settings: Mapping[str, Any], updates: int) -> Journal:
    with replacing(folder / FILE_NAME) as draft:
        draft.write_text(json.dumps({"version": FORMAT_VERSION, "settings": settings, "updates": updates}) + "\n")
    return Journal(folder, dict(settings), updates)
