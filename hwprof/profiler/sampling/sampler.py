"""Chooses the next graph to time, within what the budget can afford."""

import statistics
from collections import deque
from collections.abc import Callable
from random import Random

from hwprof.data.records import Record
from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.profiler.sampling.draws import log_uniform
from hwprof.profiler.sampling.networks import lone_kernel, random_cnn, random_stereo

# Each family's generator, and its share of the draws.
FAMILIES: dict[str, tuple[Callable[[Random], Graph], float]] = {
    "cnn": (random_cnn, 0.85),
    "stereo": (random_stereo, 0.15),
}
_LONE_SHARE = 0.4
_MOST_PARAMETERS = 20_000_000
_MOST_BYTES = 600 << 20
_MACS_PER_BYTE = 3


def memory_bytes(graph: Graph) -> int:
    """About what a compiled graph holds: weights twice, as given and repacked, and a few of its largest tensors."""
    return 8 * graph.parameters + 4 * max(node.output.bytes for node in graph.nodes) + (2 << 20)


def _work(graph: Graph) -> float:
    return graph.macs + _MACS_PER_BYTE * (graph.activation_bytes + 4 * graph.parameters)


class Sampler:
    def __init__(self, space: str | None, budget_s: float) -> None:
        if space is not None and space not in FAMILIES:
            raise InputError(f"Unknown space {space!r}. Choose --space from: {', '.join(FAMILIES)}.")
        self._families = [space] if space else list(FAMILIES)
        self._longest_ms = min(max(budget_s * 1.5, 10), 600)
        # A cautious guess, which the device's own times soon replace.
        self._ms_per_work = deque([1e-7], maxlen=25)

    def draw(self, rng: Random) -> Record:
        """A record without timings."""
        (family,) = rng.choices(self._families, [FAMILIES[name][1] for name in self._families])
        lone = rng.random() < _LONE_SHARE
        # Most graphs are quick, so that there are many. A few are large, so that caches overflow as in real networks.
        allowed_ms = self._longest_ms * (1 if rng.random() < 0.15 else log_uniform(rng, 0.05, 0.3))
        allowed_work = allowed_ms / statistics.median(self._ms_per_work)
        while True:
            graph = FAMILIES[family][0](rng)
            if lone:
                graph = lone_kernel(graph, rng)
            if (
                _work(graph) <= allowed_work
                and graph.parameters <= _MOST_PARAMETERS
                and memory_bytes(graph) <= _MOST_BYTES
            ):
                return Record(graph, family, lone)
            allowed_work *= 1.02

    def observe(self, record: Record, latency_ms: float) -> None:
        if not record.lone:
            self._ms_per_work.append(latency_ms / _work(record.graph))
