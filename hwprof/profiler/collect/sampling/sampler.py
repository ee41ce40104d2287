"""Chooses the next graph to time, within what the budget can afford."""

import statistics
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import inf
from random import Random

from hwprof.data.records import Record
from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.quantise import quantise
from hwprof.profiler.collect.sampling import user_models as liked
from hwprof.profiler.collect.sampling.draws import log_uniform
from hwprof.profiler.collect.sampling.guide import Guide
from hwprof.profiler.collect.sampling.networks import lone_kernel, random_cnn, random_rcnet, random_stereo
from hwprof.profiler.collect.sampling.subject import Subject
from hwprof.profiler.collect.sampling.transformers import random_transformer

# Each family's generator, and its share of the draws.
FAMILIES: dict[str, tuple[Callable[[Random], Graph], float]] = {
    "cnn": (random_cnn, 0.77),
    "stereo": (random_stereo, 0.13),
    "transformer": (random_transformer, 0.1),
    "rcnet": (random_rcnet, 0),
}
_LONE_SHARE = 0.35
_RIVALS = 3
# Compiling, warming and visiting a graph takes about as long as this many calls.
CALLS_IN_ALL = 30
_MOST_PARAMETERS = 25_000_000
_MOST_BYTES = 600 << 20
_MACS_PER_BYTE = 3
# What a runtime such as OpenVINO adds for each compiled graph. A device with little memory has a leaner one.
_RUNTIME_BYTES = 2 << 20
_MOST_DRAWS = 2000


def memory_bytes(graph: Graph) -> int:
    """About what a compiled graph holds: weights twice, as given and repacked, and a few of its largest tensors."""
    return 8 * graph.parameters + 4 * max(node.output.bytes for node in graph.nodes) + _RUNTIME_BYTES


def _work(graph: Graph) -> float:
    return graph.macs + _MACS_PER_BYTE * (graph.activation_bytes + 4 * graph.parameters) + 1


@dataclass(frozen=True)
class Target:
    """What sampling needs to know of a device. The last three are those of its `DeviceKind`."""

    precision: str = "float32"
    memory_bytes: int | None = None
    ms_per_work: float = 1e-7
    adapt: Callable[[Graph, Random], Graph | None] = lambda graph, rng: graph
    families: Sequence[str] | None = None


class Sampler:
    def __init__(self, space: str | None, budget_s: float, likes: Sequence[liked.LikeModel] = ()) -> None:
        space = "rcnet" if space == "rcnet-small" else space
        if space is not None and space not in FAMILIES:
            raise InputError(f"Unknown space {space!r}. Choose --space from: {', '.join(FAMILIES)}.")
        self.families = ([space] if space else []) + ([liked.FAMILY] if likes else [])
        self.families = self.families or [name for name, (_, share) in FAMILIES.items() if share]
        self._shares = {name: FAMILIES[name][1] if not (space or likes) else 1 for name in self.families}
        self._likes, self._guide = likes, Guide()
        self._longest_ms = min(max(budget_s * 2.5, 10), 600)
        self._aim_at(Target())

    def prepare(self, target: Target, earlier: Iterable[Record]) -> None:
        """Takes the device, and records that its profile already has."""
        self._aim_at(target)
        self.keep_to(target.families)
        for like in self._likes:
            like.check_precision(target.precision)
        for record in earlier:
            self.observe(record)

    def keep_to(self, families: Sequence[str] | None) -> None:
        self.families = [name for name in self.families if not families or name in (*families, liked.FAMILY)]
        if not self.families:
            raise InputError(f"This device cannot run that space. Choose --space from: {', '.join(families or ())}.")

    def draw(self, rng: Random, left_s: float = inf) -> Subject:
        """Of a few graphs of one family and size, the one whose time is least sure."""
        affordable_ms = max(left_s * 1000 / CALLS_IN_ALL, 1)
        (family,) = rng.choices(self.families, [self._shares[name] for name in self.families])
        if family == liked.FAMILY:
            return self._in_precision(self._draw_like(min(3 * self._longest_ms, affordable_ms), rng))
        lone = rng.random() < _LONE_SHARE
        # Most graphs are quick, so that there are many. A few are large, so that caches overflow as in real networks.
        large = rng.random() < (0.3 if family == "stereo" else 0.12)
        most_ms = min(self._longest_ms * (1 if large else log_uniform(rng, 0.05, 0.3)), affordable_ms)
        span_ms = most_ms / 4 if large and not lone else 0, most_ms
        rivals = [self._in_precision(self._draw_random(family, lone, *span_ms, rng)) for _ in range(_RIVALS)]
        return max(rivals, key=lambda subject: self._guide.doubt(subject.record.graph))

    def observe(self, record: Record) -> None:
        if record.call:
            self._guide.observe(record)
            if not record.lone:
                self._ms_per_work.append(record.call.latency_ms / _work(record.graph))

    def estimate_ms(self, graph: Graph) -> float:
        return _work(graph) * statistics.median(self._ms_per_work)

    def _aim_at(self, target: Target) -> None:
        self._target, self._ms_per_work = target, deque([target.ms_per_work], maxlen=25)
        self._most_bytes = min(_MOST_BYTES, (target.memory_bytes or inf) / 2)

    def _draw_random(self, family: str, lone: bool, least_ms: float, most_ms: float, rng: Random) -> Subject:
        for _ in range(_MOST_DRAWS):
            if (graph := self._target.adapt(FAMILIES[family][0](rng), rng)) is None:
                continue
            if lone:
                graph = lone_kernel(graph, rng)
            small = graph.parameters <= _MOST_PARAMETERS and memory_bytes(graph) - _RUNTIME_BYTES <= self._most_bytes
            if small and least_ms <= self.estimate_ms(graph) <= most_ms:
                return Subject(Record(graph, family, lone))
            least_ms, most_ms = least_ms * 0.85, most_ms * 1.02
        raise InputError(
            f"None of {_MOST_DRAWS:,} sampled {family} graphs suits the device and fits in "
            f"{self._most_bytes / 1e6:.3g} MB of its memory. Give --like a model that it runs, or another --space."
        )

    def _draw_like(self, allowed_ms: float, rng: Random) -> Subject:
        like = rng.choice(self._likes)
        while self.estimate_ms((subject := like.draw(rng)).record.graph) > allowed_ms:
            allowed_ms *= 1.3
        return subject

    def _in_precision(self, subject: Subject) -> Subject:
        record = subject.record
        if self._target.precision != "int8" or record.graph.runs_in_int8:
            return subject
        return Subject(Record(quantise(record.graph), record.family, record.lone))
