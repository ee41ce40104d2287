"""What comes before a shrinking search: timing the original, and learning what each cut saves and harms."""

import math
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hwprof.budget import Budget, Progress
from hwprof.errors import HwprofError
from hwprof.graph.onnx_io.network_file import save_model
from hwprof.nas.engine.measuring import LONGEST_WAIT_S, open_timer
from hwprof.nas.limits import Limits
from hwprof.nas.tasks.base import CandidateError
from hwprof.nas.tasks.deployment import DeviceTimer
from hwprof.nas.tasks.shrink.agreement import Reference
from hwprof.nas.tasks.shrink.deployment import ShrinkDeployment
from hwprof.nas.tasks.shrink.int8 import quantised
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.allocation import Planner
from hwprof.nas.tasks.shrink.planning.plan import Form, Plan
from hwprof.nas.tasks.shrink.planning.savings import SavingsPredictor
from hwprof.nas.tasks.shrink.planning.space import ShrinkSpace
from hwprof.nas.tasks.shrink.repair.activations import Runner, calls_that_fit
from hwprof.nas.tasks.shrink.repair.harms import Harms, measure_harms
from hwprof.nas.tasks.shrink.repair.ranking import rank_units
from hwprof.nas.tasks.shrink.samples.reading import Samples
from hwprof.nas.tasks.shrink.samples.tokens import with_other_tokens
from hwprof.nas.tasks.shrink.task import ShrinkTask
from hwprof.profiler.devices.base import DeviceOptions
from hwprof.scratch import scratch_folder
from hwprof.units import milliseconds

# The key in a journal's settings under which the findings are kept.
FINDINGS = "the findings"

_TIMED_CALLS = 4
_FEWEST_CALLS = 6
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT_CALLS = 500
_MOST_HELD_OUT_BYTES = 1 << 29
_MOST_RANKING_CALLS = 512
_MOST_TRIAL_CALLS = 128
# The shares of the budget for one run of the original on the held-out inputs, for ranking, and for trying cuts.
_HELD_OUT_BUDGET_SHARE = 0.015
_RANKING_BUDGET_SHARE = 0.015
_TRIALS_BUDGET_SHARE = 0.08
# Trying cuts ends when it has taken this many times its share.
_TRIALS_OVERRUN = 2.5
# A trial runs about this share of the model.
_TRIAL_COST = 0.6
# How long a measurement may wait for a calm device.
_WAITING_BUDGET_SHARE = 0.1
_SHORTEST_WAIT_S = 20
_MOST_PARTS_NAMED = 3


@dataclass
class Findings:
    """All that came from a clock. The journal keeps it, so that a resumed search has the same space.

    Attributes:
        call_s: The time that the original takes here for one call, with all cores at work.
        held_out_calls: How many calls are held out.
        ranking_calls: How many the units are ranked on.
        baseline_ms: The original's time on the device, if that was measured.
        corrections: Those of `ShrinkDeployment`.
        harms: The harms of the cuts, once they are tried.
    """

    call_s: float
    held_out_calls: int
    ranking_calls: int
    baseline_ms: float | None = None
    corrections: dict[str, float] = field(default_factory=dict)
    harms: Harms | None = None


