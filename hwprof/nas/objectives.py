"""The energies that a search minimises."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar


class Judged(Protocol):
    @property
    def accuracy(self) -> float: ...
    @property
    def latency_ms(self) -> float: ...
    @property
    def macs(self) -> int: ...


_Judged = TypeVar("_Judged", bound=Judged)
Energy = Callable[[Judged], float]


def _over_accuracy(cost: float, network: Judged) -> float:
    return cost / network.accuracy if network.accuracy > 0 else math.inf


ERROR, LATENCY = "error", "latency"
# The last two are FastStereoNet's. None may rise with accuracy.
ENERGIES: dict[str, Energy] = {
    ERROR: lambda network: 1 - network.accuracy,
    LATENCY: lambda network: _over_accuracy(network.latency_ms, network),
    "flops": lambda network: _over_accuracy(2 * network.macs, network),
}
LABELS = {ERROR: "1 − accuracy", LATENCY: "predicted ms / accuracy", "flops": "FLOPs / accuracy"}


def ranked(networks: Sequence[_Judged], energy: Energy) -> list[_Judged]:
    """Best first. Of equals, the faster."""
    return sorted(networks, key=lambda network: (energy(network), network.latency_ms))


def pareto_front(networks: Sequence[_Judged]) -> list[_Judged]:
    """Those that no other beats in both latency and accuracy, fastest first."""
    front: list[_Judged] = []
    for network in sorted(networks, key=lambda network: (network.latency_ms, -network.accuracy)):
        if not front or network.accuracy > front[-1].accuracy:
            front.append(network)
    return front
