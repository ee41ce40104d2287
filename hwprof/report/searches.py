"""The report's section on one search, finished or not."""

from dataclasses import dataclass
from pathlib import Path

from hwprof.errors import InputError
from hwprof.nas.objectives import ENERGIES, LABELS, pareto_front, ranked
from hwprof.nas.results.file import candidates_of, describe, read_result
from hwprof.nas.results.journal import Journal, Refusal, Trial, read_journal
from hwprof.nas.results.result import SearchResult
from hwprof.plots.figures import Picture, embedded
from hwprof.plots.search import energy_figure, front_figure

_LIMITS = ("--max-latency", "--max-params", "--max-macs")


@dataclass(frozen=True)
class SearchSection:
    name: str
    result: SearchResult
    finished: bool
    candidates: list[Trial]
    limits: dict[str, float]

    @property
    def aim(self) -> str:
        return LABELS[self.result.energy]

    def pictures(self) -> tuple[Picture, Picture]:
        energies = list(map(ENERGIES[self.result.energy], self.candidates))
        return (
            embedded(front_figure(self.candidates, self.result, self.limits.get("--max-latency"), "error (%)")),
            embedded(energy_figure({self.result.strategy: [energies]}, self.aim, energies)),
        )


def search_section(folder: Path) -> SearchSection:
    """A search that was stopped, or is still running, shows its best so far."""
    journal = read_journal(folder)
    candidates, stored = candidates_of(journal), read_result(folder)
    finished = stored is not None and stored.evaluations == len(candidates)
    try:
        result = stored if stored and finished else _so_far(journal, candidates)
        limits = {name: float(journal.settings[name]) for name in _LIMITS if journal.settings.get(name)}
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"The settings in the journal of {folder} are damaged. Restore its first line.") from error
    return SearchSection(folder.name, result, finished, candidates, limits)


def _so_far(journal: Journal, candidates: list[Trial]) -> SearchResult:
    settings, networks = journal.settings, describe(candidates, journal)
    failures = [f"The last candidate to fail: {entry.problem}" for entry in journal.of(Refusal)]
    return SearchResult(
        settings["--space"],
        settings["--strategy"],
        str(settings["the predictor"]).rpartition(" ")[0],
        settings["source"],
        settings["--energy"],
        evaluations=len(networks),
        best=next(iter(ranked(networks, ENERGIES[settings["--energy"]])), None),
        front=pareto_front(networks),
        warnings=["This search has not finished.", *failures[-1:]],
    )
