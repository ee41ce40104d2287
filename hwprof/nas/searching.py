"""`search`: joins a predictor, the stereo task and a strategy."""

import itertools
import json
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from random import Random

from hwprof.budget import DEFAULT_BUDGET, Budget, Progress, no_progress, parse_duration
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.nas.evaluation import Evaluator, Trial, pareto_front
from hwprof.nas.results import Network, SearchResult
from hwprof.nas.stereo.genotype import Genotype
from hwprof.nas.stereo.task import StereoTask
from hwprof.nas.strategies import STRATEGIES, Problem
from hwprof.predictors.file import read_predictor
from hwprof.predictors.pricing import Pricer
from hwprof.profile import check_name
from hwprof.report.search_plots import plot_disparity, plot_front
from hwprof.workdir import PathLike, Workdir, replacing

_FINISHING_S = 3.0
_FEW_STEPS = 40


def search(
    space: str = "stereo",
    device: PathLike | None = None,
    *,
    data: PathLike | None = None,
    budget: str | float = DEFAULT_BUDGET,
    max_latency_ms: float | None = None,
    strategy: str = "lahc+sa",
    frame: tuple[int, int] | None = None,
    disparities: int | None = None,
    patch: int | None = None,
    held_out: Sequence[str] = (),
    seed: int = 0,
    run: str | None = None,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> SearchResult:
    """Searches for stereo networks that are accurate, and fast on `device` at the `frame` height and width."""
    seconds, work = parse_duration(budget), Workdir(workdir)
    clock = Budget(seconds - min(_FINISHING_S, seconds / 10))
    if space != "stereo":
        raise InputError(f"Unknown space {space!r}. Choose --space from: stereo.")
    if strategy not in STRATEGIES:
        raise InputError(f"Unknown strategy {strategy!r}. Choose --strategy from: {', '.join(STRATEGIES)}.")
    if max_latency_ms is not None and not max_latency_ms > 0:
        raise InputError("--max-latency must be a positive number of milliseconds.")
    require_extra("nas", "keras", "tensorflow")
    pricer = Pricer(read_predictor(work.choose_predictor(device)))
    folder = _new_folder(work, run)
    progress(0, "reading the images")
    task = StereoTask(None if data is None else Path(data), held_out, frame, disparities, patch, folder, seed)

    def accuracy(genotype: Genotype) -> float:
        progress(clock.fraction, f"training candidate {len(evaluator.trials) + 1}: {genotype}")
        return task.train_and_score(genotype, _training_seconds(seconds))

    rng = Random(seed)
    evaluator = Evaluator(task.space, pricer.latency_ms, accuracy, max_latency_ms or math.inf, clock)
    if (start := evaluator.start(rng)) is not None:
        STRATEGIES[strategy](Problem(task.space, evaluator.energy, evaluator.progress, rng), start)
    fitted, names = pricer.parameters, [pair.name for pair in task.held_out]
    result = SearchResult(fitted.profile.name, fitted.source, task.space.frame, names, evaluator.over_limit)
    if start is None:
        problem = f"No network met --max-latency; the fastest found is predicted at {evaluator.fastest_ms:.1f} ms."
        return replace(result, warnings=[f"{problem} Raise the limit, or lower --frame or --disparities."])
    return _finish(result, evaluator.trials, task, pricer, folder)


def _training_seconds(budget_s: float) -> float:
    """A longer budget buys both more candidates and longer trainings: 15 s each in ten minutes."""
    return min(0.6 * budget_s**0.5, budget_s / 8)


def _new_folder(work: Workdir, run: str | None) -> Path:
    if run is None:
        stamp = time.strftime("%Y%m%d-%H%M%S")
        folders = (work.searches / (f"{stamp}-{count}" if count else stamp) for count in itertools.count())
        return next(folder for folder in folders if not folder.exists())
    folder = work.searches / check_name(run, "--run")
    if folder.exists():
        raise InputError(f"{folder} already holds a search. Choose another --run name.")
    return folder


def _finish(
    result: SearchResult, trials: Sequence[Trial[Genotype]], task: StereoTask, pricer: Pricer, folder: Path
) -> SearchResult:
    def describe(trial: Trial[Genotype]) -> Network:
        graph, path = task.space.to_graph(trial.candidate), task.files[trial.candidate]
        return Network(str(trial.candidate), trial.accuracy, trial.latency_ms, graph.macs, graph.parameters, str(path))

    front = pareto_front(trials)
    best = min(front, key=lambda trial: trial.energy)
    warnings = pricer.price(task.space.to_graph(best.candidate)).warnings
    if (steps := task.steps[best.candidate]) < _FEW_STEPS:
        warnings.append(f"The best network trained for only {steps} steps. Give a longer --budget.")
    plot, picture = folder / "front.png", folder / "disparity.png"
    result = replace(
        result,
        evaluations=len(trials),
        best=describe(best),
        front=list(map(describe, front)),
        folder=str(folder),
        plot=str(plot),
        picture=str(picture),
        warnings=warnings,
    )
    with replacing(folder / "result.json") as draft:
        everything = {"version": 1, **asdict(result), "candidates": [asdict(describe(trial)) for trial in trials]}
        draft.write_text(json.dumps(everything, indent=1), encoding="utf-8")
    plot_front(trials, front, best, f"{result.device}, {result.frame[0]}×{result.frame[1]}", result.source, plot)
    plot_disparity(*task.example(best.candidate), picture)
    return result
