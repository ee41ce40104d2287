"""`search`: joins a predictor, a task and a strategy."""

import hashlib
import logging
import math
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from hwprof.budget import Budget, Progress, no_progress, seconds_allowed
from hwprof.cores import usable_cores
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import HwprofError, InputError
from hwprof.extras import require_extra
from hwprof.nas.engine import finalists as final_round
from hwprof.nas.engine.runners import JobRunner
from hwprof.nas.engine.stages import SearchOutcome, SearchStages
from hwprof.nas.engine.training_queue import TrainingQueue
from hwprof.nas.engine.winner import contenders
from hwprof.nas.keras.backend import training_hardware
from hwprof.nas.limits import Limits, costs_for, parse_count
from hwprof.nas.objectives import ENERGIES, ERROR, LATENCY, Energy, ranked
from hwprof.nas.results import warnings as doubts
from hwprof.nas.results.journal import PREDICTOR_NAME, Refusal, Trial, open_journal
from hwprof.nas.results.result import SearchResult
from hwprof.nas.strategies import SCENARIOS, STRATEGIES
from hwprof.nas.tasks.base import Task
from hwprof.nas.tasks.custom.space import SearchSpace
from hwprof.nas.tasks.registry import TaskOptions, choose_task
from hwprof.predictors.file import read_predictor
from hwprof.predictors.gate import Gate
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.staleness import staleness_warnings
from hwprof.profile import check_name
from hwprof.profiler.devices.registry import DeviceOptions
from hwprof.profiler.devices.screening import open_screen
from hwprof.writing import replacing, unwritable

_SUMMING_UP_S = 5.0
_MOST_WORKERS = 1024


