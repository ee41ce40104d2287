"""Turns a profile's records into arrays for fitting, and splits them."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hwprof.data.records import Record
from hwprof.graph.fusion import FusionRules, learn_fusion
from hwprof.graph.kernel import Kernel, head_of
from hwprof.predictors.features import context_of, describe_all
from hwprof.predictors.kind_model import LEAST_MS
from hwprof.predictors.physical import Samples
from hwprof.predictors.pricing import call_amounts
from hwprof.predictors.queueing import with_waits

FOLDS = 3
# A lone kernel keeps its weights in cache, so it counts as no more than a small part of a network.
_LONE_SHARE = 0.05


@dataclass(frozen=True)
class Dataset:
    """`samples`, `kinds`, `shapes` and `owner` have an entry for each kernel; the other arrays one for each graph.

    `launches` is like `samples`, but holds the host's time for queueing each kernel, where that overlaps.
    """

    rules: FusionRules
    samples: Samples
    kinds: np.ndarray
    shapes: np.ndarray
    owner: np.ndarray
    call_ms: np.ndarray
    call_amounts: np.ndarray
    macs: np.ndarray
    is_network: np.ndarray
    fold: np.ndarray
    launches: Samples | None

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
        return len(set(self.fold[self.is_network])) == FOLDS and all(computes[fit].any() for fit, _ in self.splits())

    def splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Masks of kernels to fit and to test. No graph, and no shape, is on both sides."""
        for fold in range(FOLDS):
            tested = self.fold[self.owner] == fold
            yield ~np.isin(self.shapes, self.shapes[tested]), tested


def build_dataset(records: Sequence[Record]) -> Dataset:
    """Takes records that have timings."""
    rules = learn_fusion((record.graph, [kernel.nodes for kernel in record.kernels]) for record in records)
    described, latencies, shares, owners, shapes, amounts, calls, identities = [], [], [], [], [], [], [], []
    launches: list[float] = []
    queues = any(k.timing and k.timing.launch_ms for record in records for k in record.kernels)
    for index, record in enumerate(records):
        assert record.call
        kernels, context = rules.kernels(record.graph), context_of(record.graph)
        times = kernel_times(record, kernels)
        described += [(kernel, context) for kernel in kernels]
        latencies += times
        launches += kernel_times(record, kernels, "launch_ms") if queues else []
        shares += [time / record.call.latency_ms * (_LONE_SHARE if record.lone else 1) for time in times]
        owners += [index] * len(kernels)
        keys = list(map(_shape_key, kernels))
        shapes += keys
        amounts.append(call_amounts(record.graph, len(kernels), context))
        calls.append(record.call.latency_ms)
        identities.append((not record.lone, zlib.crc32(" ".join(keys).encode())))
    # Dealing out the distinct graphs in turn fills every fold, and keeps a repeated graph in one.
    folds = {identity: position % FOLDS for position, identity in enumerate(sorted(set(identities)))}
    rows = describe_all(described)
    return Dataset(
        rules,
        Samples(rows, np.array(latencies), np.array(shares)),
        np.array([kernel.kind for kernel, _ in described]),
        np.unique(shapes, return_inverse=True)[1],
        np.array(owners),
        np.array(calls),
        np.array(amounts),
        np.array([record.graph.macs for record in records], dtype=float),
        np.array([not record.lone for record in records]),
        np.array([folds[identity] for identity in identities]),
        Samples(rows, np.array(launches), np.array(launches) / np.array(calls)[owners]) if queues else None,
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
    return [
        max(sum(measured[name] for name in [node.name for node in kernel.nodes] or [kernel.name]), LEAST_MS)
        for kernel in kernels
    ]
