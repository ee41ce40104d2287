"""Sums up a search: its result, its warnings and its plots."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hwprof.errors import InputError
from hwprof.nas.engine.stages import SearchOutcome
from hwprof.nas.objectives import ENERGIES, LABELS, pareto_front, ranked
from hwprof.nas.results.file import candidates_of, describe, write_result
from hwprof.nas.results.journal import FILE_NAME, Journal, Refusal, Trial, read_journal
from hwprof.nas.results.result import SearchResult
from hwprof.nas.tasks.base import Task
from hwprof.plots import search as search_plots
from hwprof.plots.figures import save


def summarise(
    result: SearchResult, journal: Journal, ending: SearchOutcome, winner: Trial | None, task: Task[Any]
) -> SearchResult:
    candidates, folder = candidates_of(journal), journal.folder
    energy, contest = ENERGIES[result.energy], describe(ending.retrained or candidates, journal)
    best = describe([winner], journal)[0] if winner else None
    failures = [entry for entry in journal.of(Refusal) if entry.failed]
    result = replace(
        result,
        unsupported=len(journal.of(Refusal)) - len(failures),
        failed=len(failures),
        evaluations=len(candidates),
        best=best,
        front=pareto_front(contest),
        finalists=ranked(describe(ending.finalists, journal), energy),
        start=describe([ending.start], journal)[0] if ending.start else None,
        runs=ending.runs,
        run=folder.name,
        folder=str(folder),
    )
    plots = _plot(result, journal, task)
    if best:
        plots += task.plot([trial.architecture for trial in candidates], best.architecture, Path(best.onnx))
    warnings = [f"{len(failures)} failed. The last was {last.architecture}: {last.problem}" for last in failures[-1:]]
    warnings += _small_gains(result)
    result = replace(result, plots={path.stem: str(path) for path in plots}, warnings=result.warnings + warnings)
    write_result(result, folder)
    return result


def _small_gains(result: SearchResult) -> list[str]:
    if result.best is None or result.best.spread is None:
        return []
    behind = [network for network in result.finalists if network.accuracy <= result.best.accuracy]
    rivals = {
        "the start network": result.start,
        "the next finalist": next((n for n in behind if n != result.best), None),
    }
    return [
        f"The best network is {100 * gain:+.1f} points from {name}, while seeds alone spread it by "
        f"±{100 * result.best.spread:.1f}. Only longer trainings can show it to be better."
        for name, rival in rivals.items()
        if rival
        and rival != result.best
        and result.energy == "error"
        and (gain := result.best.accuracy - rival.accuracy) < 2 * result.best.spread
    ]


def _plot(result: SearchResult, journal: Journal, task: Task[Any]) -> list[Path]:
    candidates, energy, settings = candidates_of(journal), ENERGIES[result.energy], journal.settings
    front, course, growth = (journal.folder / f"{name}.png" for name in ("front", "energy", "growth"))
    save(search_plots.front_figure(candidates, result, settings["--max-latency"], task.error_label), front)
    runs = [list(map(energy, trials)) for trials in (candidates, *_other_seeds(journal))]
    save(search_plots.energy_figure({result.strategy: runs}, LABELS[result.energy], runs[0]), course)
    if not any(run.additions for run in result.runs):
        return [front, course]
    search_plots.plot_growth(candidates[0], result, growth)
    return [front, course, growth]


def _other_seeds(journal: Journal) -> list[list[Trial]]:
    """The candidates of the work folder's searches that differ from this one in their seed alone."""
    seeds = {}
    for path in sorted(journal.folder.parent.glob(f"*/{FILE_NAME}")):
        with suppress(InputError):
            other = read_journal(path.parent)
            seed = other.settings.get("--seed")
            if (other.settings, other.updates) == (journal.settings | {"--seed": seed}, journal.updates):
                seeds[seed] = candidates_of(other)
    return [trials for seed, trials in seeds.items() if trials and seed != journal.settings["--seed"]]
