"""The graph that static int8 quantisation would make of a float one."""

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.graph import Graph, Node, Tensor

# Ends the name of the node that rounds a result.
ROUNDED = "~int8"


def quantise(graph: Graph) -> Graph:
    """Folds batch norms into convolutions and rounds every result, as ONNX Runtime's quantiser does by default."""
    builder, consumers = GraphBuilder(), graph.consumers()
    outputs = {tensor.name for tensor in graph.outputs}
    convolutions = {node.name for node in graph.nodes if isinstance(node.op, ops.Conv)}

    def only_reader(name: str) -> Node | None:
        return consumers[name][0] if len(consumers[name]) == 1 and name not in outputs else None

    def folds_away(node: Node) -> bool:
        source = node.inputs[0].name if isinstance(node.op, ops.BatchNorm) else ""
        return source in convolutions and only_reader(source) is not None

    def rounded(tensor: Tensor, original: Tensor, sources: tuple[str, ...] = ()) -> Tensor:
        reader = only_reader(original.name)
        waits = reader is not None and (reader.op.label in ("Relu", "Clip") or folds_away(reader))
        if waits or tensor.dtype != "float32" or tensor.constant:
            return tensor
        return builder.add(ops.Quantize(), tensor, name=original.name + ROUNDED, sources=sources)

    tensors = {tensor.name: rounded(builder.input(*tensor[:3]), tensor) for tensor in graph.inputs}
    for node in graph.nodes:
        inputs = [tensors[tensor.name] for tensor in node.inputs]
        if folds_away(node):
            result = inputs[0]
        else:
            result = builder.add(node.op, *inputs, name=node.name, sources=node.sources, shares=node.shares)
        tensors[node.name] = rounded(result, node.output, node.sources)
    return builder.build(*(tensors[tensor.name] for tensor in graph.outputs))
