"""`fit`: compares the regressors on a profile's rows and saves the best as a predictor."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from os import cpu_count
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from hwprof.budget import Progress, no_progress
from hwprof.data.table import open_table
from hwprof.errors import InputError
from hwprof.predictors import comparison
from hwprof.predictors.calibration import calibrate
from hwprof.predictors.comparison import HeldOut
from hwprof.predictors.dataset import Dataset, build_dataset
from hwprof.predictors.file import write_predictor
from hwprof.predictors.pace import at_typical_pace, drift, paces
from hwprof.predictors.pricing import Parameters
from hwprof.predictors.regressors import REGRESSORS
from hwprof.predictors.scores import Scores, noise_floor, score
from hwprof.report.fit_plots import plot_predicted_against_measured
from hwprof.workdir import PathLike, Workdir

_FEWEST_NETWORKS = 6
_BADNESS: dict[str, Callable[[Scores], float]] = {
    "mape": lambda scores: scores.mape,
    "mse": lambda scores: scores.mse,
    "r2": lambda scores: -scores.r2,
}


@dataclass(frozen=True)
class RegressorScores(Scores):
    """Scores on held-out whole networks, with those on held-out kernels, in all and by kind."""

    name: str
    kernels: Scores
    kinds: dict[str, Scores]


@dataclass(frozen=True)
class Fitted:
    profile: str
    source: str
    best: str
    regressors: list[RegressorScores]
    mac_line: RegressorScores
    noise_floor: Scores | None
    networks: int
    kernels: int
    predictor: str
    plots: list[str]


def fit(
    device: str | None = None,
    *,
    out: PathLike | None = None,
    select: str = "mape",
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> Fitted:
    """Fits a predictor to a profile. It goes into the work folder, and to `out` if that is given."""
    if select not in _BADNESS:
        raise InputError(f"Unknown rule {select!r}. Choose --select from: {', '.join(_BADNESS)}.")
    folder = Workdir(workdir)
    profile = folder.choose_collected(device)
    progress(0, "reading the table")
    with open_table(folder.table) as table:
        records = [record for _, record in table.records(profile.name) if record.call]
        references = table.reference_visits(profile.name)
    networks, data = sum(not record.lone for record in records), build_dataset(records) if records else None
    if data is None or networks < _FEWEST_NETWORKS or not data.can_be_split:
        raise InputError(
            f"Profile {profile.name!r} has {networks} timed networks; fitting needs {_FEWEST_NETWORKS} that differ. "
            "Run `hwprof collect` again, with a longer --budget and without --like."
        )
    data = at_typical_pace(data, paces(records, references))
    everything = np.ones(len(data.samples), bool)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        held_out = _compare(data, progress)
        results = [_scores(name, data, held_out[name]) for name in REGRESSORS]
        best = min(results, key=_BADNESS[select]).name
        models = comparison.fit_kinds(data, REGRESSORS[best], everything)
        launches = comparison.fit_launches(data, everything)

    visits = [record.call.samples_ms for record in records if record.call and not record.lone]
    parameters = Parameters(
        profile,
        records[0].source,
        best,
        data.rules,
        models,
        comparison.fit_roofline(data, everything),
        comparison.fit_call(data, np.ones(len(records), bool)),
        calibrate(data, held_out[best], visits, drift(references)),
        launches,
    )
    paths = [folder.predictor(profile.name), *([Path(out)] if out else [])]
    for path in paths:
        write_predictor(parameters, path)

    baseline = comparison.cross_validate_mac_line(data)
    plots = _plot(folder, parameters, data, held_out | {"MAC line": baseline})
    return Fitted(
        profile.name, parameters.source, best, results, _scores("mac_line", data, baseline), noise_floor(visits),
        networks, len(data.samples), str(paths[-1]), plots,
    )  # fmt: skip


def _compare(data: Dataset, progress: Progress) -> dict[str, HeldOut]:
    pool, launches_ms = ThreadPoolExecutor(cpu_count()), comparison.cross_validate_launches(data)
    try:
        jobs = {
            name: pool.submit(comparison.cross_validate, data, fit, launches_ms)
            for name, fit in reversed(REGRESSORS.items())
        }
        for done, _ in enumerate(as_completed(jobs.values()), 1):
            progress(done / (len(jobs) + 1), f"{done} of {len(jobs)} regressors")
        return {name: jobs[name].result() for name in REGRESSORS}
    finally:
        pool.shutdown(cancel_futures=True)


def _scores(name: str, data: Dataset, held_out: HeldOut) -> RegressorScores:
    def of_kernels(chosen: np.ndarray | slice) -> Scores:
        samples = data.samples
        return score(held_out.kernels_ms[chosen], samples.latency_ms[chosen], samples.share[chosen])

    whole = score(held_out.graphs_ms[data.is_network], data.call_ms[data.is_network])
    kinds = {str(kind): of_kernels(data.kinds == kind) for kind in np.unique(data.kinds)}
    return RegressorScores(**asdict(whole), name=name, kernels=of_kernels(slice(None)), kinds=kinds)


def _plot(folder: Workdir, parameters: Parameters, data: Dataset, held_out: dict[str, HeldOut]) -> list[str]:
    name, whole, best = parameters.profile.name, data.is_network, held_out[parameters.regressor]
    networks = {label: (data.call_ms[whole], result.graphs_ms[whole]) for label, result in held_out.items()}
    kinds = {kind: data.kinds == kind for kind in parameters.models}
    kernels = {kind: (data.samples.latency_ms[mask], best.kernels_ms[mask]) for kind, mask in kinds.items()}
    plots = {
        folder.plots / f"{name}-networks.png": (networks, f"{name}: held-out networks, by regressor"),
        folder.plots / f"{name}-kernels.png": (kernels, f"{name}: held-out kernels, {parameters.regressor} regressor"),
    }
    for path, (panels, title) in plots.items():
        plot_predicted_against_measured(panels, title, parameters.source, path)
    return list(map(str, plots))
