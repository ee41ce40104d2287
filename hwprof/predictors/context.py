"""The context of a kernel: what the rest of its network does to the caches, and the columns that say so."""

from functools import lru_cache
from math import log2
from typing import NamedTuple

from hwprof.graph.graph import ITEM_BYTES, Graph

# The columns that depend on the rest of the network.
CONTEXT_COLUMNS = (
    "weights_past_1m", "weights_past_16m", "weights_past_32m", "cold_launch", "cold_weights", "log_footprint",
    "log_work", "unstreamed_weights", "streaming",
)  # fmt: skip
_CACHED_CONTEXTS = 4096
# The work of a call is its MACs, and this many more for each element that is computed or stored as a weight.
_WORK_PER_ELEMENT = 8
# Beyond these, a larger network slows its kernels no further.
_MOST_LOG_FOOTPRINT = 26.5
_MOST_LOG_WORK = 32
# From this much work on, a kernel's code and weights begin to leave the cache between two calls.
_COLD_LOG_WORK = 25
_OCTAVES_TO_FULLY_COLD = 4


class NetworkContext(NamedTuple):
    """What the rest of a network does to a kernel: logarithms, to half an octave, up to where they stop mattering.

    Attributes:
        log_footprint: The bytes that a call touches. They decide which cache holds the weights.
        log_work: The work of a call, which stands for its length. The longer it is, the more of a shared cache other
            programs take back between two runs of one kernel.
        streaming: Whether most of that work is reading weights, as for one token of a decoder. Memory then runs at its
            steady rate, which is higher than for one cold layer at the end of a long computation.
    """

    log_footprint: float
    log_work: float
    streaming: bool


def context_of(graph: Graph) -> NetworkContext:
    """Returns the context that all of a graph's kernels share."""
    # Shared weights count each time: an ONNX file is read without tracking them, and must get the same prediction.
    parameters = macs = elements = 0
    largest = 1
    tables = set()
    in_file = set()
    for _, layer, inputs, _, sources, _ in graph.nodes:  # One plain loop, since a search calls this for each candidate.
        if not sources:
            parameters += layer.parameters
        elif (sources, layer) not in in_file:  # The turns of a loop repeat one node of the file, with its weights.
            in_file.add((sources, layer))
            parameters += layer.parameters
        if not inputs:
            continue
        macs += layer.macs
        elements += layer.elements
        if layer.elements > largest:
            largest = layer.elements
        if layer.kind == "gather" and inputs[0].constant:
            tables.add(inputs[0])
    # A call reads only a few rows of an embedding table.
    parameters -= sum([table.elements for table in tables if table.elements > 1])
    # All the weights, and an input and an output as large as the largest tensor.
    footprint = ITEM_BYTES["float32"] * (parameters + 2 * largest)
    work = macs + _WORK_PER_ELEMENT * (elements + parameters)
    log_footprint = min(round(2 * log2(footprint + 1)) / 2, _MOST_LOG_FOOTPRINT)
    log_work = min(round(2 * log2(work + 1)) / 2, _MOST_LOG_WORK)
    return NetworkContext(log_footprint, log_work, streaming=2 * _WORK_PER_ELEMENT * parameters > work)


@lru_cache(maxsize=_CACHED_CONTEXTS)
def context_columns(context: NetworkContext, weight_bytes: int) -> dict[str, float]:
    """Returns the `CONTEXT_COLUMNS`: how much of the kernel the rest of the network pushes out of the caches."""
    log_footprint, log_work, streaming = context
    coldness = min(max((log_work - _COLD_LOG_WORK) / _OCTAVES_TO_FULLY_COLD, 0), 1)
    return {
        "log_footprint": log_footprint,
        "log_work": log_work,
        "weights_past_1m": weight_bytes * evicted_share(log_footprint, log_cache_bytes=20),
        "weights_past_16m": weight_bytes * evicted_share(log_footprint, log_cache_bytes=24),
        "weights_past_32m": weight_bytes * evicted_share(log_footprint, log_cache_bytes=25),
        "cold_launch": coldness,
        "cold_weights": weight_bytes * coldness,
        "unstreamed_weights": 0 if streaming else weight_bytes * coldness,
        "streaming": streaming,
    }


def evicted_share(log_footprint: float, log_cache_bytes: float) -> float:
    """Returns the share of the weights that a cache cannot keep between calls.

    It rises from none, at a footprint of half the cache, to all, at twice the cache.
    """
    return min(max((log_footprint - log_cache_bytes + 1) / 2, 0), 1)
