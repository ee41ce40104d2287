"""Whole networks as counts of their distinct kernels, for fitting without any kernel's own time."""

import zlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hwprof.graph.graph import Graph
from hwprof.graph.kernel import Kernel
from hwprof.predictors.context import NetworkContext
from hwprof.predictors.features import COLUMNS, describe_all
from hwprof.predictors.model.latency import LatencyModel, kernel_key
from hwprof.predictors.model.launches import with_waits

# The kind that stands for a call's overhead. Each network's call is one more kernel: a launch with nothing to do.
CALL = "call"


@dataclass(frozen=True)
class NetworkDataset:
    """Networks and the distinct kernels in them. `counts @ kernels_ms` gives the networks' latencies.

    Attributes:
        counts: How often each kernel runs in each network, in shape (networks, kernels).
        kinds: Each kernel's kind.
        rows: Each kernel's description.
        previous_ms: Each kernel's latency by the earlier predictor.
        identity: A hash for each network, which is equal for networks with the same kernels.
        macs: Each network's MACs.
    """

    counts: sparse.csr_array
    kinds: np.ndarray
    rows: np.ndarray
    previous_ms: np.ndarray
    identity: np.ndarray
    macs: np.ndarray

    def __len__(self) -> int:
        return len(self.macs)

    def __getitem__(self, networks: np.ndarray) -> "NetworkDataset":
        """Returns only the networks at these indices, and only the kernels in them."""
        counts = self.counts[networks]
        used = np.unique(counts.indices)
        return NetworkDataset(
            counts=counts[:, used],
            kinds=self.kinds[used],
            rows=self.rows[used],
            previous_ms=self.previous_ms[used],
            identity=self.identity[networks],
            macs=self.macs[networks],
        )


def build_network_dataset(networks: Iterable[tuple[Graph, bool]], latency_model: LatencyModel) -> NetworkDataset:
    """Returns the data set of these networks.

    Args:
        networks: Each graph, with whether a call's overhead is in its time. They are read once.
        latency_model: What splits the graphs into kernels, and gives the earlier predictions.
    """
    index_by_key: dict[Hashable, int] = {}
    distinct: list[tuple[Kernel, NetworkContext]] = []
    # For each network, its kernels in running order, as indices into `distinct`.
    sequences: list[np.ndarray] = []
    calls_ms_by_network: dict[int, float] = {}
    macs = []
    for network, (graph, has_call) in enumerate(networks):
        kernels, context, call_ms = latency_model.split(graph)
        sequence = []
        for kernel in kernels:
            index = index_by_key.setdefault(kernel_key(kernel, context), len(distinct))
            if index == len(distinct):
                distinct.append((kernel, context))
            sequence.append(index)
        sequences.append(np.array(sequence))
        if has_call:
            calls_ms_by_network[network] = call_ms
        macs.append(sum(kernel.macs for kernel in kernels))

    distinct_kernels = [kernel for kernel, _ in distinct]
    rows = describe_all(distinct)
    previous_ms, launches_ms = latency_model.times(distinct_kernels, rows)
    if launches_ms is not None:
        previous_ms = _with_mean_waits(previous_ms, launches_ms, sequences)
    call_count = len(calls_ms_by_network)
    call_rows = np.zeros((call_count, len(COLUMNS)))
    call_rows[:, COLUMNS.index("launch")] = 1
    return NetworkDataset(
        counts=_count_kernels(sequences, len(distinct), networks_with_call=list(calls_ms_by_network)),
        kinds=np.array([kernel.kind for kernel in distinct_kernels] + [CALL] * call_count),
        rows=np.vstack([rows, call_rows]),
        previous_ms=np.append(previous_ms, np.array(list(calls_ms_by_network.values()), float)),
        identity=np.array([zlib.crc32(np.sort(sequence).tobytes()) for sequence in sequences]),
        macs=np.array(macs, float),
    )


def _with_mean_waits(running_ms: np.ndarray, launches_ms: np.ndarray, sequences: list[np.ndarray]) -> np.ndarray:
    """Returns each distinct kernel's time with its wait for the host, averaged over all the places where it runs."""
    spent_ms = np.concatenate([with_waits(running_ms[sequence], launches_ms[sequence]) for sequence in sequences])
    indices = np.concatenate(sequences)
    return np.bincount(indices, spent_ms) / np.bincount(indices)


def _count_kernels(sequences: list[np.ndarray], kernel_count: int, networks_with_call: list[int]) -> sparse.csr_array:
    """Returns `NetworkDataset.counts`. Each call has a column of its own, after those of the real kernels."""
    network_of_kernels = np.repeat(np.arange(len(sequences)), [len(sequence) for sequence in sequences])
    networks = np.concatenate([network_of_kernels, np.array(networks_with_call, int)])
    kernels = np.concatenate([*sequences, kernel_count + np.arange(len(networks_with_call))])
    # The conversion adds up repeated entries.
    return sparse.coo_array((np.ones(len(networks)), (networks, kernels))).tocsr()
