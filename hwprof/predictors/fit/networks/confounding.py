"""Finds the kinds of kernel whose costs whole networks' latencies do not tell apart."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from hwprof.predictors.fit.networks.model import SumModel

# A kind's cost is unsettled if its logarithm has a larger deviation.
_SETTLED = 0.2


@dataclass(frozen=True)
class Confounded:
    """The breakdown among `kinds` is a guess. `share` is their fraction of the fitted networks' time."""

    kinds: list[str]
    share: float


def find_confounded(model: SumModel) -> list[Confounded]:
    """Links each unsettled kind with the one that could best stand in for it."""
    shares, covariance = model.kind_covariance()
    deviations = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
    partners = (covariance / np.outer(deviations, deviations)).argmin(axis=1)
    unsettled = np.flatnonzero(deviations > _SETTLED)
    links = np.zeros(covariance.shape)
    links[unsettled, partners[unsettled]] = 1
    group = connected_components(links, directed=False)[1]
    found = [
        Confounded(model.kinds[group == g].tolist(), float(shares[group == g].sum())) for g in set(group[unsettled])
    ]
    return sorted(found, key=lambda entry: -entry.share)
