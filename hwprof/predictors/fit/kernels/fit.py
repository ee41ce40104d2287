"""Fits a predictor to kernels' own times: compares the regressors, and keeps the best."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict

import numpy as np

from hwprof.budget import Progress
from hwprof.cores import usable_cores
from hwprof.data.records import Record
from hwprof.predictors.fit.kernels import cross_validation as comparison
from hwprof.predictors.fit.kernels.cross_validation import HeldOut
from hwprof.predictors.fit.kernels.dataset import MANY_NETWORKS, Dataset, build_dataset
from hwprof.predictors.fit.kernels.intervals import calibrate
from hwprof.predictors.fit.kernels.regressors import REGRESSORS
from hwprof.predictors.fit.metrics import Scores, noise_floor, score
from hwprof.predictors.fit.result import BADNESS, Fitted, Outcome, RegressorScores
from hwprof.predictors.model.latency import FittedParameters
from hwprof.profile import IMPORTED, Profile

FEWEST_COLLECTED = 6


def fit_kernels(profile: Profile, records: Iterable[Record], select: str, progress: Progress) -> Outcome | None:
    """None if there are too few rows. `records` is read twice."""
    data = build_dataset(records, profile.drops_dead_branches)
    networks = int(data.is_network.sum())
    # Only a clock sees what a network adds to its kernels.
    needs_networks = profile.kind != IMPORTED and data.source == "measured"
    if not data.can_be_split or (needs_networks and (networks < FEWEST_COLLECTED or data.split_by_shape)):
        return None
    held_out = _compare(data, progress)
    results = [_scores(name, data, held_out[name]) for name in REGRESSORS]
    best = min(results, key=_badness(select, networks)).name
    everything = np.ones(len(data.samples), bool)
    parameters = FittedParameters(
        profile,
        data.source,
        best,
        data.rules,
        comparison.fit_kinds(data, REGRESSORS[best], everything),
        comparison.fit_roofline(data, everything),
        comparison.fit_call(data, np.ones(len(data.call_ms), bool)),
        calibrate(data, held_out[best]),
        comparison.fit_launches(data, everything),
        device_only=not data.call_amounts.any(),
    )
    baseline = comparison.cross_validate_mac_line(data)
    floor = noise_floor([data.visits_ms[index] for index in np.flatnonzero(data.is_network)])
    mac_line = _scores("mac_line", data, baseline)
    fitted = Fitted(profile.name, data.source, best, results, mac_line, floor, networks, len(data.samples))
    kinds = {str(kind): data.kinds == kind for kind in np.unique(data.kinds) if kind in parameters.models}
    return Outcome(
        parameters,
        fitted,
        {
            name: (data.call_ms[data.scored], result.graphs_ms[data.scored])
            for name, result in (held_out | {"mac_line": baseline}).items()
        },
        {kind: (data.samples.latency_ms[mask], held_out[best].kernels_ms[mask]) for kind, mask in kinds.items()},
    )


def _badness(select: str, networks: int) -> Callable[[RegressorScores], float]:
    """Among a few networks, a poor regressor's errors may cancel by luck, so their kernels decide."""
    rule = BADNESS[select]
    return lambda scores: rule(scores.kernels if scores.kernels and networks < MANY_NETWORKS else scores)


def _compare(data: Dataset, progress: Progress) -> dict[str, HeldOut]:
    pool, shared = ThreadPoolExecutor(usable_cores()), comparison.fit_folds(data)
    try:
        jobs = {
            name: pool.submit(comparison.cross_validate, data, fit, shared)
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

    whole = score(held_out.graphs_ms[data.scored], data.call_ms[data.scored])
    kinds = {str(kind): of_kernels(data.kinds == kind) for kind in np.unique(data.kinds)}
    return RegressorScores(**asdict(whole), name=name, kernels=of_kernels(slice(None)), kinds=kinds)
