"""The shrinking task of a search: it cuts a plan out of the original, repairs it, and scores its agreement."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hwprof.budget import Budget
from hwprof.errors import InputError
from hwprof.graph.onnx_io.network_file import save_model
from hwprof.nas.tasks.base import CandidateError, Job, Score, Task
from hwprof.nas.tasks.shrink.agreement import Reference
from hwprof.nas.tasks.shrink.deployment import ShrinkDeployment
from hwprof.nas.tasks.shrink.distilling.training import (
    Distillation,
    NotTrainableError,
    require_time,
    require_trainable,
)
from hwprof.nas.tasks.shrink.int8 import quantised
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Plan
from hwprof.nas.tasks.shrink.planning.space import ShrinkSpace
from hwprof.nas.tasks.shrink.repair.algebra import one_blas_thread
from hwprof.nas.tasks.shrink.repair.ranking import Ranking
from hwprof.nas.tasks.shrink.repair.refitting import refitted
from hwprof.nas.tasks.shrink.samples.reading import Samples
from hwprof.nas.tasks.shrink.surgery.model import EditableModel
from hwprof.predictors.model.latency import LatencyModel

# A candidate is scored on at most this many of the held-out calls, and repaired on at least this many.
_MOST_SCORED_CALLS = 128
_FEWEST_REPAIR_CALLS = 24
# Repairing on one call takes about this many times as long as the original takes to run it.
_REPAIR_COST = 4
# The time to set up each layer's fit, and to handle each weight.
_PER_LAYER_S = 0.02
_PER_PARAMETER_S = 1e-7
# The most of a finalist's time that its repair takes: if it can then be distilled, and if not.
_REPAIR_SHARE_BEFORE_DISTILLING = 0.6
_REPAIR_SHARE_ALONE = 0.9
# The share that is kept for loading Keras and scoring.
_AROUND_DISTILLING_SHARE = 0.15


@dataclass(eq=False, kw_only=True)
class ShrinkTask(Task[Plan]):
    """The task. A job's `updates` are the calls that its repair is fitted on.

    Attributes:
        space: The plans.
        original: The model to shrink.
        rankings: The order in which each group keeps its units.
        samples: The inputs to repair and distil on.
        reference: Scores a model on the held-out inputs.
        held_out_calls: How many those are.
        call_s: The time that the original takes here for one call, with all cores at work.
        timing: Predicts and measures plans.
        stored: What must stay the same for the search to be resumed.
        seed: Seeds the distillation.
    """

    space: ShrinkSpace
    original: Original
    rankings: Sequence[Ranking]
    samples: Samples
    reference: Reference
    held_out_calls: int
    call_s: float
    timing: ShrinkDeployment
    stored: dict[str, Any]
    seed: int
    _warnings: list[str] = field(default_factory=list)

    needs_keras = False
    ranks_starts = True
    most_finalists = 3
    error_label = "1 − agreement (%)"

    @property
    def settings(self) -> dict[str, Any]:
        return self.stored

    @property
    def warnings(self) -> list[str]:
        return self._warnings

    def deployment(self, latency_model: LatencyModel, identity: str, is_remote: bool) -> ShrinkDeployment:
        return self.timing

    def train(self, job: Job[Plan]) -> Score:
        try:
            if job.final:
                model, score = self._finished(job.candidate, Budget(job.seconds))
            else:
                model = self._in_its_precision(self.repaired(job.candidate, job.updates), job.candidate)
                score = self.reference.score(model, job.candidate.form, _MOST_SCORED_CALLS)
        except (InputError, np.linalg.LinAlgError) as error:
            raise CandidateError(str(error)) from error
        save_model(model.to_onnx(), job.out)
        return score

    def nominal_seconds(self, candidate: Plan, updates: int, final: bool) -> float:
        setting_up_s = _PER_LAYER_S * len(self.original.layers)
        setting_up_s += _PER_PARAMETER_S * self.original.graph(self.original.uncut).parameters
        scored_calls = self.held_out_calls if final else min(self.held_out_calls, _MOST_SCORED_CALLS)
        return setting_up_s + (scored_calls + _REPAIR_COST * updates) * self.call_s

    @one_blas_thread()
    def repaired(self, plan: Plan, calls: int) -> EditableModel:
        """Returns a plan's network in floats, with inherited weights that are then fitted on so many calls."""
        original = self.original
        is_kept = self._kept_units(plan)
        model = original.model
        for ranking, width in zip(self.rankings, plan.widths, strict=True):
            model = ranking.folded(model, width)
        inputs = self.samples[: max(calls, _FEWEST_REPAIR_CALLS)].inputs
        return refitted(original, original.cut(model, plan, is_kept), plan, is_kept, inputs)

    def _finished(self, plan: Plan, clock: Budget) -> tuple[EditableModel, Score]:
        """Repairs on as many calls as there is time for, and distils for the rest. It returns the better of the two."""
        whole_repair_s = self.nominal_seconds(plan, len(self.samples), True)
        repair_share = min(whole_repair_s / clock.seconds, _REPAIR_SHARE_BEFORE_DISTILLING)
        can_distil = self._can_distil(plan, (1 - repair_share - _AROUND_DISTILLING_SHARE) * clock.seconds)
        repair_s = (_REPAIR_SHARE_BEFORE_DISTILLING if can_distil else _REPAIR_SHARE_ALONE) * clock.left
        calls = (repair_s - self.nominal_seconds(plan, 0, True)) / (_REPAIR_COST * self.call_s)
        in_floats = self.repaired(plan, int(min(calls, len(self.samples))))
        scoring_began_s = clock.spent
        model = self._in_its_precision(in_floats, plan)
        score = self.reference.score(model, plan.form)
        training_clock = Budget(clock.left - (clock.spent - scoring_began_s))
        if not can_distil:
            return model, score
        try:
            require_time(training_clock.seconds, self.call_s)
            distillation = Distillation(self.original, in_floats, plan.form, self._kept_units(plan), self.samples)
            trained, updates = distillation.run(training_clock, self.seed)
        except NotTrainableError as error:
            self._warn_not_distilled(error)
            return model, score
        trained = self._in_its_precision(trained, plan)
        trained_score = self.reference.score(trained, plan.form)
        if trained_score.accuracy <= score.accuracy:
            return model, score
        details = {"distilled_updates": float(updates), "repaired_agreement": score.accuracy}
        return trained, replace(trained_score, details=trained_score.details | details)

    def _can_distil(self, plan: Plan, seconds: float) -> bool:
        is_changed = plan._replace(form=plan.form._replace(int8=False)) != self.original.uncut
        if not is_changed:
            return False
        try:
            require_time(seconds, self.call_s)
            require_trainable(self.original)
        except NotTrainableError as error:
            self._warn_not_distilled(error)
            return False
        return True

    def _warn_not_distilled(self, error: NotTrainableError) -> None:
        self._warnings.append(f"The model was repaired, but not distilled. {error}")

    def _kept_units(self, plan: Plan) -> np.ndarray:
        return self.original.kept_units(plan, [ranking.order for ranking in self.rankings])

    def _in_its_precision(self, model: EditableModel, plan: Plan) -> EditableModel:
        return quantised(model, self.samples, self.original, plan.form) if plan.form.int8 else model
