"""Sums up a search: its result, `result.json` and the plots."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from hwprof.errors import InputError
from hwprof.nas.journal import FILE_NAME, Journal, Refusal, Trial, read_journal
from hwprof.nas.objectives import ENERGIES, LABELS, pareto_front, ranked
from hwprof.nas.results import Network, SearchResult
from hwprof.nas.stereo.task import StereoTask
from hwprof.report import search_plots
from hwprof.report.architecture_plot import plot_architecture
from hwprof.report.disparity_plots import plot_disparity
from hwprof.workdir import replacing

FORMAT_VERSION = 1


def candidates_of(journal: Journal) -> list[Trial]:
    return [trial for trial in journal.of(Trial) if not trial.final]


def summarise(result: SearchResult, journal: Journal, finalists: Sequence[Trial], task: StereoTask) -> SearchResult:
    candidates, measured_ms, folder = candidates_of(journal), journal.measured_ms, journal.folder

    def describe(trial: Trial) -> Network:
        costs, path = (trial.latency_ms, trial.macs, trial.parameters), str(folder / trial.onnx)
        return Network(trial.architecture, trial.accuracy, *costs, path, measured_ms.get(trial.onnx), trial.details)

    energy, contest = ENERGIES[result.energy], list(map(describe, finalists or candidates))
    plots = {name: folder / f"{name}.png" for name in ("front", "energy", "operations", "architecture", "disparity")}
    best = ranked(contest, energy)[0]
    result = replace(
        result,
        unsupported=len(journal.of(Refusal)),
        evaluations=len(candidates),
        best=best,
        front=pareto_front(contest),
        finalists=ranked(contest, energy) if finalists else [],
        run=folder.name,
        folder=str(folder),
        plots={name: str(path) for name, path in plots.items()},
    )
    with replacing(folder / "result.json") as draft:
        draft.write_text(json.dumps({"version": FORMAT_VERSION, **asdict(result)}, indent=1), encoding="utf-8")
    search_plots.plot_front(candidates, result, journal.settings["--max-latency"], plots["front"])
    runs = [list(map(energy, trials)) for trials in (candidates, *_other_seeds(journal))]
    search_plots.plot_energy({journal.settings["--strategy"]: runs}, LABELS[result.energy], plots["energy"], runs[0])
    shares = (
        task.operation_counts([trial.architecture for trial in candidates]),
        task.operation_counts([best.architecture]),
    )
    search_plots.plot_operations(*shares, plots["operations"])
    plot_architecture(*task.drawing(best.architecture), plots["architecture"])
    plot_disparity(*task.example(Path(best.onnx)), plots["disparity"])
    return result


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
