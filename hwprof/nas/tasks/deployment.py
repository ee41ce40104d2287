"""What a candidate's latency covers, and how it is predicted and measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic

from hwprof.graph.graph import Graph
from hwprof.graph.sizes import FileToTime
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.prediction import Prediction
from hwprof.zoo.space import Candidate

DISTURBED = "the device was disturbed throughout."

# Times files side by side for some seconds. It returns for each the time of one call, or why there is none.
DeviceTimer = Callable[[Sequence[FileToTime], float], list[float | str]]


@dataclass(frozen=True, kw_only=True)
class Measuring:
    """A request to measure trained networks.

    Attributes:
        files: The networks.
        architectures: Their candidates, as the space writes them.
        on_device: Times files on the device.
        seconds: How long all should take on a calm device.
        most_seconds: The longest that all may take, waiting for a calm device included.
    """

    files: Sequence[Path]
    architectures: Sequence[str]
    on_device: DeviceTimer
    seconds: float
    most_seconds: float


class Deployment(Generic[Candidate]):
    """How a task's networks run once they are deployed. By default that is one call of their graph on the device.

    A task whose users also wait for the host overrides it, so that a limit covers all of their wait.
    """

    # The share of a latency limit that a candidate must leave free.
    headroom = 0.0

    def __init__(self, latency_model: LatencyModel) -> None:
        self.latency_model = latency_model

    def device_graph(self, candidate: Candidate, graph: Graph) -> Graph:
        """Returns what the device runs of a candidate, whose whole `graph` is given."""
        return graph

    def host_ms(self, candidate: Candidate, graph: Graph) -> float:
        """Returns the time of the work that comes before and after the device's."""
        return 0.0

    def device_ms_saved(self, device_graph: Graph) -> float:
        """Returns the part of a call's predicted overhead that the task's own way of calling does not have."""
        return 0.0

    def latency_ms(self, candidate: Candidate, graph: Graph) -> float:
        """Returns the latency alone, which is quicker than `predict`."""
        device_graph = self.device_graph(candidate, graph)
        device_ms = self.latency_model.latency_ms(device_graph) - self.device_ms_saved(device_graph)
        return device_ms + self.host_ms(candidate, graph)

    def predict(self, candidate: Candidate, graph: Graph, name: str = "") -> Prediction:
        """Returns the prediction, with the host's share as overhead that is as uncertain as the rest."""
        device_graph = self.device_graph(candidate, graph)
        on_device = self.latency_model.predict(device_graph, name)
        added_ms = self.host_ms(candidate, graph) - self.device_ms_saved(device_graph)
        ratio = 1 + added_ms / on_device.latency_ms
        return replace(
            on_device,
            latency_ms=on_device.latency_ms + added_ms,
            overhead_ms=on_device.overhead_ms + added_ms,
            low_ms=on_device.low_ms * ratio,
            high_ms=on_device.high_ms * ratio,
            disturbed_ms=on_device.disturbed_ms and on_device.disturbed_ms * ratio,
        )

    def measure(self, request: Measuring) -> list[float | str]:
        """Returns for each file its latency in the fast state, or why there is none."""
        return request.on_device([FileToTime(path) for path in request.files], request.seconds)

    def warnings(self, winner: Candidate, graph: Graph) -> list[str]:
        """Returns what a user should know about the winner's latency."""
        return []
