"""Fits a predictor to kernels' own times: compares the regressors, and keeps the best."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict

import numpy as np

from hwprof.budget import Progress
from hwprof.cores import usable_cores
from hwprof.data.records import Record
from hwprof.predictors.fit.kernels.components import fit_call, fit_kinds, fit_launches, fit_roofline
from hwprof.predictors.fit.kernels.cross_validation import (
    HeldOut,
    cross_validate,
    cross_validate_mac_line,
    cross_validate_shared,
)
from hwprof.predictors.fit.kernels.dataset import MANY_NETWORKS, KernelDataset, build_dataset
from hwprof.predictors.fit.kernels.intervals import calibrate
from hwprof.predictors.fit.kernels.regressors import REGRESSORS
from hwprof.predictors.fit.metrics import Scores, noise_floor, score
from hwprof.predictors.fit.result import MAC_LINE, SELECTION_RULES, FitArtifacts, Fitted, RegressorScores
from hwprof.predictors.model.parameters import FittedParameters
from hwprof.profile import IMPORTED, Profile

FEWEST_COLLECTED_NETWORKS = 6


def fit_kernels(profile: Profile, records: Iterable[Record], select: str, progress: Progress) -> FitArtifacts | None:
    """Fits the regressor that does best by the rule `select`. Returns None if there are too few rows.

    `records` is read twice.
    """
    data = build_dataset(records, profile.drops_dead_branches)
    networks = int(data.is_network.sum())
    # A measured call takes longer than its kernels' sum, and only whole networks show by how much.
    needs_networks = profile.kind != IMPORTED and data.source == "measured"
    lacks_networks = networks < FEWEST_COLLECTED_NETWORKS or data.split_by_shape
    if not data.can_be_split or (needs_networks and lacks_networks):
        return None
    held_out = _cross_validate_all(data, progress)
    scores = [_scores(name, data, held_out[name]) for name in REGRESSORS]
    best = _best_regressor(scores, select, networks)
    parameters = fit_parameters(profile, data, best, held_out[best])
    held_out[MAC_LINE] = cross_validate_mac_line(data)
    summary = Fitted(
        profile=profile.name,
        source=data.source,
        best=best,
        regressors=scores,
        mac_line=_scores(MAC_LINE, data, held_out[MAC_LINE]),
        noise_floor=noise_floor([data.visits_ms[index] for index in np.flatnonzero(data.is_network)]),
        networks=networks,
        kernels=len(data.samples),
    )
    scored = data.scored
    network_panels = {name: (data.call_ms[scored], result.graphs_ms[scored]) for name, result in held_out.items()}
    kernel_panels = {
        kind: (data.samples.latency_ms[data.kinds == kind], held_out[best].kernels_ms[data.kinds == kind])
        for kind in np.unique(data.kinds).tolist()
    }
    return FitArtifacts(parameters, summary, network_panels=network_panels, kernel_panels=kernel_panels)


def fit_parameters(profile: Profile, data: KernelDataset, regressor: str, held_out: HeldOut) -> FittedParameters:
    """Fits a predictor to all the data with the named regressor, whose `held_out` results calibrate the interval."""
    all_kernels = np.ones(len(data.samples), bool)
    all_graphs = np.ones(len(data.call_ms), bool)
    return FittedParameters(
        profile=profile,
        source=data.source,
        regressor=regressor,
        rules=data.rules,
        models=fit_kinds(data, REGRESSORS[regressor], all_kernels),
        roofline=fit_roofline(data, all_kernels),
        call=fit_call(data, all_graphs),
        uncertainty=calibrate(data, held_out),
        launches=fit_launches(data, all_kernels),
        device_only=not data.call_amounts.any(),
    )


def _cross_validate_all(data: KernelDataset, progress: Progress) -> dict[str, HeldOut]:
    """Cross-validates every regressor, on as many threads as there are cores."""
    shared = cross_validate_shared(data)
    pool = ThreadPoolExecutor(usable_cores())
    try:
        # The slower regressors come later in the table, so they are started first.
        jobs = {name: pool.submit(cross_validate, data, REGRESSORS[name], shared) for name in reversed(REGRESSORS)}
        for done, _ in enumerate(as_completed(jobs.values()), 1):
            progress(done / (len(jobs) + 1), f"{done} of {len(jobs)} regressors")
        return {name: jobs[name].result() for name in REGRESSORS}
    finally:
        pool.shutdown(cancel_futures=True)


def _best_regressor(candidates: list[RegressorScores], select: str, networks: int) -> str:
    """Returns the name of the regressor with the least loss on whole networks or, if those are few, on kernels."""

    def loss(scores: RegressorScores) -> float:
        # Among a few networks, a poor regressor's errors may cancel by luck.
        deciding = scores.kernels if scores.kernels and networks < MANY_NETWORKS else scores
        return SELECTION_RULES[select](deciding)

    return min(candidates, key=loss).name


def _scores(name: str, data: KernelDataset, held_out: HeldOut) -> RegressorScores:
    samples = data.samples

    def of_kind(kind: str) -> Scores:
        chosen = data.kinds == kind
        return score(held_out.kernels_ms[chosen], samples.latency_ms[chosen], weight=samples.share[chosen])

    return RegressorScores(
        **asdict(score(held_out.graphs_ms[data.scored], data.call_ms[data.scored])),
        name=name,
        kernels=score(held_out.kernels_ms, samples.latency_ms, weight=samples.share),
        kinds={kind: of_kind(kind) for kind in np.unique(data.kinds).tolist()},
    )
