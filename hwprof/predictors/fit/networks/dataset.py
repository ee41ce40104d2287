"""Whole networks as counts of their distinct kernels, for fitting without any kernel's own time."""

import zlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hwprof.graph.graph import Graph
from hwprof.graph.kernel import Kernel
from hwprof.predictors.features import COLUMNS, Context, describe_all
from hwprof.predictors.model.latency import LatencyModel, kernel_key, with_waits

# The kind that stands for a call's overhead.
CALL = "call"


@dataclass(frozen=True)
class Sums:
    """`counts` has a row for each network and a column for each entry of `kinds`, `rows` and `previous_ms`.

    Networks with the same kernels have the same `identity`.
    """

    counts: sparse.csr_array
    kinds: np.ndarray
    rows: np.ndarray
    previous_ms: np.ndarray
    identity: np.ndarray
    macs: np.ndarray

    def __len__(self) -> int:
        return len(self.macs)

    def __getitem__(self, networks: np.ndarray) -> "Sums":
        """Only these networks, and only the kernels in them."""
        counts = self.counts[networks]
        used = np.unique(counts.indices)
        kernels = self.kinds[used], self.rows[used], self.previous_ms[used]
        return Sums(counts[:, used], *kernels, self.identity[networks], self.macs[networks])


def build_sums(networks: Iterable[tuple[Graph, bool]], latency_model: LatencyModel) -> Sums:
    """Takes each graph with whether a call's overhead is in its time.

    `latency_model` splits it, and gives the earlier predictions.
    """
    slots: dict[Hashable, int] = {}
    distinct: list[tuple[Kernel, Context]] = []
    used, calls_ms, macs = [], [], []
    for graph, has_call in networks:
        kernels, context, call_ms = latency_model.split(graph)
        keys = [kernel_key(kernel, context) for kernel in kernels]
        for key, kernel in zip(keys, kernels, strict=True):
            if slots.setdefault(key, len(slots)) == len(distinct):
                distinct.append((kernel, context))
        used.append(np.array([slots[key] for key in keys]))
        calls_ms.append(call_ms if has_call else None)
        macs.append(sum(kernel.macs for kernel in kernels))
    rows = describe_all(distinct)
    kinds = np.array([kernel.kind for kernel, _ in distinct])
    running_ms, launches_ms = latency_model.times([kernel for kernel, _ in distinct], rows)
    if launches_ms is not None:
        # A kernel's earlier price includes its usual wait for the host.
        spent = np.concatenate([with_waits(running_ms[slots], launches_ms[slots]) for slots in used])
        running_ms = np.bincount(np.concatenate(used), spent) / np.bincount(np.concatenate(used))
    # Each network's call is one more kernel: a launch with nothing to do.
    called = [index for index, call_ms in enumerate(calls_ms) if call_ms is not None]
    call_rows = np.outer(np.ones(len(called)), np.array(COLUMNS) == "launch")
    owners = np.concatenate([np.repeat(np.arange(len(used)), list(map(len, used))), np.array(called, int)])
    places = np.concatenate([*used, len(distinct) + np.arange(len(called))])
    return Sums(
        sparse.coo_array((np.ones(len(owners)), (owners, places))).tocsr(),
        np.append(kinds, [CALL] * len(called)) if called else kinds,
        np.vstack([rows, call_rows]),
        np.append(running_ms, np.array([calls_ms[index] for index in called], float)),
        np.array([zlib.crc32(np.sort(slots).tobytes()) for slots in used]),
        np.array(macs, float),
    )
