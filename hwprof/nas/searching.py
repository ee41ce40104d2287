"""`search`: joins a predictor, the stereo task and a strategy."""

import hashlib
import itertools
import math
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hwprof.budget import Budget, Progress, no_progress, seconds_allowed
from hwprof.errors import InputError
from hwprof.nas import finalists as final_round
from hwprof.nas.backend import choose_backend, training_hardware
from hwprof.nas.course import Course
from hwprof.nas.journal import Refusal, Trial, open_journal
from hwprof.nas.limits import costs_for
from hwprof.nas.objectives import ENERGIES, ERROR, LATENCY, ranked
from hwprof.nas.results import SearchResult
from hwprof.nas.stereo.dataset import load_dataset
from hwprof.nas.stereo.refinement.steps import DEFAULT, Refinement
from hwprof.nas.strategies import DEFAULT_STRATEGY, STRATEGIES
from hwprof.nas.trainings import Trainings
from hwprof.predictors.file import read_predictor
from hwprof.predictors.gate import Gate
from hwprof.predictors.pricing import Pricer
from hwprof.profile import check_name
from hwprof.profiler.kinds import DeviceOptions
from hwprof.profiler.screening import open_screen
from hwprof.workdir import PathLike, Workdir

_FEW_UPDATES = 40
_SUMMING_UP_S = 5.0


