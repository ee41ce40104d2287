"""Turns one ONNX node into our operators. Each module has the handlers for one sort of node.

An operator outside ONNX's own domain goes by its full name, such as "com.microsoft.FusedConv". One that a runtime has
fused from several becomes those again, since the profile's fusion rules say what runs as one kernel.
"""

from collections.abc import Sequence

import onnx

from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.source_node import Handlers, SourceNode
from hwprof.graph.onnx_io.translate import (
    attention,
    control_flow,
    elementwise,
    indexing,
    layout,
    norms,
    products,
    quantised,
    recurrent,
    sequences,
    windows,
)
from hwprof.graph.onnx_io.values import Stored, Value

_HANDLERS: Handlers = {
    name: handler
    for module in (attention, elementwise, indexing, layout, norms, products, quantised, recurrent, windows)
    for name, handler in module.HANDLERS.items()
}
# The handlers of the operators that take or give sequences, or that have graphs of their own.
STRUCTURES = control_flow.HANDLERS | sequences.HANDLERS


def operator_name(node: onnx.NodeProto) -> str:
    """Returns the name under which a node's handler is listed."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def translate(node: SourceNode) -> Sequence[Value] | None:
    """Adds the node to the graph and returns its results, or returns None if hwprof has no operator for it."""
    handler = _HANDLERS.get(operator_name(node.proto))
    result = handler(node) if handler else None
    return [result] if isinstance(result, Tensor | Stored) else result
