"""Turns a profile's records into arrays for fitting, and splits them."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hwprof.data.records import Record, least_direct
from hwprof.graph.fusion import FusionRules, learn_fusion
from hwprof.graph.kernel import Kernel, head_of
from hwprof.predictors.features import CONTEXT_COLUMNS, Context, columns, context_of, describe_all
from hwprof.predictors.fit.kernels.roofline import Samples
from hwprof.predictors.model.kernel_model import LEAST_MS
from hwprof.predictors.model.latency import CALL_TERMS, call_amounts, with_waits

FOLDS = 3
# With fewer, what a network does to its kernels cannot be told from which network it is.
MANY_NETWORKS = 20
_FEWEST_SHAPES = 18
# A lone kernel keeps its weights in cache, so it counts as no more than a small part of a network.
_LONE_SHARE = 0.05
_KERNELS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Dataset:
    """`samples`, `kinds`, `shapes`, `owner` and `kernel_fold` have an entry for each kernel; the rest for each graph.

    `launches` is like `samples`, but holds the host's time for queueing each kernel, where that overlaps.
    With too few networks to hold some out, the kernels are `split_by_shape` alone.
    """

    rules: FusionRules
    source: str
    samples: Samples
    kinds: np.ndarray
    shapes: np.ndarray
    owner: np.ndarray
    kernel_fold: np.ndarray
    call_ms: np.ndarray
    call_amounts: np.ndarray
    macs: np.ndarray
    is_network: np.ndarray
    fold: np.ndarray
    visits_ms: list[Sequence[float]]
    split_by_shape: bool
    launches: Samples | None

    @property
    def scored(self) -> np.ndarray:
        """The graphs by which a predictor is judged."""
        return self.is_network | self.split_by_shape

    def sum_by_graph(self, kernel_values: np.ndarray) -> np.ndarray:
        return np.bincount(self.owner, kernel_values, len(self.call_ms))

    def busy_ms(self, kernels_ms: np.ndarray, launches_ms: np.ndarray | None) -> np.ndarray:
        """For each graph, the time from its first launch to the end of its last kernel."""
        if launches_ms is None:
            return self.sum_by_graph(kernels_ms)
        cuts = np.flatnonzero(np.diff(self.owner)) + 1
        graphs = zip(np.split(kernels_ms, cuts), np.split(launches_ms, cuts), strict=True)
        return np.array([with_waits(*times).sum() for times in graphs])

    @property
    def can_be_split(self) -> bool:
        computes = self.samples.column("macs") > 0
        return self.shapes.max() >= _FEWEST_SHAPES and all(computes[fitted].any() for fitted, _ in self.splits())

    def splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Masks of kernels to fit and to test. No shape is on both sides, nor any graph unless `split_by_shape`."""
        for fold in range(FOLDS):
            tested = self.kernel_fold == fold
            yield ~np.isin(self.shapes, self.shapes[tested]), tested


def build_dataset(records: Iterable[Record], drops_dead_nodes: bool = True) -> Dataset:
    """Takes records that have kernels' timings, and reads them twice."""
    rules = learn_fusion((record.graph, [kernel.nodes for kernel in record.kernels]) for record in records)
    gathered = _Gathered(rules)
    for record in records:
        gathered.add(record)
    return replace(gathered.dataset(), rules=replace(rules, drops_dead_nodes=drops_dead_nodes))


