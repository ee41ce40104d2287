"""The overhead of a call: the part of its time that lies outside every kernel."""

from hwprof.graph.graph import Graph
from hwprof.predictors.features import NetworkContext

# The overhead is a sum of these amounts, each at a fitted rate.
CALL_TERMS = ("call", "kernels", "input_bytes", "output_bytes", "cold_call", "colder_call", "cold_kernels")

# A long call lets the runtime's own code fall out of the cache. Two ramps over the call's work stand for that.
_COLD_LOG_WORK = 24
_COLDER_LOG_WORK = 27
_RAMP_OCTAVES = 4


def call_amounts(graph: Graph, kernel_count: int, context: NetworkContext) -> tuple[float, ...]:
    """Returns the amount of each of the `CALL_TERMS` in one call of the graph."""
    input_bytes = sum([tensor.bytes for tensor in graph.inputs])
    output_bytes = sum([tensor.bytes for tensor in graph.outputs])
    cold = min(max(context.log_work - _COLD_LOG_WORK, 0), _RAMP_OCTAVES)
    colder = min(max(context.log_work - _COLDER_LOG_WORK, 0), _RAMP_OCTAVES)
    return 1, kernel_count, input_bytes, output_bytes, cold, colder, kernel_count * cold