def search(
    space: str = "stereo",
    device: PathLike | None = None,
    *,
    data: PathLike | None = None,
    budget: str | float | None = None,
    steps: int | None = None,
    max_latency_ms: float | None = None,
    safe: bool = False,
    strategy: str = DEFAULT_STRATEGY,
    energy: str | None = None,
    freeze: bool = False,
    updates: int | None = None,
    refine: str = DEFAULT,
    frame: tuple[int, int] | None = None,
    disparities: int | None = None,
    patch: int | None = None,
    frames: Sequence[str] = (),
    held_out: Sequence[str] = (),
    disparity_scale: float | None = None,
    seed: int = 0,
    run: str | None = None,
    force: bool = False,
    host: str | None = None,
    env: str | None = None,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> SearchResult:
    """Searches for stereo networks that are accurate, and fast on `device` at the `frame` height and width.

    It trains `steps` candidates, or for `budget`, which is five minutes if neither is given. A `run` that has a journal
    goes on from there. `host` and `env` say where the device is, or the NCS2's compiler.
    An imported predictor that does not cover the space is refused, unless `force`.
    """
    clock, work = Budget(seconds_allowed(budget, steps)), Workdir(workdir)
    if space != "stereo":
        raise InputError(f"Unknown space {space!r}. Choose --space from: stereo.")
    gate, refinement = Gate(max_latency_ms, safe, allow_unknown=force), Refinement.parse(refine)
    course = Course(
        strategy.lower(), (energy or (ERROR if gate.has_limit else LATENCY)).lower(), clock.seconds, steps, seed
    )
    if freeze and not STRATEGIES[course.strategy].transfers:
        raise InputError(f"--freeze needs inherited weights. Choose a --strategy with +tl, like {DEFAULT_STRATEGY}.")
    if updates is not None and updates < 1:
        raise InputError("--updates is the length of each candidate's training, and must be at least 1.")
    folder = _folder(work, run)
    choose_backend()
    from hwprof.nas.stereo.task import StereoTask
    from hwprof.nas.summary import summarise

    predictor = work.choose_predictor(device)
    pricer = Pricer(read_predictor(predictor))
    profile, source = pricer.parameters.profile, pricer.parameters.source
    progress(0, "reading the images")
    dataset = load_dataset(data, frames, held_out, disparity_scale, disparities)
    task = StereoTask(dataset, frame, patch, refinement, freeze, seed)
    costs = costs_for(task.space, pricer, gate)
    starts = course.starts(task, costs)
    names = [pair.name for pair in dataset.held_out]
    result = SearchResult(
        profile.name, source, task.space.frame, names, course.energy, str(refinement), costs.over_limit
    )
    if not starts.candidates:
        problem = f"No network met --max-latency; the fastest found is predicted at {starts.fastest_ms:.1f} ms."
        return replace(result, warnings=[f"{problem} Raise the limit, or lower --frame or --disparities."])
    length = updates or course.updates(task, starts.candidates[0])
    if (first_s := task.nominal_seconds(starts.candidates[0], length, False)) > clock.seconds:
        raise InputError(
            f"One candidate takes about {first_s:.0f} s. Raise --budget{', or lower --updates' * bool(updates)}."
        )
    settings = {
        "--space": space, "--strategy": course.strategy, "--energy": course.energy, "--seed": seed,
        "--max-latency": max_latency_ms, "--safe": safe, "--force": force, "--updates": updates, **task.settings,
        "the predictor": f"{profile.name} {hashlib.sha256(predictor.read_bytes()).hexdigest()[:8]}", "source": source,
    }  # fmt: skip

    with open_journal(folder, settings, length) as journal:

        def announce(status: str) -> None:
            by_time = (trainings.spent_s + trainings.unrecorded_s) / clock.seconds
            progress(min(max(by_time, 0.7 * len(trainings.trials) / (steps or math.inf)), 1), status)

        try:
            with open_screen(profile, host, env, clock) as problem_of:
                _, warnings = training_hardware()
                trainings = Trainings(task, journal, clock, problem_of, announce)
                finalists = course.run(trainings, costs, starts)
        except KeyboardInterrupt as stop:
            stop.add_note(f"The same command with --run {shlex.quote(folder.name)} goes on from the journal.")
            raise
        result = replace(result, over_limit=costs.over_limit, resumed=trainings.resumed)
        if not trainings.trials:
            refusals = journal.of(Refusal)
            problem = f"The device's compiler refused every network tried. The last: {refusals[-1].problem}"
            return replace(result, unsupported=len(refusals), warnings=[f"{problem} Lower --frame or --disparities."])
        leaders = ranked(finalists or trainings.trials, ENERGIES[course.energy])[: final_round.MOST_FINALISTS]
        if source == "measured":
            announce("measuring the finalists")
            left_s = 1.05 * clock.seconds - trainings.spent_s - trainings.unrecorded_s - _SUMMING_UP_S
            if reason := final_round.measure(leaders, journal, profile, DeviceOptions(host=host, env=env), left_s):
                warnings.append(f"The best network was not measured: {reason}")
        best = leaders[0]
        warnings += dataset.warnings + task.transfer_warnings(profile.kind)
        warnings += pricer.price(
            task.space.to_graph(task.space.parse(best.architecture)), str(folder / best.onnx)
        ).warnings
        warnings += _doubts(
            best, len(finalists) >= min(len(trainings.trials), 2), journal.measured_ms.get(best.onnx), max_latency_ms
        )
        return summarise(replace(result, warnings=warnings), journal, finalists, task)


def _doubts(best: Trial, contested: bool, measured_ms: float | None, limit_ms: float | None) -> list[str]:
    doubts = []
    if not contested:
        doubts.append("There was no time to retrain the finalists on equal terms. Give a longer --budget.")
    elif best.updates < _FEW_UPDATES:
        doubts.append(f"The finalists trained for only {best.updates} updates. Give a longer --budget.")
    if measured_ms and limit_ms and measured_ms > limit_ms:
        doubts.append(
            f"The best network was measured at {measured_ms:.4g} ms, over the limit that its prediction meets. "
            "Confirm that with `hwprof measure`; then take a faster finalist, or search with --safe."
        )
    return doubts


def _folder(work: Workdir, run: str | None) -> Path:
    if run is not None:
        return work.searches / check_name(run, "--run")
    stamp = time.strftime("%Y%m%d-%H%M%S")
    folders = (work.searches / (f"{stamp}-{count}" if count else stamp) for count in itertools.count())
    return next(folder for folder in folders if not folder.exists())
