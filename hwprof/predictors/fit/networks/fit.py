"""Fits a predictor to whole networks' latencies alone: from nothing, or by adapting an earlier predictor."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import chain

import numpy as np

from hwprof.budget import Progress
from hwprof.data.records import Record, Timing, least_direct
from hwprof.errors import InputError
from hwprof.graph.fusion import FusionRules
from hwprof.graph.graph import Graph
from hwprof.predictors.features import columns
from hwprof.predictors.fit.kernels.cross_validation import ROOFLINE
from hwprof.predictors.fit.kernels.intervals import conformal_scale
from hwprof.predictors.fit.metrics import mac_line, noise_floor, score
from hwprof.predictors.fit.networks.confounding import find_confounded
from hwprof.predictors.fit.networks.dataset import CALL, Sums, build_sums
from hwprof.predictors.fit.networks.model import FROM_EARLIER, FROM_NOTHING, SumModel
from hwprof.predictors.fit.result import Fitted, Outcome, RegressorScores
from hwprof.predictors.model.correction import PREVIOUS, Correction, amounts_of, group_keys
from hwprof.predictors.model.latency import FittedParameters, LatencyModel
from hwprof.predictors.model.uncertainty import SHAPE, WATCHED, Familiar, Uncertainty
from hwprof.profile import UNKNOWN, Profile

FEWEST_NETWORKS = 3
# A fit's cost grows with the cube of the networks, and more than this many add little.
MOST_NETWORKS = 2000
# The only one: it shrinks to plain rates by itself, and a choice among few networks would more often be wrong.
_REGRESSOR = "rates_and_factors"
_NETWORKS_FOR_FEWER_FOLDS = 300


def fit_sums(
    profile: Profile,
    records: Iterable[Record],
    earlier: FittedParameters | None,
    progress: Progress,
    anchors: Iterable[Record] = (),
) -> Outcome | None:
    """None if too few networks differ. `anchors` were seen by `earlier`, so they are fitted to but never tested on."""
    start, calls, sources, lone = starting_point(profile, earlier), list[Timing](), set[str](), list[bool]()

    def graphs(group: Iterable[Record], tested: bool) -> Iterator[tuple[Graph, bool]]:
        for record in group:
            assert record.call
            calls.append(record.call)
            sources.add(record.source)
            lone.extend([record.lone] * tested)
            yield record.graph, not record.call.device_only

    data = build_sums(chain(graphs(records, True), graphs(anchors, False)), LatencyModel(start, for_fitting=True))
    if len(set(data.identity[: len(lone)])) < FEWEST_NETWORKS:
        return None
    latency_ms, shares = np.array([call.latency_ms for call in calls]), FROM_EARLIER if earlier else FROM_NOTHING
    held_out, new_shares = _cross_validate(data, latency_ms, len(lone), shares, progress)
    tested_ms = latency_ms[: len(lone)]
    ours, baseline = (RegressorScores(**asdict(score(ms, tested_ms)), name=name) for name, ms in held_out.items())
    model = SumModel(data, shares).fit(latency_ms)
    correction = model.correction()
    familiar = _familiar(data, _kernels_ms(correction, data), float(np.quantile(new_shares, 0.95)))
    uncertainty = _uncertainty(data, earlier, np.abs(np.log(tested_ms / held_out[_REGRESSOR])), familiar)
    parameters = replace(
        _with_correction(start, correction),
        source=least_direct(sources | {earlier.source} if earlier else sources),
        regressor=_REGRESSOR,
        uncertainty=replace(uncertainty, sum_checked=not all(lone)),
        device_only=CALL not in correction.rates,
    )
    floor, counts = noise_floor([call.samples_ms for call in calls]), (lone.count(False), lone.count(True))
    fitted = Fitted(
        profile.name, parameters.source, _REGRESSOR, [ours], baseline, floor, *counts, find_confounded(model)
    )
    return Outcome(parameters, fitted, {name: (tested_ms, ms) for name, ms in held_out.items()})


def _cross_validate(
    data: Sums, latency_ms: np.ndarray, count: int, shares: dict[str, float], progress: Progress
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """For the first `count` networks: each method's latencies, and the share of time in shapes that were new."""
    distinct = np.unique(data.identity[:count])
    folds = min(len(distinct), 10 if len(data) < _NETWORKS_FOR_FEWER_FOLDS else 4)
    held_out, new_shares = {name: np.zeros(len(data)) for name in (_REGRESSOR, "mac_line")}, np.zeros(len(data))
    for fold in range(folds):
        progress(fold / (folds + 1), f"fold {fold + 1} of {folds}")
        tested = np.isin(data.identity, distinct[fold::folds])
        known, unseen = data[np.flatnonzero(~tested)], data[np.flatnonzero(tested)]
        held_out["mac_line"][tested] = mac_line(known.macs, latency_ms[~tested])(unseen.macs)
        kernels_ms = _kernels_ms(SumModel(known, shares).fit(latency_ms[~tested]).correction(), unseen)
        held_out[_REGRESSOR][tested] = unseen.counts @ kernels_ms
        is_new = ~np.isin(_shapes(unseen), _shapes(known))
        new_shares[tested] = unseen.counts @ (kernels_ms * is_new) / held_out[_REGRESSOR][tested]
    return {name: ms[:count] for name, ms in held_out.items()}, new_shares[:count]


