"""Turns records that have their kernels' own times into arrays for fitting, and splits those into folds."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hwprof.data.records import Record, least_direct
from hwprof.graph.fusion import FusionRules, learn_fusion
from hwprof.graph.kernel import Kernel, head_of
from hwprof.predictors.context import CONTEXT_COLUMNS, NetworkContext, context_of
from hwprof.predictors.features import columns, describe_all
from hwprof.predictors.fit.kernels.roofline import KernelSamples
from hwprof.predictors.model.call import CALL_TERMS, call_amounts
from hwprof.predictors.model.kernel_model import LEAST_MS
from hwprof.predictors.model.launches import with_waits

FOLDS = 3
# With fewer, what a network does to its kernels cannot be told from which network it is.
MANY_NETWORKS = 20
_FEWEST_SHAPES = 19
# A lone kernel keeps its weights in cache, so it counts as no more than a small part of a network.
_LONE_SHARE = 0.05
# Kernels are turned into rows in batches of about this size, so that their graphs can be freed.
_KERNELS_AT_ONCE = 10_000


@dataclass(frozen=True)
class KernelDataset:
    """A profile's graphs and their timed kernels. A graph is a whole network or a lone kernel.

    Attributes:
        rules: The fusion rules by which the graphs were split into kernels.
        source: The least direct source of the records.
        samples: Each kernel's description and time. The kernels are in running order, one graph after another.
        launches: The same with the host's time for queueing each kernel, on a device where that overlaps.
        kinds: Each kernel's kind.
        shapes: A number for each kernel, counted from 0, which is equal for the same operator on the same inputs.
        graph_index: For each kernel, the index of its graph.
        kernel_fold: The fold in which each kernel is tested.
        call_ms: Each graph's measured latency.
        call_amounts: In shape (graphs, len(CALL_TERMS)). A row is zero if the call's overhead was not timed.
        macs: Each graph's MACs.
        is_network: Whether each graph is a whole network.
        graph_fold: The fold of each graph.
        visits_ms: The times of each graph's visits, or none if it had only one.
        split_by_shape: Whether the networks are too few to hold some out, so that kernels are split by shape alone.
    """

    rules: FusionRules
    source: str
    samples: KernelSamples
    launches: KernelSamples | None
    kinds: np.ndarray
    shapes: np.ndarray
    graph_index: np.ndarray
    kernel_fold: np.ndarray
    call_ms: np.ndarray
    call_amounts: np.ndarray
    macs: np.ndarray
    is_network: np.ndarray
    graph_fold: np.ndarray
    visits_ms: list[Sequence[float]]
    split_by_shape: bool

    @property
    def scored(self) -> np.ndarray:
        """A mask of the graphs on which a predictor is scored: the networks or, with too few of those, all."""
        return self.is_network | self.split_by_shape

    @property
    def can_be_split(self) -> bool:
        """Whether there are enough shapes to cross-validate, and kernels with MACs to fit in every fold."""
        has_macs = self.samples.column("macs") > 0
        shape_count = self.shapes.max() + 1
        return shape_count >= _FEWEST_SHAPES and all(has_macs[fitted].any() for fitted, _ in self.splits())

    def splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields, for each fold, a mask of the kernels to fit and one of those to test.

        No shape is on both sides, nor any graph unless `split_by_shape`.
        """
        for fold in range(FOLDS):
            tested = self.kernel_fold == fold
            yield ~np.isin(self.shapes, self.shapes[tested]), tested

    def sum_by_graph(self, kernel_values: np.ndarray) -> np.ndarray:
        """Returns, for each graph, the sum of its kernels' values."""
        return np.bincount(self.graph_index, kernel_values, len(self.call_ms))

    def busy_ms(self, kernels_ms: np.ndarray, launches_ms: np.ndarray | None) -> np.ndarray:
        """Returns, for each graph, the time from its first launch to the end of its last kernel."""
        if launches_ms is None:
            return self.sum_by_graph(kernels_ms)
        starts = np.flatnonzero(np.diff(self.graph_index)) + 1
        graphs = zip(np.split(kernels_ms, starts), np.split(launches_ms, starts), strict=True)
        return np.array([with_waits(running, launches).sum() for running, launches in graphs])