class Preparation:
    """Goes from a model and its inputs to the task. It starts the device, which `close` stops.

    Attributes:
        findings: What it has found so far, or what a resumed search had.
        warnings: Why anything could not be measured or quantised.
    """

    def __init__(
        self,
        original: Original,
        samples: Samples,
        deployment: ShrinkDeployment,
        device_options: DeviceOptions,
        *,
        resumed: Findings | None,
        clock: Budget,
        progress: Progress,
    ) -> None:
        self._original = original
        self._samples = samples
        self._deployment = deployment
        self._clock = clock
        self._progress = progress
        self._device = ExitStack()
        self._on_device: DeviceTimer | None = None
        self._savings = SavingsPredictor(original, deployment.latency_model)
        self.warnings: list[str] = []
        self.findings = resumed or self._size_the_work()
        if not resumed and deployment.latency_model.parameters.source == "measured":
            self._measure_original(device_options)
        deployment.corrections = self.findings.corrections
        deployment.baseline_ms = self.findings.baseline_ms or deployment.baseline_ms

    def close(self) -> None:
        self._device.close()

    def fastest_plans(self, forms: list[Form]) -> list[Plan]:
        """Returns for each form the plan with every cut made."""
        self._announce("predicting what each cut saves")
        groups = self._original.channels.groups
        savings = self._savings.around(self._original.uncut)
        widths = [group.widths[saved.argmax()] for group, saved in zip(groups, savings.of_widths, strict=True)]
        return [Plan(form, tuple(range(len(self._original.blocks))), tuple(widths)) for form in forms]

    def why_out_of_reach(self, plans: list[Plan], limits: Limits) -> str | None:
        """Says what is left of the fastest of these plans, if that is still over the limits."""
        original = self._original
        groups = original.channels.groups
        fastest = min(plans, key=partial(self._deployment.load, limits=limits))
        if self._deployment.load(fastest, limits) <= 1:
            return None
        prediction = self._deployment.predict(fastest, original.graph(fastest))
        shares = Counter({"the call's overhead": prediction.overhead_ms / prediction.latency_ms})
        for kernel in prediction.kernels:
            shares[kernel.op] += kernel.share  # type: ignore[assignment]
        costliest = ", ".join(f"{op} ({share:.0%})" for op, share in shares.most_common(_MOST_PARTS_NAMED))
        found = (
            f"hwprof found {len(groups)} groups of channels and {len(original.blocks)} residual blocks that it can cut"
        )
        return (
            f"No cut meets {' and '.join(limits.given)}. {found}. With every cut made, the model is predicted at "
            f"{milliseconds(prediction.latency_ms)} ms, with {prediction.parameters:,} parameters and "
            f"{prediction.macs:,} MACs. That is {prediction.latency_ms / self._deployment.baseline_ms:.0%} of the "
            f"original's time, and its costliest parts are {costliest}. Raise the limit."
        )

    def task(self, forms: list[Form], limits: Limits, settings: dict[str, Any], seed: int) -> ShrinkTask:
        """Ranks the units, tries the cuts, and measures the first plans. `settings` go into the journal."""
        original = self._original
        findings = self.findings
        samples = with_other_tokens(self._samples[findings.held_out_calls :], original.model)
        self._announce("running the original")
        reference = Reference(original, self._samples[: findings.held_out_calls])
        self.warnings += reference.label_warnings()
        self._announce("ranking the channels")
        rankings = rank_units(original, samples[: findings.ranking_calls].inputs)
        if findings.harms is None:
            seconds = _TRIALS_BUDGET_SHARE * self._clock.seconds
            trials = max(len(rankings) + len(original.blocks), 1)
            calls = self._calls_within(seconds / trials / _TRIAL_COST, findings.call_s, _MOST_TRIAL_CALLS)
            clock = Budget(_TRIALS_OVERRUN * seconds)
            findings.harms = measure_harms(original, rankings, samples[-calls:].inputs, clock, self._announce)

        load_of = partial(self._deployment.load, limits=limits)
        space = ShrinkSpace(
            original, Planner(original, self._savings, rankings, findings.harms, load_of), forms, load_of
        )
        if self._on_device:
            self._correct_predictions(space.starts(), self._on_device)
        return ShrinkTask(
            space=space,
            original=original,
            rankings=rankings,
            samples=samples,
            reference=reference,
            held_out_calls=findings.held_out_calls,
            call_s=findings.call_s,
            timing=self._deployment,
            stored={**settings, FINDINGS: asdict(findings)},
            seed=seed,
        )

    def _announce(self, status: str) -> None:
        self._progress(self._clock.fraction, status)

    def _size_the_work(self) -> Findings:
        original = self._original
        inputs = self._samples[:_TIMED_CALLS].inputs
        run = Runner(original.model, inputs, original.compared)
        results = run(inputs)
        began = time.monotonic()
        run(inputs)
        call_s = (time.monotonic() - began) / _TIMED_CALLS
        seconds = self._clock.seconds
        fitting = _MOST_HELD_OUT_BYTES // max(sum(values[0].nbytes for values in results), 1)
        most_held_out = min(math.ceil(_HELD_OUT_SHARE * len(self._samples)), _MOST_HELD_OUT_CALLS, max(fitting, 2))
        return Findings(
            call_s=call_s,
            held_out_calls=min(max(int(_HELD_OUT_BUDGET_SHARE * seconds / call_s), _FEWEST_CALLS), most_held_out),
            ranking_calls=self._calls_within(_RANKING_BUDGET_SHARE * seconds, call_s, _MOST_RANKING_CALLS),
        )

    def _calls_within(self, seconds: float, call_s: float, most: int) -> int:
        fitting = calls_that_fit(self._original, self._original.layers)
        return int(np.clip(min(seconds / call_s, fitting), _FEWEST_CALLS, most))

    def _measure_original(self, options: DeviceOptions) -> None:
        self._announce("measuring the original")
        deployment = self._deployment
        wait_s = np.clip(_WAITING_BUDGET_SHARE * self._clock.seconds, _SHORTEST_WAIT_S, LONGEST_WAIT_S)
        try:
            on_device = self._device.enter_context(open_timer(deployment.latency_model.parameters, options, wait_s))
        except HwprofError as error:
            self.warnings.append(f"The original was not measured, so its time is predicted: {error}")
            return
        outcome = deployment.measure_original(on_device)
        if isinstance(outcome, str):
            self.close()
            raise HwprofError(f"The original could not be measured, so no limit can be checked: {outcome}")
        self._on_device = on_device
        self.findings = replace(self.findings, baseline_ms=outcome, corrections={"": outcome / deployment.baseline_ms})

    def _correct_predictions(self, plans: list[Plan], on_device: DeviceTimer) -> None:
        """Measures plans near the limit. Their time does not depend on their weights, so they need no repair."""
        self._announce("measuring the first plans")
        original = self._original
        with scratch_folder() as scratch:
            files: dict[Plan, Path] = {}
            for plan in plans:
                model = original.cut(original.model, plan, original.kept_units(plan))
                try:
                    model = quantised(model, self._samples[:1], original, plan.form) if plan.form.int8 else model
                except CandidateError:
                    continue  # The search finds that too, and reports it.
                files[plan] = Path(scratch, f"{len(files)}.onnx")
                save_model(model.to_onnx(), files[plan])
            outcomes = self._deployment.measure_files(on_device, list(files.values()), [plan.form for plan in files])
        for plan, outcome in zip(files, outcomes, strict=True):
            if not isinstance(outcome, str):
                self.findings.corrections[str(plan.form)] = outcome / self._deployment.predicted_ms(plan)
