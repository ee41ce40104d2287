"""Fixed networks that `collect` times throughout, to see the machine speed up and slow down.

Their names are stored with their timings, so a changed network needs a new name.
"""

import statistics
import time

from hwprof.data.records import ReferenceVisit
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.graph import Graph
from hwprof.profiler.device import Device
from hwprof.profiler.disturbance import Watch
from hwprof.profiler.visits import LoadedModel

_INTERVAL_S, _RETRY_S = 1.0, 30.0
_LOAD_TIMEOUT_S = 60.0


class References:
    def __init__(self, device: Device, watch: Watch) -> None:
        self._device, self._watch = device, watch
        # The Unix time of the last round that was not disturbed.
        self.calm_at, self.disturbed = 0.0, False
        self._models: dict[str, LoadedModel] = {}
        self._visits: list[ReferenceVisit] = []
        self._due = 0.0
        self._graphs = reference_graphs()
        # The network that was loaded or timed last, which takes the blame for a fault.
        self.latest = self._graphs["compute"]

    def visit_if_due(self) -> None:
        start = time.monotonic()
        if start < self._due:
            return
        self._due, self.disturbed = start + _RETRY_S, False
        for name, graph in self._graphs.items():
            if name not in self._models:
                self.latest = graph
                self._models[name] = self._device.load_graph(graph, False, _LOAD_TIMEOUT_S)
                start = time.monotonic()
        visits = {}
        for name, model in self._models.items():
            self.latest = self._graphs[name]
            self._device.visit(model)
            visits[name] = model.visits[-1]
            del model.visits[:-1]
        # Other programs take the core between short calls, which only a mean shows.
        self.disturbed = self._watch.is_disturbed([statistics.fmean(visit.calls_ms) for visit in visits.values()])
        if not self.disturbed:
            self._visits += [ReferenceVisit(name, visit.at, visit.median_ms) for name, visit in visits.items()]
            self.calm_at = max(visit.at for visit in visits.values())
        # On a slow device, too, the references take no more than a tenth of the time.
        self._due = start + max(_INTERVAL_S, 10 * (time.monotonic() - start))

    def take_visits(self) -> list[ReferenceVisit]:
        visits, self._visits = self._visits, []
        return visits

    def forget(self) -> None:
        """Call this when the worker that held the networks is lost."""
        self._models, self._due = {}, 0.0


def reference_graphs() -> dict[str, Graph]:
    """A busy neighbour slows arithmetic, activations in cache and streamed weights by different amounts."""
    return {
        "compute": _stack(28, [(64, 3, 1)] * 3),
        "mobile": _stack(56, [(96, 1, 1), (96, 3, 96), (24, 1, 1)] * 4),
        "memory": _stack(2, [(1024, 1, 1)] * 4),
    }


def _stack(size: int, layers: list[tuple[int, int, int]]) -> Graph:
    builder = GraphBuilder()
    x = builder.input("image", (1, 16, size, size))
    for channels, kernel, groups in layers:
        x = builder.add(ops.Activation("Relu"), builder.add(conv2d(channels, kernel, groups=groups), x))
    return builder.build(builder.add(ops.Reduce("Mean", (2, 3)), x))
