"""Sums up a search: it fills in the result from the journal, draws the plots, and stores both."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hwprof.errors import InputError
from hwprof.nas.engine.stages import SearchOutcome
from hwprof.nas.objectives import ENERGIES, energy_label, pareto_front, ranked
from hwprof.nas.results import warnings as search_warnings
from hwprof.nas.results.file import as_networks, candidates_of, write_result
from hwprof.nas.results.journal import FILE_NAME, Journal, Refusal, Trial, read_journal
from hwprof.nas.results.plot_data import front_plot, growth_plot, plotted_energies
from hwprof.nas.results.result import SearchResult
from hwprof.nas.tasks.base import Task
from hwprof.nas.tasks.registry import task_of_result
from hwprof.plots.figures import save
from hwprof.plots.search import energy_figure, front_figure, growth_figure


def summarise(
    result: SearchResult, journal: Journal, outcome: SearchOutcome, winner: Trial | None, task: Task[Any]
) -> SearchResult:
    """Returns `result` with its counts, networks and plots, and writes it in the search's folder."""
    candidates = candidates_of(journal)
    refusals = journal.of(Refusal)
    failures = [refusal for refusal in refusals if refusal.failed]
    best = as_networks([winner], journal)[0] if winner else None
    result = replace(
        result,
        unsupported=len(refusals) - len(failures),
        failed=len(failures),
        evaluations=len(candidates),
        best=best,
        front=pareto_front(as_networks([*outcome.retrained, *outcome.left_behind] or candidates, journal)),
        finalists=ranked(as_networks(outcome.finalists, journal), ENERGIES[result.energy]),
        start=as_networks([outcome.start], journal)[0] if outcome.start else None,
        runs=outcome.runs,
        run=journal.folder.name,
        folder=str(journal.folder),
    )
    plots = _plot(result, journal, task)
    if best:
        result = replace(result, **task.about_winner(task.space.parse(best.architecture)))
        plots += task.plot([trial.architecture for trial in candidates], best.architecture, Path(best.onnx))
    result = replace(
        result,
        plots={path.stem: str(path) for path in plots},
        warnings=[*result.warnings, *search_warnings.some_failed(failures), *search_warnings.small_gains(result)],
    )
    write_result(result, journal.folder)
    return result


def _plot(result: SearchResult, journal: Journal, task: Task[Any]) -> list[Path]:
    """Draws the plots that do not depend on the task, and returns their paths."""
    candidates = candidates_of(journal)
    front_path = journal.folder / "front.png"
    limit_ms = journal.settings["--max-latency"]
    front = front_plot(candidates, result, limit_ms, task.error_label)
    save(front_figure(front), front_path)

    energy_path = journal.folder / "energy.png"
    energies_by_seed = [plotted_energies(trials, result, limit_ms) for trials in (candidates, *_other_seeds(journal))]
    label = energy_label(result.energy, task_of_result(result.space).score_name)
    figure = energy_figure({result.strategy: energies_by_seed}, label, dots=energies_by_seed[0])
    save(figure, energy_path)

    if not any(run.additions for run in result.runs):
        return [front_path, energy_path]
    growth_path = journal.folder / "growth.png"
    save(growth_figure(growth_plot(candidates[0], result)), growth_path)
    return [front_path, energy_path, growth_path]


def _other_seeds(journal: Journal) -> list[list[Trial]]:
    """Returns the candidates of each of the work folder's searches that differ from this one in their seed alone."""
    by_seed = {}
    for path in sorted(journal.folder.parent.glob(f"*/{FILE_NAME}")):
        with suppress(InputError):
            other = read_journal(path.parent)
            seed = other.settings.get("--seed")
            if other.settings == journal.settings | {"--seed": seed} and other.updates == journal.updates:
                by_seed[seed] = candidates_of(other)
    return [trials for seed, trials in by_seed.items() if trials and seed != journal.settings["--seed"]]