def build_dataset(records: Iterable[Record], drops_dead_nodes: bool = True) -> KernelDataset:
    """Returns the data set of records that have kernels' timings.

    It reads the records twice: to learn the fusion rules, and then to split the graphs by them. `drops_dead_nodes` goes
    into the rules for predicting; the records' own dead nodes are always left out.
    """
    rules = learn_fusion((record.graph, [kernel.nodes for kernel in record.kernels]) for record in records)
    builder = _DatasetBuilder(rules)
    for record in records:
        builder.add(record)
    return replace(builder.build(), rules=replace(rules, drops_dead_nodes=drops_dead_nodes))


class _GraphEntry(NamedTuple):
    """What is kept of one graph. `identity` is a hash of its kernels' shapes; the rest is as in `KernelDataset`."""

    kernel_count: int
    call_ms: float
    call_amounts: tuple[float, ...]
    macs: int
    is_network: bool
    identity: int
    visits_ms: Sequence[float]


class _DatasetBuilder:
    """Gathers records one at a time, without keeping their graphs."""

    def __init__(self, rules: FusionRules) -> None:
        self._rules = rules
        self._sources: set[str] = set()
        self._graphs: list[_GraphEntry] = []
        self._shape_numbers: dict[str, int] = {}
        self._undescribed: list[tuple[Kernel, NetworkContext]] = []
        self._row_batches: list[np.ndarray] = []
        # For each kernel: its kind, the number of its shape, and its milliseconds for running and for launching.
        self._kinds: list[str] = []
        self._shapes: list[int] = []
        self._times_ms: list[tuple[float, float]] = []

    def add(self, record: Record) -> None:
        """Adds one record's graph and its kernels."""
        call = record.call
        assert call
        graph = record.graph
        context = context_of(graph)
        kernels = self._rules.kernels(graph)
        if record.lone and call.device_only:
            # An operator from a table was timed without the conversion of its inputs and outputs.
            kernels = [kernel for kernel in kernels if kernel.nodes]
        has_launches = any(kernel.timing and kernel.timing.launch_ms for kernel in record.kernels)
        launches_ms = kernel_times(record, kernels, "launch_ms") if has_launches else [LEAST_MS] * len(kernels)
        shape_keys = [_shape_key(kernel) for kernel in kernels]

        self._times_ms += zip(kernel_times(record, kernels), launches_ms, strict=True)
        self._kinds += [kernel.kind for kernel in kernels]
        self._shapes += [self._shape_numbers.setdefault(key, len(self._shape_numbers)) for key in shape_keys]
        self._sources.add(record.source)
        self._graphs.append(
            _GraphEntry(
                kernel_count=len(kernels),
                call_ms=call.latency_ms,
                call_amounts=(0,) * len(CALL_TERMS) if call.device_only else call_amounts(graph, len(kernels), context),
                macs=graph.macs,
                is_network=not record.lone,
                identity=zlib.crc32(" ".join(shape_keys).encode()),
                visits_ms=call.samples_ms if len(call.samples_ms) > 1 else (),
            )
        )
        self._undescribed += [(kernel, context) for kernel in kernels]
        if len(self._undescribed) >= _KERNELS_AT_ONCE:
            self._describe()

    def build(self) -> KernelDataset:
        """Returns the data set of all that was added. It can be called only once."""
        self._describe()
        rows = np.vstack(self._row_batches)
        self._row_batches.clear()
        graphs = self._graphs
        graph_index = np.repeat(np.arange(len(graphs)), [graph.kernel_count for graph in graphs])
        call_ms = np.array([graph.call_ms for graph in graphs], float)
        is_network = np.array([graph.is_network for graph in graphs])
        if is_network.sum() < MANY_NETWORKS:
            rows[:, columns(CONTEXT_COLUMNS)] = 0

        running_ms, launches_ms = np.array(self._times_ms).T
        shares = running_ms / call_ms[graph_index] * np.where(is_network, 1, _LONE_SHARE)[graph_index]
        launches = None
        if (launches_ms > LEAST_MS).any():
            launches = KernelSamples(rows=rows, latency_ms=launches_ms, share=launches_ms / call_ms[graph_index])

        shapes = np.array(self._shapes)
        graph_fold = self._graph_folds()
        split_by_shape = len(set(graph_fold[is_network])) < FOLDS
        return KernelDataset(
            rules=self._rules,
            source=least_direct(self._sources),
            samples=KernelSamples(rows=rows, latency_ms=running_ms, share=shares),
            launches=launches,
            kinds=np.array(self._kinds),
            shapes=shapes,
            graph_index=graph_index,
            kernel_fold=self._shape_folds()[shapes] if split_by_shape else graph_fold[graph_index],
            call_ms=call_ms,
            call_amounts=np.array([graph.call_amounts for graph in graphs], float),
            macs=np.array([graph.macs for graph in graphs], float),
            is_network=is_network,
            graph_fold=graph_fold,
            visits_ms=[graph.visits_ms for graph in graphs],
            split_by_shape=split_by_shape,
        )

    def _describe(self) -> None:
        self._row_batches.append(describe_all(self._undescribed))
        self._undescribed.clear()

    def _graph_folds(self) -> np.ndarray:
        """Returns each graph's fold.

        The distinct graphs are dealt out in turn, the lone kernels and then the networks, each in the order of their
        hashes. That fills every fold, and keeps a repeated graph in one.
        """
        keys = [(graph.is_network, graph.identity) for graph in self._graphs]
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        return np.array([ranks[key] % FOLDS for key in keys])

    def _shape_folds(self) -> np.ndarray:
        """Returns the fold of each shape's number. The shapes are dealt out in turn, in the order of their hashes."""
        hashes = np.array([zlib.crc32(key.encode()) for key in self._shape_numbers])
        ranks = hashes.argsort().argsort()
        return ranks % FOLDS


