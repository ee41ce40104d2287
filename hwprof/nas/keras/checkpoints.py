"""Runs a long training, and keeps its state in a file from which it can go on."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from zipfile import BadZipFile

import numpy as np
import onnx

from hwprof.budget import Budget, Progress
from hwprof.data.outputs import Outputs
from hwprof.errors import HwprofError, InputError, require_known_version
from hwprof.graph.weights import Weights
from hwprof.nas.results.journal import changed_settings
from hwprof.writing import replacing

FORMAT_VERSION = 1
_INTERVAL_S = 20.0
_LOSS_MEMORY = 0.95
_NEARLY_DONE = 0.9
FEW_UPDATES = 40


@dataclass(frozen=True)
class Plan:
    """A training ends after `updates`, or by the clock."""

    out: Path
    outputs: Outputs
    clock: Budget
    updates: int | None
    recipe: str
    seed: int
    progress: Progress

    def __post_init__(self) -> None:
        if self.out.suffix.lower() != ".onnx" or self.out.is_dir():
            raise InputError(f"{self.out} is not the name of an ONNX file. Give --out a name ending in .onnx.")
        if self.updates is not None and self.updates < 1:
            raise InputError("--updates must be at least 1.")

    def save(self, model: onnx.ModelProto) -> None:
        with self.outputs.writing(self.out) as draft:
            draft.write_bytes(model.SerializeToString())

    def haste_warnings(self, updates: int) -> list[str]:
        hasty = updates < min(self.updates or math.inf, FEW_UPDATES)
        return [f"There was time for only {updates} updates. Give a longer --budget."] * hasty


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
    def __init__(self, plan: Plan, architecture: str, first: Weights, settings: Mapping[str, Any]) -> None:
        """Refuses a checkpoint of another training."""
        start = f"{zlib.crc32(b''.join(values.tobytes() for values in first.values())):08x}" if first else None
        self._settings = {"the architecture": architecture, "the first weights": start, **settings}
        self._settings |= {"--recipe": plan.recipe, "--seed": plan.seed}
        self._plan, self._path = plan, plan.out.with_name(f"{plan.out.name}.checkpoint.npz")
        self._place, self._state = self._read() if self._path.exists() else (_Place(), [])

    def run(self, learner: Learner, reserve_s: float) -> int:
        """Until the updates are made or `reserve_s` are left, with earlier runs counted. Returns their updates."""
        clock, updates, progress = self._plan.clock, self._plan.updates or math.inf, self._plan.progress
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
            done = max(done, learner.updates / updates)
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
                require_known_version(about["version"], FORMAT_VERSION, self._path)
                place, state = _Place(*about["place"]), [arrays[f"arr_{index}"] for index in range(len(arrays) - 1)]
                changes = changed_settings(about["settings"], self._settings)
        except (OSError, ValueError, TypeError, LookupError, EOFError, BadZipFile) as error:
            raise InputError(f"The checkpoint {self._path} is damaged. Delete it to start again.") from error
        if changes and place.updates:
            problem = f"The checkpoint {self._path} is of another training: {changes}."
            raise InputError(f"{problem} Give those settings again to go on, or delete it, or choose another --out.")
        return (place, state) if place.updates else (_Place(), [])
