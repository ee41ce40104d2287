"""The overhead of a call: the part of its time that lies outside every kernel."""

from hwprof.graph.graph import Graph
from hwprof.predictors.context import NetworkContext, evicted_share

# The overhead is a sum of these amounts, each at a fitted rate.
CALL_TERMS = (
    "call", "kernels", "input_bytes", "output_bytes", "cold_call", "colder_call", "cold_kernels", "tensors",
    "further_output_bytes", "huge_output_bytes", "evicted_call", "evicted_kernels", "evicted_bytes",
)  # fmt: skip

# A long call lets the runtime's own code fall out of the cache. Two ramps over the call's work stand for that.
_COLD_LOG_WORK = 24
_COLDER_LOG_WORK = 27
_RAMP_OCTAVES = 4
_HUGE_BYTES = 16 << 20


def call_amounts(graph: Graph, kernel_count: int, context: NetworkContext) -> tuple[float, ...]:
    """Returns the amount of each of the `CALL_TERMS` in one call of the graph."""
    input_bytes = sum([tensor.bytes for tensor in graph.inputs])
    outputs = [tensor.bytes for tensor in graph.outputs]
    output_bytes = sum(outputs)
    # The allocator reuses the memory of one output of moderate size. More than that comes fresh from the system.
    further_bytes = output_bytes - max(outputs, default=0)
    huge_bytes = max(output_bytes - _HUGE_BYTES, 0)
    tensors = len(graph.inputs) + len(outputs)
    cold = min(max(context.log_work - _COLD_LOG_WORK, 0), _RAMP_OCTAVES)
    colder = min(max(context.log_work - _COLDER_LOG_WORK, 0), _RAMP_OCTAVES)
    # A short call that streams many weights, as a decoder's does, empties the cache too.
    evicted = evicted_share(context.log_footprint, log_cache_bytes=25)
    return (
        1,
        kernel_count,
        input_bytes,
        output_bytes,
        cold,
        colder,
        kernel_count * cold,
        tensors,
        further_bytes,
        huge_bytes,
        evicted,
        kernel_count * evicted,
        (input_bytes + output_bytes) * evicted,
    )
