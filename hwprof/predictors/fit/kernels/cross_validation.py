"""Cross-validates the regressors on one data set."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from hwprof.graph.kernel import INPUT, OUTPUT
from hwprof.predictors.fit.kernels.dataset import FOLDS, Dataset
from hwprof.predictors.fit.kernels.regressors import REGRESSORS, Regressor
from hwprof.predictors.fit.kernels.roofline import Samples, fit_rates
from hwprof.predictors.fit.metrics import mac_line
from hwprof.predictors.model.kernel_model import LEAST_MS, KernelModel, physical_ms
from hwprof.predictors.model.latency import CALL_TERMS, Launches

FEWEST_ROWS = 6
# Rows of one kind past this many cost time and memory, and teach nothing more.
_MOST_ROWS = 200_000
_FEWEST_CALLS = 2 * len(CALL_TERMS)
ROOFLINE = ("launch", "macs", "read_bytes", "written_bytes", "weight_bytes")


@dataclass(frozen=True)
class HeldOut:
    """Every kernel's and every graph's latency, each predicted by models that saw neither it nor its shape."""

    kernels_ms: np.ndarray
    graphs_ms: np.ndarray


@dataclass(frozen=True)
class Folds:
    """The held-out results that no regressor changes."""

    roofline_ms: np.ndarray
    launches_ms: np.ndarray | None
    call_ms: np.ndarray


def fit_kinds(data: Dataset, regressor: Regressor, chosen: np.ndarray) -> dict[str, KernelModel]:
    masks = {str(kind): chosen & (data.kinds == kind) for kind in np.unique(data.kinds[chosen])}
    # A table of single operators leaves out inputs and outputs, so they are no part of what it predicts.
    models = {kind: KernelModel({"launch": LEAST_MS}) for kind in (INPUT, OUTPUT) if kind not in masks}
    roofline = fit_roofline(data, chosen) if any(mask.sum() < FEWEST_ROWS for mask in masks.values()) else {}
    for kind, mask in masks.items():
        samples = data.samples[_capped(mask)]
        models[kind] = regressor(samples) if len(samples) >= FEWEST_ROWS else _scaled(roofline, samples)
    return models


def _scaled(rates: dict[str, float], samples: Samples) -> KernelModel:
    """A handful of rows can tell one factor."""
    factor = np.exp(np.average(np.log(samples.latency_ms / physical_ms(rates, samples.rows)), weights=samples.weight))
    return KernelModel({term: rate * float(factor) for term, rate in rates.items()})


def _capped(chosen: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(chosen)
    return rows if len(rows) <= _MOST_ROWS else np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)


def fit_roofline(data: Dataset, chosen: np.ndarray) -> dict[str, float]:
    """One rate for MACs and one for bytes, for kinds without rows. Fitted apart, since MACs would hide the bytes."""
    computes = data.samples.column("macs") > 0
    moving = data.samples[_capped(chosen & ~computes & (data.samples.latency_ms > 1e-3))]
    rates = fit_rates(data.samples[_capped(chosen)], ROOFLINE)
    if len(moving):
        traffic = moving.column("read_bytes") + moving.column("written_bytes")
        per_byte = float(np.median(moving.latency_ms / np.maximum(traffic, 1)))
        rates |= dict.fromkeys(ROOFLINE[2:], per_byte)
    return rates


def fit_launches(data: Dataset, chosen: np.ndarray) -> Launches | None:
    if data.launches is None:
        return None
    models = fit_kinds(replace(data, samples=data.launches), REGRESSORS["physical"], chosen)
    return Launches(models, float(np.median(data.launches.latency_ms[chosen])))


def _cross_validate_launches(data: Dataset) -> np.ndarray | None:
    launches_ms = np.zeros(len(data.samples))
    for fitted, tested in data.splits():
        if (launches := fit_launches(data, fitted)) is None:
            return None
        launches_ms[tested] = launches(data.kinds[tested], data.samples.rows[tested])
    return launches_ms


def fit_call(data: Dataset, chosen: np.ndarray) -> dict[str, float]:
    """The part of a call that no kernel's counter shows."""
    chosen = chosen & data.call_amounts.any(axis=1)
    call_ms, amounts = data.call_ms[chosen], data.call_amounts[chosen]
    launches_ms = None if data.launches is None else data.launches.latency_ms
    outside = call_ms - data.busy_ms(data.samples.latency_ms, launches_ms)[chosen]
    if len(call_ms) < _FEWEST_CALLS:
        # The constant with the least relative error, so that a slow network's overhead is not a fast one's.
        order = np.argsort(outside)
        weight = np.cumsum(1 / call_ms[order])
        return {"call": max(float(outside[order][weight >= weight[-1] / 2][0]), 0)} if len(call_ms) else {}
    units, scale = np.maximum(amounts.max(axis=0), 1), 1 / np.sqrt(call_ms * np.maximum(outside, 0.01 * call_ms))
    rates = nnls(amounts / units * scale[:, None], outside * scale)[0] / units
    return dict(zip(CALL_TERMS, rates.tolist(), strict=True))


def fit_folds(data: Dataset) -> Folds:
    roofline_ms, call_ms = np.zeros(len(data.samples)), np.zeros(len(data.call_ms))
    for fold, (fitted, tested) in enumerate(data.splits()):
        roofline_ms[tested] = physical_ms(fit_roofline(data, fitted), data.samples.rows[tested])
        rates = fit_call(data, (data.fold != fold) | data.split_by_shape)
        call_ms[data.fold == fold] = data.call_amounts[data.fold == fold] @ [rates.get(t, 0.0) for t in CALL_TERMS]
    return Folds(roofline_ms, _cross_validate_launches(data), call_ms)


def cross_validate(data: Dataset, regressor: Regressor, folds: Folds) -> HeldOut:
    kernels_ms = folds.roofline_ms.copy()
    for fitted, tested in data.splits():
        for kind, model in fit_kinds(data, regressor, fitted).items():
            if (mask := tested & (data.kinds == kind)).any():
                kernels_ms[mask] = model(data.samples.rows[mask])
    return HeldOut(kernels_ms, data.busy_ms(kernels_ms, folds.launches_ms) + folds.call_ms)


def cross_validate_mac_line(data: Dataset) -> HeldOut:
    kernels_ms, graphs_ms = np.zeros(len(data.samples)), np.zeros(len(data.call_ms))
    kernel_macs = data.samples.column("macs")
    for fitted, tested in data.splits():
        computing = fitted & (kernel_macs > 0)
        kernels_ms[tested] = mac_line(kernel_macs[computing], data.samples.latency_ms[computing])(kernel_macs[tested])
    if data.split_by_shape:
        return HeldOut(kernels_ms, data.sum_by_graph(kernels_ms))
    for fold in range(FOLDS):
        others = data.is_network & (data.fold != fold)
        graphs_ms[data.fold == fold] = mac_line(data.macs[others], data.call_ms[others])(data.macs[data.fold == fold])
    return HeldOut(kernels_ms, graphs_ms)