def search(
    space: str | SearchSpace = "stereo",
    device: PathLike | None = None,
    *,
    data: PathLike | None = None,
    budget: str | float | None = None,
    steps: int | None = None,
    max_latency_ms: float | None = None,
    max_params: str | float | None = None,
    max_macs: str | float | None = None,
    safe: bool = False,
    strategy: str | None = None,
    energy: str | None = None,
    freeze: bool = False,
    from_scratch: bool = False,
    updates: int | None = None,
    refine: str | None = None,
    frame: tuple[int, int] | None = None,
    form: str | None = None,
    disparities: int | None = None,
    patch: int | None = None,
    frames: Sequence[str] = (),
    held_out: Sequence[str] = (),
    disparity_scale: float | None = None,
    seed: int = 0,
    run: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    host: str | None = None,
    env: str | None = None,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> SearchResult:
    """Searches for networks that are accurate, and fast on `device`.

    `space` is a name, a `SearchSpace`, or `file.py:name` for one in a file. It trains `steps` candidates, or for
    `budget`, which is five minutes if neither is given. A `run` that has a journal goes on from there.
    `host` and `env` say where the device is, or the NCS2's compiler.
    An imported predictor that does not cover the space is refused, unless `force`.
    """
    clock, work = Budget(seconds_allowed(budget, steps)), Workdir(workdir)
    gate = Gate(max_latency_ms, safe, allow_unknown=force)
    limits = Limits(gate, parse_count(max_params, "--max-params"), parse_count(max_macs, "--max-macs"))
    options = TaskOptions(
        data=data, frame=frame, form=form, updates=updates, freeze=freeze, from_scratch=from_scratch, refine=refine,
        disparities=disparities, patch=patch, frames=frames, held_out=held_out, disparity_scale=disparity_scale,
    )  # fmt: skip
    kind = choose_task(space, options, seed)
    strategy = (strategy or kind.strategy).lower()
    aims_at_accuracy = limits.given or kind.name != "stereo" or strategy not in SCENARIOS
    course = SearchStages(
        strategy, (energy or (ERROR if aims_at_accuracy else LATENCY)).lower(), clock.seconds, steps, seed
    )
    transfers = STRATEGIES[strategy].transfers and not from_scratch
    if freeze and not transfers:
        raise InputError("--freeze needs inherited weights. Choose a --strategy with +tl, like lahc+sa+tl.")
    workers, run = _count_workers(workers, scheduler), None if run is None else check_name(run, "--run")
    predictor = work.choose_predictor(device)
    latency_model, predictor_bytes = LatencyModel(read_predictor(predictor)), predictor.read_bytes()
    profile, source = latency_model.parameters.profile, latency_model.parameters.source
    stale = staleness_warnings(latency_model.parameters, predictor, work)
    progress(0, "reading the data")
    task = kind.load()
    costs = costs_for(task, latency_model, limits)
    starts = course.starts(task, costs, clock)
    result = SearchResult(kind.name, strategy, profile.name, source, course.energy, **task.about)
    if not starts.candidates:
        return replace(
            result, over_limit=costs.over_limit, warnings=[doubts.nothing_fits(limits, starts.least, kind.name)]
        )
    start, needed = starts.candidates[0], course.needed(task, costs)
    settings = {
        "--space": kind.name, "--strategy": strategy, "--energy": course.energy, "--seed": seed,
        "--max-latency": max_latency_ms, "--max-params": limits.parameters, "--max-macs": limits.macs, "--safe": safe,
        "--force": force, "--updates": updates, "--from-scratch": from_scratch or None, **task.settings,
        "the predictor": f"{profile.name} {hashlib.sha256(predictor_bytes).hexdigest()[:8]}", "source": source,
    }  # fmt: skip
    # Workers that share this machine's cores train no more in all than one does.
    speed_up = (workers or 1) if scheduler else 1
    length = updates or course.updates(task, start, needed, speed_up)
    first_length = length * (task.first_length if transfers else 1)
    if task.trains and (first_s := task.nominal_seconds(start, first_length, False)) > clock.seconds:
        raise InputError(
            f"One candidate takes about {first_s:.0f} s. Raise --budget{', or lower --updates' * bool(updates)}."
        )

    folder = work.searches / run if run else _new_folder(work)
    with open_journal(folder, settings, length) as journal:
        with replacing(folder / PREDICTOR_NAME) as draft:  # A later `fit` must not leave the run without it.
            draft.write_bytes(predictor_bytes)
        early = doubts.too_short(course.expected(task, start, journal.updates, speed_up), needed, kind.name)
        for warning in stale + early + doubts.crowded(workers, scheduler, task.trains):
            logging.getLogger("hwprof").warning("Warning: %s", warning)

        def announce(status: str) -> None:
            by_steps = (0.7 if task.trains else 1) * len(journal.entries) / (steps or math.inf)
            progress(min(max((earlier_s + clock.spent) / clock.seconds, by_steps), 1), status)

        earlier_s, warnings = sum(getattr(entry, "seconds", 0) for entry in journal.entries), [*stale]
        try:
            with (
                open_screen(profile, host, env, clock) as problem_of,
                _open_runner(task, workers, scheduler, Budget(clock.left - earlier_s), announce) as runner,
            ):
                warnings += training_hardware()[1] if task.trains and runner is None else []
                trainings = TrainingQueue(task, journal, clock, transfers, runner, problem_of, announce)
                ending = course.run(trainings, costs, starts)
        except KeyboardInterrupt as stop:
            stop.add_note(f"The same command with --run {shlex.quote(folder.name)} goes on from the journal.")
            raise
        result = replace(result, over_limit=costs.over_limit, resumed=trainings.resumed)
        if not trainings.trials:
            return _without_trials(result, [*journal.of(Refusal), *trainings.without_verdict])
        energy_of = ENERGIES[course.energy]
        if source == "measured":
            announce("measuring the finalists")
            place = DeviceOptions(host=host, env=env)
            warnings += _measure_winner(trainings, ending, energy_of, latency_model, place, clock)
        best = next(iter(contenders(ending.retrained, journal, energy_of)), None)
        warnings += _last_doubts(course, trainings, ending, best, latency_model, needed)
        warnings += [f"{last.architecture} was left out. {last.problem}" for last in trainings.without_verdict[-1:]]
        from hwprof.nas.results.summary import summarise

        return summarise(replace(result, warnings=warnings), journal, ending, best, task)


def _measure_winner(
    trainings: TrainingQueue[Any],
    ending: SearchOutcome,
    energy: Energy,
    latency_model: LatencyModel,
    place: DeviceOptions,
    clock: Budget,
) -> list[str]:
    """Measures the leaders, and goes on while that leaves a winner that was not measured. Returns warnings."""
    journal = trainings.journal
    while leaders := contenders(ending.retrained, journal, energy)[: trainings.task.most_finalists]:
        if leaders[0].onnx in journal.measured_ms:
            break
        left_s = 1.05 * clock.seconds - trainings.spent_s - trainings.unrecorded_s - _SUMMING_UP_S
        if reason := final_round.measure(leaders, journal, latency_model.parameters, place, left_s):
            return [f"The best network was not measured: {reason}"]
    return []


def _without_trials(result: SearchResult, refusals: Sequence[Refusal]) -> SearchResult:
    if failures := [entry for entry in refusals if entry.failed]:
        raise HwprofError(doubts.all_failed(failures[-1]))
    return replace(result, unsupported=len(refusals), warnings=[doubts.nothing_trained(refusals, result.space)])


def _last_doubts(
    course: SearchStages,
    trainings: TrainingQueue[Any],
    ending: SearchOutcome,
    best: Trial | None,
    latency_model: LatencyModel,
    needed: int,
) -> list[str]:
    task, journal, count = trainings.task, trainings.journal, len(trainings.trials)
    if best is None:
        return [
            doubts.all_over_limit(
                min(journal.measured_ms.values()), latency_model.parameters.profile.name, task.sampling
            )
        ]
    graph = task.space.to_graph(task.space.parse(best.architecture))
    warnings = task.warnings(latency_model.parameters.profile.kind)
    warnings += latency_model.predict(graph, str(journal.folder / best.onnx)).warnings
    if count == course.steps or trainings.spent_s > course.seconds / 2:
        warnings += doubts.too_short(count, needed, journal.settings["--space"], ended=True)
    if task.trains:
        lacks_seeds = task.seeds > 1 and not any(trial.repeat for trial in journal.of(Trial))
        warnings += doubts.about_final(best, ending, count, lacks_seeds)
    leader = ranked(ending.retrained or trainings.trials, ENERGIES[course.energy])[0]
    return warnings + ([] if leader == best else [doubts.passed_over(leader, best)])


def _count_workers(workers: int | None, scheduler: str | None) -> int | None:
    """None for no workers of our own, and for all that a scheduler has."""
    if workers is not None and not 0 <= workers <= _MOST_WORKERS:
        raise InputError(f"--workers must be from 1 to {_MOST_WORKERS}, or 0 for one on each core.")
    if workers == 0:
        workers = None if scheduler else usable_cores()
    if scheduler or (workers or 1) > 1:
        require_extra("cluster", "distributed")
        return workers
    return None


def _open_runner(
    task: Task[Any], workers: int | None, scheduler: str | None, clock: Budget, announce: Callable[[str], None]
) -> AbstractContextManager[JobRunner | None]:
    if not (workers or scheduler):
        return nullcontext()
    from hwprof.nas.engine.cluster import open_cluster

    return open_cluster(task, workers, scheduler, clock, announce)


def _new_folder(work: Workdir) -> Path:
    """Making it claims the name, among searches that start in the same second."""
    stamp, count = time.strftime("%Y%m%d-%H%M%S"), 0
    while True:
        folder = work.searches / (f"{stamp}-{count}" if count else stamp)
        try:
            folder.mkdir(parents=True)
            return folder
        except OSError as error:
            if not folder.is_dir():
                raise unwritable(work.searches, error) from error
        count += 1
