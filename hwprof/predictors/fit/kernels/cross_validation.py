"""Cross-validation: predicts every kernel and graph of a data set with models that were fitted to the other folds."""

from dataclasses import dataclass

import numpy as np

from hwprof.predictors.fit.kernels.components import fit_call, fit_kinds, fit_launches, fit_roofline
from hwprof.predictors.fit.kernels.dataset import FOLDS, KernelDataset
from hwprof.predictors.fit.kernels.regressors import Regressor
from hwprof.predictors.fit.metrics import mac_line
from hwprof.predictors.model.call import CALL_TERMS
from hwprof.predictors.model.kernel_model import physical_ms


@dataclass(frozen=True)
class HeldOut:
    """Every kernel's and every graph's latency, each predicted by models that saw neither it nor its shape."""

    kernels_ms: np.ndarray
    graphs_ms: np.ndarray


@dataclass(frozen=True)
class SharedHeldOut:
    """The held-out predictions that are the same for every regressor, and so are made only once.

    Attributes:
        roofline_ms: Each kernel's time by the roofline, which stands if the other folds lack its kind.
        launches_ms: The host's time for queueing each kernel, on a device where that overlaps.
        call_ms: The overhead of each graph's call.
    """

    roofline_ms: np.ndarray
    launches_ms: np.ndarray | None
    call_ms: np.ndarray


def cross_validate_shared(data: KernelDataset) -> SharedHeldOut:
    """Returns the held-out predictions of the components that do not depend on the regressor."""
    roofline_ms = np.zeros(len(data.samples))
    call_ms = np.zeros(len(data.call_ms))
    for fold, (fitted, tested) in enumerate(data.splits()):
        roofline_ms[tested] = physical_ms(fit_roofline(data, fitted), data.samples.rows[tested])
        tested_graphs = data.graph_fold == fold
        # Where no whole graph can be held out, the overhead is fitted to all of them.
        rates = fit_call(data, ~tested_graphs | data.split_by_shape)
        call_ms[tested_graphs] = data.call_amounts[tested_graphs] @ [rates.get(term, 0.0) for term in CALL_TERMS]
    return SharedHeldOut(roofline_ms=roofline_ms, launches_ms=_cross_validate_launches(data), call_ms=call_ms)


def cross_validate(data: KernelDataset, regressor: Regressor, shared: SharedHeldOut) -> HeldOut:
    """Returns the held-out predictions of a predictor that uses this regressor."""
    kernels_ms = shared.roofline_ms.copy()
    for fitted, tested in data.splits():
        for kind, model in fit_kinds(data, regressor, fitted).items():
            tested_of_kind = tested & (data.kinds == kind)
            if tested_of_kind.any():
                kernels_ms[tested_of_kind] = model(data.samples.rows[tested_of_kind])
    return HeldOut(kernels_ms, graphs_ms=data.busy_ms(kernels_ms, shared.launches_ms) + shared.call_ms)


def cross_validate_mac_line(data: KernelDataset) -> HeldOut:
    """Returns the held-out predictions of the baseline.

    Kernels and networks each get a line of their own. With too few networks, a graph is the sum of its kernels.
    """
    kernels_ms = np.zeros(len(data.samples))
    kernel_macs = data.samples.column("macs")
    for fitted, tested in data.splits():
        fitted_with_macs = fitted & (kernel_macs > 0)
        line = mac_line(kernel_macs[fitted_with_macs], data.samples.latency_ms[fitted_with_macs])
        kernels_ms[tested] = line(kernel_macs[tested])
    if data.split_by_shape:
        return HeldOut(kernels_ms, graphs_ms=data.sum_by_graph(kernels_ms))
    graphs_ms = np.zeros(len(data.call_ms))
    for fold in range(FOLDS):
        tested_graphs = data.graph_fold == fold
        other_networks = data.is_network & ~tested_graphs
        line = mac_line(data.macs[other_networks], data.call_ms[other_networks])
        graphs_ms[tested_graphs] = line(data.macs[tested_graphs])
    return HeldOut(kernels_ms, graphs_ms)


def _cross_validate_launches(data: KernelDataset) -> np.ndarray | None:
    launches_ms = np.zeros(len(data.samples))
    for fitted, tested in data.splits():
        launch_model = fit_launches(data, fitted)
        if launch_model is None:
            return None
        launches_ms[tested] = launch_model(data.kinds[tested], data.samples.rows[tested])
    return launches_ms
