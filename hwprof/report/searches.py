"""The report's section on one search, finished or not."""

import math
from dataclasses import dataclass
from pathlib import Path

from hwprof.documents import DAMAGE
from hwprof.errors import InputError
from hwprof.nas.objectives import ENERGIES, energy_label, pareto_front, ranked
from hwprof.nas.results.file import as_networks, candidates_of, read_result
from hwprof.nas.results.journal import Journal, Refusal, Trial, read_journal
from hwprof.nas.results.plot_data import front_plot, plotted_energies
from hwprof.nas.results.result import SearchResult
from hwprof.nas.tasks.registry import task_of_result
from hwprof.plots.figures import Picture, embedded
from hwprof.plots.search import energy_figure, front_figure

_LIMITS = ("--max-latency", "--max-params", "--max-macs")


@dataclass(frozen=True)
class SearchSection:
    """What the report shows of one search.

    Attributes:
        name: The search's name, as --run takes it.
        result: Its stored result if it has `finished`, and otherwise its best so far.
        finished: Whether its stored result covers every candidate in its journal.
        candidates: The journal's candidates.
        limits: The limits that were set, by the name of their option.
    """

    name: str
    result: SearchResult
    finished: bool
    candidates: list[Trial]
    limits: dict[str, float]

    @property
    def space_title(self) -> str:
        return task_of_result(self.result.space).space_title(self.result.space)

    @property
    def score_name(self) -> str:
        return task_of_result(self.result.space).score_name

    @property
    def energy_label(self) -> str:
        return energy_label(self.result.energy, self.score_name)

    def front_picture(self) -> Picture:
        """Returns the plot of error against latency."""
        plot = front_plot(self.candidates, self.result, self.limits.get("--max-latency"), error_label="error (%)")
        return embedded(front_figure(plot))

    def energy_picture(self) -> Picture:
        """Returns the plot of the lowest energy so far."""
        energies = plotted_energies(self.candidates, self.result, self.limits.get("--max-latency"))
        return embedded(energy_figure({self.result.strategy: [energies]}, self.energy_label, dots=energies))


def search_section(folder: Path) -> SearchSection:
    """Reads the search in `folder`. One that was stopped, or is still running, shows its best so far."""
    journal = read_journal(folder)
    candidates = candidates_of(journal)
    stored = read_result(folder)
    finished = stored is not None and stored.evaluations == len(candidates)
    try:
        result = stored if stored and finished else _result_so_far(journal, candidates)
        limits = {name: float(journal.settings[name]) for name in _LIMITS if journal.settings.get(name)}
    except DAMAGE as error:
        raise InputError(f"The settings in the journal of {folder} are damaged. Restore its first line.") from error
    return SearchSection(name=folder.name, result=result, finished=finished, candidates=candidates, limits=limits)


def _result_so_far(journal: Journal, candidates: list[Trial]) -> SearchResult:
    settings = journal.settings
    networks = as_networks(candidates, journal)
    limit_ms = settings.get("--max-latency") or math.inf
    allowed = [trial for trial in candidates if trial.latency_ms <= limit_ms and journal.meets_count_limits(trial)]
    warnings = ["This search has not finished."]
    if refusals := journal.of(Refusal):
        warnings.append(f"The last candidate that failed or was refused: {refusals[-1].problem}")
    profile_name, _, _checksum = str(settings["the predictor"]).rpartition(" ")
    return SearchResult(
        space=settings["--space"],
        strategy=settings["--strategy"],
        device=profile_name,
        source=settings["source"],
        energy=settings["--energy"],
        evaluations=len(networks),
        best=next(iter(ranked(as_networks(allowed, journal), ENERGIES[settings["--energy"]])), None),
        front=pareto_front(networks),
        warnings=warnings,
    )
