"""`search`: joins a predictor, the stereo task and a strategy."""

import itertools
import json
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from random import Random

from hwprof.budget import DEFAULT_BUDGET, Budget, Progress, no_progress, parse_duration
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.graph.graph import Graph
from hwprof.nas.evaluation import Evaluator, Trial, pareto_front
from hwprof.nas.results import Network, SearchResult
from hwprof.nas.stereo.genotype import Genotype
from hwprof.nas.stereo.task import StereoTask
from hwprof.nas.strategies import STRATEGIES, Problem
from hwprof.predictors.file import read_predictor
from hwprof.predictors.gate import Gate
from hwprof.predictors.pricing import Pricer
from hwprof.profile import IMPORTED, check_name
from hwprof.profiler.screening import open_screen
from hwprof.report.search_plots import plot_disparity, plot_front
from hwprof.workdir import PathLike, Workdir, replacing

_FINISHING_S = 3.0
_FEW_STEPS = 40
_COVERAGE_SAMPLES = 10
_PLAINEST = Genotype.parse("valid9x32")


def search(
    space: str = "stereo",
    device: PathLike | None = None,
    *,
    data: PathLike | None = None,
    budget: str | float = DEFAULT_BUDGET,
    max_latency_ms: float | None = None,
    safe: bool = False,
    strategy: str = "lahc+sa",
    frame: tuple[int, int] | None = None,
    disparities: int | None = None,
    patch: int | None = None,
    held_out: Sequence[str] = (),
    seed: int = 0,
    run: str | None = None,
    force: bool = False,
    host: str | None = None,
    env: str | None = None,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> SearchResult:
    """Searches for stereo networks that are accurate, and fast on `device` at the `frame` height and width.

    For the NCS2, each candidate is compiled before it is trained. `host` and `env` say where the compiler is.
    An imported predictor that does not cover the space is refused, unless `force`.
    """
    seconds, work = parse_duration(budget), Workdir(workdir)
    clock = Budget(seconds - min(_FINISHING_S, seconds / 10))
    if space != "stereo":
        raise InputError(f"Unknown space {space!r}. Choose --space from: stereo.")
    if strategy not in STRATEGIES:
        raise InputError(f"Unknown strategy {strategy!r}. Choose --strategy from: {', '.join(STRATEGIES)}.")
    gate = Gate(max_latency_ms, safe, allow_unknown=force)
    require_extra("nas", "keras", "tensorflow")
    pricer = Pricer(read_predictor(work.choose_predictor(device)))
    folder = _new_folder(work, run)
    progress(0, "reading the images")
    task = StereoTask(None if data is None else Path(data), held_out, frame, disparities, patch, folder, seed)

    training_s, rng = _training_seconds(seconds), Random(seed)

    def accuracy(genotype: Genotype) -> float:
        progress(clock.fraction, f"training candidate {len(evaluator.trials) + 1}: {genotype}")
        return task.train_and_score(genotype, training_s)

    def cost_s(genotype: Genotype) -> float:
        return training_s + task.scoring_seconds(genotype)

    plainest = task.space.to_graph(_PLAINEST)
    if pricer.parameters.profile.kind == IMPORTED and not force:
        samples = (task.space.to_graph(task.space.sample(Random(draw))) for draw in range(_COVERAGE_SAMPLES))
        _require_coverage(pricer, [plainest, *samples])
    meets_limit = _limit(pricer, gate, plainest)
    fitted, names = pricer.parameters, [pair.name for pair in task.held_out]
    result = SearchResult(fitted.profile.name, fitted.source, task.space.frame, names, 0)
    with open_screen(fitted.profile, host, env, clock) as screen:
        evaluator = Evaluator(task.space, pricer.latency_ms, accuracy, meets_limit, clock, cost_s, screen.passes)
        start = evaluator.start(rng)
        if start is not None and cost_s(start) > seconds:
            cure = "Raise --budget, or hold out fewer frames."
            raise InputError(f"One candidate takes about {cost_s(start):.0f} s. {cure}")
        try:
            if start is not None:
                STRATEGIES[strategy](Problem(task.space, evaluator.energy, evaluator.progress, rng), start)
        finally:
            result = replace(result, over_limit=evaluator.over_limit, unsupported=evaluator.unsupported)
            if evaluator.trials:  # Also after Ctrl-C, so that the trainings so far are not lost.
                result = _finish(result, evaluator.trials, task, pricer, folder)
    if result.best:
        return result
    if screen.last_problem:
        problem = f"The device's compiler refused every network tried. The last: {screen.last_problem}"
        return replace(result, warnings=[f"{problem} Lower --frame or --disparities."])
    problem = f"No network met --max-latency; the fastest found is predicted at {evaluator.fastest_ms:.1f} ms."
    return replace(result, warnings=[f"{problem} Raise the limit, or lower --frame or --disparities."])


def _require_coverage(pricer: Pricer, graphs: Sequence[Graph]) -> None:
    """A search would drift to whatever the predictor wrongly finds cheap."""
    if strange := next((graph for graph in graphs if not pricer.covers(graph)), None):
        unknown = pricer.price(strange).unknown_operators
        raise InputError(
            f"Predictor {pricer.parameters.profile.name!r} does not cover this space: it has no rows for "
            f"{', '.join(unknown) or 'networks of these shapes'}. Collect on the device, or import measurements of "
            "such networks, or pass --force to search on guessed latencies."
        )


def _limit(pricer: Pricer, gate: Gate, plainest: Graph) -> Callable[[Graph], bool]:
    if gate.has_limit and not gate.allow_unknown and (unknown := pricer.price(plainest).unknown_operators):
        device = shlex.quote(pricer.parameters.profile.name)
        raise InputError(
            f"--max-latency cannot be kept, since the table has no rows for {', '.join(unknown)}. "
            f"Run `hwprof collect --device {device} --space stereo`, then `hwprof fit --device {device}`."
        )
    return lambda graph: not (gate.has_limit and gate.problems(pricer.price(graph)))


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
    warnings = pricer.price(task.space.to_graph(best.candidate), str(task.files[best.candidate])).warnings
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
