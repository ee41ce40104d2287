"""The energies that a search minimises, and the ranking of networks by them."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar


class Scored(Protocol):
    """Anything that has an accuracy and costs, such as a trial or a network of the result."""

    @property
    def accuracy(self) -> float: ...
    @property
    def latency_ms(self) -> float: ...
    @property
    def macs(self) -> int: ...


_Scored = TypeVar("_Scored", bound=Scored)
Energy = Callable[[Scored], float]


def _over_accuracy(cost: float, network: Scored) -> float:
    return cost / network.accuracy if network.accuracy > 0 else math.inf


ERROR = "error"
LATENCY = "latency"
FLOPS = "flops"
# By their names for --energy. The last two are FastStereoNet's. No energy may rise with accuracy.
ENERGIES: dict[str, Energy] = {
    ERROR: lambda network: 1 - network.accuracy,
    LATENCY: lambda network: _over_accuracy(network.latency_ms, network),
    FLOPS: lambda network: _over_accuracy(2 * network.macs, network),
}
_LABELS = {ERROR: "1 − accuracy", LATENCY: "predicted ms / accuracy", FLOPS: "FLOPs / accuracy"}


def energy_label(energy: str, score_name: str = "accuracy") -> str:
    """Returns an energy's formula, in the task's own word for its score."""
    return _LABELS[energy].replace("accuracy", score_name)


def ranked(networks: Sequence[_Scored], energy: Energy) -> list[_Scored]:
    """Returns the networks with the lowest energy first. Of two with equal energy, the faster comes first."""
    return sorted(networks, key=lambda network: (energy(network), network.latency_ms))


def pareto_front(networks: Sequence[_Scored]) -> list[_Scored]:
    """Returns the networks that no other beats in both latency and accuracy, fastest first."""
    front: list[_Scored] = []
    for network in sorted(networks, key=lambda network: (network.latency_ms, -network.accuracy)):
        if not front or network.accuracy > front[-1].accuracy:
            front.append(network)
    return front
