"""Finds the kinds of kernel whose costs whole networks' latencies do not tell apart."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from hwprof.predictors.fit.networks.model import SumModel

# A kind's cost is undetermined if its logarithm has a larger posterior standard deviation, which is about 20%.
_MOST_DETERMINED_DEVIATION = 0.2
_LEAST_VARIANCE = 1e-12


@dataclass(frozen=True)
class Confounded:
    """A group of kinds that could stand in for one another, so that the breakdown among them is a guess.

    Attributes:
        kinds: The kinds of kernel. "call" stands for the overhead of a call.
        share: Their fraction of the fitted networks' time.
    """

    kinds: list[str]
    share: float


def find_confounded(model: SumModel) -> list[Confounded]:
    """Returns the confounded groups of a fitted model, those with the most time first.

    Each undetermined kind is linked with the one that could best stand in for it: the one with which its posterior
    correlation is lowest. The groups are the connected components of those links.
    """
    shares, covariance = model.kind_covariance()
    deviations = np.sqrt(np.maximum(np.diag(covariance), _LEAST_VARIANCE))
    correlation = covariance / np.outer(deviations, deviations)
    partners = correlation.argmin(axis=1)
    undetermined = np.flatnonzero(deviations > _MOST_DETERMINED_DEVIATION)
    links = np.zeros(covariance.shape)
    links[undetermined, partners[undetermined]] = 1
    _, component_of = connected_components(links, directed=False)
    groups = []
    for component in set(component_of[undetermined]):
        members = component_of == component
        groups.append(Confounded(kinds=model.kinds[members].tolist(), share=float(shares[members].sum())))
    return sorted(groups, key=lambda group: -group.share)