class _Gathered:
    def __init__(self, rules: FusionRules) -> None:
        self._rules, self._sources = rules, set[str]()
        self._waiting: list[tuple[Kernel, Context]] = []
        self._rows: list[np.ndarray] = []
        self._kinds: list[str] = []
        self._times: list[tuple[float, float]] = []
        self._shapes: list[int] = []
        self._shape_numbers: dict[str, int] = {}
        self._graphs: list[tuple[float, ...]] = []
        self._visits_ms: list[Sequence[float]] = []

    def add(self, record: Record) -> None:
        assert record.call
        graph, call, context = record.graph, record.call, context_of(record.graph)
        kernels = [k for k in self._rules.kernels(graph) if k.nodes or not (record.lone and call.device_only)]
        queues = any(kernel.timing and kernel.timing.launch_ms for kernel in record.kernels)
        launches = kernel_times(record, kernels, "launch_ms") if queues else [LEAST_MS] * len(kernels)
        self._times += zip(kernel_times(record, kernels), launches, strict=True)
        self._kinds += [kernel.kind for kernel in kernels]
        keys = list(map(_shape_key, kernels))
        self._shapes += [self._shape_numbers.setdefault(key, len(self._shape_numbers)) for key in keys]
        amounts = (0,) * len(CALL_TERMS) if call.device_only else call_amounts(graph, len(kernels), context)
        identity = zlib.crc32(" ".join(keys).encode())
        self._graphs.append((len(kernels), call.latency_ms, graph.macs, not record.lone, identity, *amounts))
        self._visits_ms.append(call.samples_ms if len(call.samples_ms) > 1 else ())
        self._sources.add(record.source)
        self._waiting += [(kernel, context) for kernel in kernels]
        if len(self._waiting) >= _KERNELS_AT_ONCE:
            self._describe()

    def _describe(self) -> None:
        self._rows.append(describe_all(self._waiting))
        self._waiting.clear()

    def dataset(self) -> Dataset:
        self._describe()
        rows, graphs = np.vstack(self._rows), np.array(self._graphs, float)
        self._rows.clear()
        counts, call_ms, macs, networks, identity = graphs[:, :5].T
        owner, is_network = np.repeat(np.arange(len(graphs)), counts.astype(int)), networks > 0
        if is_network.sum() < MANY_NETWORKS:
            rows[:, columns(CONTEXT_COLUMNS)] = 0
        latency_ms, launches_ms = np.array(self._times).T
        share = latency_ms / call_ms[owner] * np.where(is_network, 1, _LONE_SHARE)[owner]
        # Dealing out the distinct graphs in turn fills every fold, and keeps a repeated graph in one.
        fold = np.unique(is_network * 2.0**32 + identity, return_inverse=True)[1] % FOLDS
        by_shape, shapes = len(set(fold[is_network])) < FOLDS, np.array(self._shapes)
        shape_folds = np.array([zlib.crc32(key.encode()) for key in self._shape_numbers]).argsort().argsort() % FOLDS
        return Dataset(
            self._rules,
            least_direct(self._sources),
            Samples(rows, latency_ms, share),
            np.array(self._kinds),
            shapes,
            owner,
            shape_folds[shapes] if by_shape else fold[owner],
            call_ms,
            graphs[:, 5:],
            macs,
            is_network,
            fold,
            self._visits_ms,
            by_shape,
            Samples(rows, launches_ms, launches_ms / call_ms[owner]) if (launches_ms > LEAST_MS).any() else None,
        )


def _shape_key(kernel: Kernel) -> str:
    return f"{kernel.head.op}{kernel.head.inputs}" if kernel.nodes else f"{kernel.kind}{kernel.output.shape}"


def kernel_times(record: Record, kernels: Sequence[Kernel], time: str = "latency_ms") -> list[float]:
    """Where the runtime fused otherwise than the rules say, its kernel's time goes to ours that has its main node."""
    nodes = {node.name: node for node in record.graph.nodes}
    measured: dict[str, float] = defaultdict(float)
    for launched in record.kernels:
        if launched.timing:
            group = [nodes[name] for name in launched.nodes if name in nodes]
            measured[head_of(group).name if group else launched.nodes[0]] += getattr(launched.timing, time) or 0
    times = [
        sum(measured[name] for name in [node.name for node in kernel.nodes] or [kernel.name]) for kernel in kernels
    ]
    for parts in _splits(kernels):
        if not all(times[index] for index in parts):
            per_element = sum(times[index] for index in parts) / sum(kernels[index].output.elements for index in parts)
            for index in parts:
                times[index] = per_element * kernels[index].output.elements
    return [max(time, LEAST_MS) for time in times]


def _splits(kernels: Sequence[Kernel]) -> Iterable[list[int]]:
    """The places of the slices of each tensor. A runtime may run them as one kernel, under one's name."""
    slices = defaultdict(list)
    for index, kernel in enumerate(kernels):
        if kernel.kind == "slice" and kernel.output.elements:
            slices[kernel.inputs[0].name].append(index)
    return slices.values()
