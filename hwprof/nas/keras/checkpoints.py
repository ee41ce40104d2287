"""Runs a long training, and keeps its state in a checkpoint file from which it can go on after a stop."""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import onnx

from hwprof.budget import Budget, Progress
from hwprof.data.outputs import Outputs
from hwprof.errors import HwprofError, InputError, require_known_version
from hwprof.graph.weights import Weights
from hwprof.nas.results.journal import changed_settings
from hwprof.writing import replacing

if TYPE_CHECKING:
    from hwprof.nas.keras.learner import KerasLearner

FORMAT_VERSION = 1
# A training that its budget ends before this many updates gets a warning.
FEW_UPDATES = 40
# The time between two checkpoints.
_INTERVAL_S = 20.0
# The weight of the past in the moving average of the loss that the progress shows.
_LOSS_SMOOTHING = 0.95
# A checkpoint that is this far through its schedule is finished even if no budget is left.
_NEARLY_DONE = 0.9


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The arguments of `hwprof.train` that every task takes. A training ends after `updates`, or by the `clock`."""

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
        """Writes the trained model to `out`."""
        with self.outputs.writing(self.out) as draft:
            draft.write_bytes(model.SerializeToString())

    def few_updates_warnings(self, updates_made: int) -> list[str]:
        """Returns a warning if the budget ended the training after very few updates."""
        if updates_made >= min(self.updates or math.inf, FEW_UPDATES):
            return []
        return [f"There was time for only {updates_made} updates. Give a longer --budget."]


class _Position(NamedTuple):
    """How far a training is. `done` is the share of the learning rate's schedule that is over.

    A checkpoint holds it as a list, so the order of the fields is part of the format.
    """

    updates: int = 0
    done: float = 0.0
    spent_s: float = 0.0


class CheckpointedTraining:
    """The loop of a full training, which starts from the checkpoint beside `plan.out` if there is one."""

    def __init__(
        self, plan: TrainingPlan, architecture: str, first_weights: Weights, settings: Mapping[str, Any]
    ) -> None:
        """Reads the checkpoint, and refuses one of another training.

        `settings` are those of the task that must stay the same for the training to go on.
        """
        self._plan = plan
        self._path = plan.out.with_name(f"{plan.out.name}.checkpoint.npz")
        self._settings = {
            "the architecture": architecture,
            "the first weights": _checksum(first_weights) if first_weights else None,
            **settings,
            "--recipe": plan.recipe,
            "--seed": plan.seed,
        }
        self._start, self._start_state = self._read() if self._path.exists() else (_Position(), [])

    @property
    def resumed_updates(self) -> int:
        """The number of updates that the checkpoint held at the start."""
        return self._start.updates

    def run(self, learner: "KerasLearner", reserve_s: float) -> None:
        """Trains until the plan's updates are made, or only `reserve_s` of its budget are left.

        The updates and the time of earlier runs count towards both.
        """
        clock = self._plan.clock
        start = self._start
        most_updates = self._plan.updates or math.inf
        if self._start_state:
            learner.restore(self._start_state, start.updates)
        self._write(learner, start)  # An unusable --out shows now, not hours later.
        begun_s = saved_s = clock.spent
        available_s = clock.seconds - reserve_s - start.spent_s - begun_s
        if start.updates and available_s <= 0 and start.done < _NEARLY_DONE:
            raise InputError(
                f"The checkpoint {self._path} is {start.done:.0%} trained, in {start.spent_s:.0f} s, which count "
                "against --budget. Give the whole training's --budget again."
            )
        done = start.done
        mean_loss = None
        try:
            while done < 1 and learner.updates < most_updates:
                loss = learner.update(done)
                if not math.isfinite(loss):
                    raise HwprofError("The training diverged. Try another --seed or --recipe.")
                mean_loss = loss if mean_loss is None else _LOSS_SMOOTHING * mean_loss + (1 - _LOSS_SMOOTHING) * loss
                # The rest of the schedule is spread over the available time. Without a budget, that is infinite.
                time_share = (clock.spent - begun_s) / available_s if available_s > 0 else 1
                done_by_time = start.done + (1 - start.done) * time_share
                done = min(max(done_by_time, learner.updates / most_updates), 1)
                self._plan.progress(done, f"{learner.updates} updates, loss {mean_loss:.2f}")
                if clock.spent - saved_s >= _INTERVAL_S:
                    saved_s = clock.spent
                    self._write(learner, _Position(learner.updates, done, start.spent_s + saved_s))
        except KeyboardInterrupt as stop:
            done = max(done, learner.updates / most_updates)
            self._write(learner, _Position(learner.updates, done, start.spent_s + clock.spent))
            stop.add_note(f"The same command goes on from {self._path}.")
            raise

    def delete_checkpoint(self) -> None:
        """Deletes the checkpoint. Call it once the trained network is saved."""
        self._path.unlink(missing_ok=True)

    def _write(self, learner: "KerasLearner", position: _Position) -> None:
        about = json.dumps({"version": FORMAT_VERSION, "settings": self._settings, "place": position})
        with replacing(self._path) as draft:
            np.savez(draft, *learner.state(), about=about)

    def _read(self) -> tuple[_Position, list[np.ndarray]]:
        """Returns the checkpoint's position and the learner's state. One from before the first update is ignored."""
        try:
            with np.load(self._path) as arrays:
                about = json.loads(str(arrays["about"]))
                require_known_version(about["version"], FORMAT_VERSION, self._path)
                position = _Position(*about["place"])
                state = [arrays[f"arr_{index}"] for index in range(len(arrays) - 1)]
                changes = changed_settings(about["settings"], self._settings)
        except (OSError, ValueError, TypeError, LookupError, EOFError, BadZipFile) as error:
            raise InputError(f"The checkpoint {self._path} is damaged. Delete it to start again.") from error
        if not position.updates:
            return _Position(), []
        if changes:
            problem = f"The checkpoint {self._path} is of another training: {changes}."
            raise InputError(f"{problem} Give those settings again to go on, or delete it, or choose another --out.")
        return position, state


def _checksum(weights: Weights) -> str:
    content = b"".join(values.tobytes() for values in weights.values())
    return f"{zlib.crc32(content):08x}"