def _shape_key(kernel: Kernel) -> str:
    """Returns text that is equal for the same operator on the same inputs. Its hash decides the folds."""
    return f"{kernel.head.op}{kernel.head.inputs}" if kernel.nodes else f"{kernel.kind}{kernel.output.shape}"


def kernel_times(record: Record, kernels: Sequence[Kernel], field: str = "latency_ms") -> list[float]:
    """Returns the measured time of each of `kernels`, which are the record's graph as the fusion rules split it.

    Where the runtime fused otherwise than the rules say, its kernel's time goes to the one that has its main node.
    `field` names the time in a `Timing`: "latency_ms" or "launch_ms".
    """
    nodes = {node.name: node for node in record.graph.nodes}
    measured_ms: dict[str, float] = defaultdict(float)
    for launched in record.kernels:
        if launched.timing:
            group = [nodes[name] for name in launched.nodes if name in nodes]
            # The conversion of an input or output has a name, but no nodes.
            main_name = head_of(group).name if group else launched.nodes[0]
            measured_ms[main_name] += getattr(launched.timing, field) or 0
    times_ms = []
    for kernel in kernels:
        names = [node.name for node in kernel.nodes] or [kernel.name]
        times_ms.append(sum(measured_ms[name] for name in names))
    _share_among_slices(kernels, times_ms)
    return [max(time_ms, LEAST_MS) for time_ms in times_ms]


def _share_among_slices(kernels: Sequence[Kernel], times_ms: list[float]) -> None:
    """Spreads the time of a tensor's slices over them by size, in place, if any of them has none.

    A runtime may run them all as one Split kernel, under the name of one.
    """
    slices_by_tensor = defaultdict(list)
    for index, kernel in enumerate(kernels):
        if kernel.kind == "slice" and kernel.output.elements:
            slices_by_tensor[kernel.inputs[0].name].append(index)
    for indices in slices_by_tensor.values():
        if all(times_ms[index] for index in indices):
            continue
        total_ms = sum(times_ms[index] for index in indices)
        ms_per_element = total_ms / sum(kernels[index].output.elements for index in indices)
        for index in indices:
            times_ms[index] = ms_per_element * kernels[index].output.elements
