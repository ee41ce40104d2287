"""Runs a long training, and keeps its state in a file from which it can go on."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from zipfile import BadZipFile

import numpy as np

from hwprof.budget import Budget, Progress
from hwprof.errors import HwprofError, InputError
from hwprof.nas.journal import changed_settings
from hwprof.workdir import replacing

FORMAT_VERSION = 1
_INTERVAL_S = 20.0
_LOSS_MEMORY = 0.95
_NEARLY_DONE = 0.9


class Learner(Protocol):
    updates: int

    def update(self, done: float) -> float: ...
    def state(self) -> list[np.ndarray]: ...
    def restore(self, state: Sequence[np.ndarray], updates: int) -> None: ...


class _Place(NamedTuple):
    """`done` is the share of the learning rate's schedule that is over."""

    updates: int = 0
    done: float = 0.0
    spent_s: float = 0.0


class Checkpoints:
    def __init__(self, out: Path, settings: Mapping[str, Any]) -> None:
        """Refuses a checkpoint of other `settings`."""
        self._path, self._settings = out.with_name(f"{out.name}.checkpoint.npz"), settings
        self._place, self._state = self._read() if self._path.exists() else (_Place(), [])

    def run(self, learner: Learner, clock: Budget, reserve_s: float, updates: float, progress: Progress) -> int:
        """Until `updates` are made or `reserve_s` are left, with earlier runs counted. Returns the updates of those."""
        before = self._place
        if self._state:
            learner.restore(self._state, before.updates)
        self._write(learner, before)  # An unusable --out shows now, not hours later.
        begun_s, saved_s, done, loss = clock.spent, clock.spent, before.done, None
        span_s = clock.seconds - reserve_s - before.spent_s - begun_s
        if before.updates and span_s <= 0 and done < _NEARLY_DONE:
            raise InputError(
                f"The checkpoint {self._path} is {done:.0%} trained, in {before.spent_s:.0f} s, which count against "
                "--budget. Give the whole training's --budget again."
            )
        try:
            while done < 1 and learner.updates < updates:
                latest = learner.update(done)
                if not math.isfinite(latest):
                    raise HwprofError("The training diverged. Try another --seed or --recipe.")
                loss = latest if loss is None else _LOSS_MEMORY * loss + (1 - _LOSS_MEMORY) * latest
                by_time = (clock.spent - begun_s) / span_s if span_s > 0 else 1
                done = min(
                    max(before.done + (1 - before.done) * by_time * math.isfinite(span_s), learner.updates / updates), 1
                )
                progress(done, f"{learner.updates} updates, loss {loss:.2f}")
                if clock.spent - saved_s >= _INTERVAL_S:
                    self._write(learner, _Place(learner.updates, done, before.spent_s + (saved_s := clock.spent)))
        except KeyboardInterrupt as stop:
            self._write(learner, _Place(learner.updates, done, before.spent_s + clock.spent))
            stop.add_note(f"The same command goes on from {self._path}.")
            raise
        return before.updates

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def _write(self, learner: Learner, place: _Place) -> None:
        about = json.dumps({"version": FORMAT_VERSION, "settings": self._settings, "place": place})
        with replacing(self._path) as draft:
            np.savez(draft, *learner.state(), about=about)

    def _read(self) -> tuple[_Place, list[np.ndarray]]:
        try:
            with np.load(self._path) as arrays:
                about = json.loads(str(arrays["about"]))
                if about["version"] > FORMAT_VERSION:
                    raise InputError(f"{self._path} comes from a newer hwprof. Upgrade hwprof.")
                place, state = _Place(*about["place"]), [arrays[f"arr_{index}"] for index in range(len(arrays) - 1)]
                changes = changed_settings(about["settings"], self._settings)
        except (OSError, ValueError, TypeError, LookupError, EOFError, BadZipFile) as error:
            raise InputError(f"The checkpoint {self._path} is damaged. Delete it to start again.") from error
        if changes and place.updates:
            problem = f"The checkpoint {self._path} is of another training: {changes}."
            raise InputError(f"{problem} Give those settings again to go on, or delete it, or choose another --out.")
        return (place, state) if place.updates else (_Place(), [])