def starting_point(profile: Profile, earlier: FittedParameters | None) -> FittedParameters:
    """The earlier predictor under the new profile, or one that knows only how runtimes usually fuse."""
    if earlier is None:
        rules = FusionRules(drops_dead_nodes=profile.drops_dead_branches)
        return FittedParameters(profile, "", "", rules, {}, {"launch": 1.0}, {}, Uncertainty({}, {}, 0, 0, 0))
    if profile.precision == UNKNOWN and earlier.profile.precision == "int8":
        profile = replace(profile, precision="int8")
    if (profile.precision == "int8") != (earlier.profile.precision == "int8"):
        raise InputError(
            f"Profile {profile.name!r} is {profile.precision} and the predictor is {earlier.profile.precision}, but "
            "int8 kernels are not float kernels. Give --from a predictor of that precision, or leave it out."
        )
    rules = replace(earlier.rules, drops_dead_nodes=profile.drops_dead_branches)
    return replace(earlier, profile=profile, rules=rules, about={})


def _kernels_ms(correction: Correction, data: Sums) -> np.ndarray:
    bare = amounts_of(correction.terms, data.rows, data.previous_ms) @ correction.rates.get(CALL, correction.usual)
    return np.where(data.kinds == CALL, bare, correction(data.kinds, data.rows, data.previous_ms))


def _shapes(data: Sums) -> np.ndarray:
    return group_keys(SHAPE, data.kinds, data.rows)


def _familiar(data: Sums, kernels_ms: np.ndarray, usual_new_share: float) -> Familiar:
    totals = data.counts @ kernels_ms
    most_shares = {
        kind: float((data.counts @ (kernels_ms * (data.kinds == kind)) / totals).max())
        for kind in np.unique(data.kinds).tolist()
    }
    return Familiar(np.unique(_shapes(data)), usual_new_share, most_shares)


def _uncertainty(data: Sums, earlier: FittedParameters | None, misses: np.ndarray, familiar: Familiar) -> Uncertainty:
    """Every kind's error is inside the held-out networks', so only a kind that was never seen adds its own."""
    largest = dict(earlier.uncertainty.largest) if earlier else {}
    for kind in set(data.kinds.tolist()) - {CALL}:
        sizes = data.rows[data.kinds == kind][:, columns(list(WATCHED))].max(axis=0).tolist()
        before = largest.get(kind, {})
        largest[kind] = {name: max(size, before.get(name, 0)) for name, size in zip(WATCHED, sizes, strict=True)}
    return Uncertainty(dict.fromkeys(largest, 0.0), largest, 1.0, 0.0, conformal_scale(misses), familiar=familiar)


def _with_correction(start: FittedParameters, correction: Correction) -> FittedParameters:
    """The call's rates leave the correction for their usual place."""
    call = dict(zip(correction.terms, correction.rates.get(CALL, [0.0] * len(correction.terms)), strict=True))
    call_rates = {term: rate * call.get(PREVIOUS, 0) for term, rate in start.call.items()}
    call_rates["call"] = call_rates.get("call", 0) + call["launch"]
    usual = dict(zip(correction.terms, correction.usual, strict=True))
    rates = {kind: rates for kind, rates in correction.rates.items() if kind != CALL}
    return replace(
        start,
        call=call_rates,
        roofline=start.roofline if PREVIOUS in usual else {term: usual[term] for term in ROOFLINE},
        corrections=[*start.corrections, replace(correction, rates=rates)],
    )
