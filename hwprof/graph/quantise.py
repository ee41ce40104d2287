"""The graph that static int8 quantisation would make of a float one."""

from dataclasses import replace

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.graph import Graph, Node, Tensor

# Ends the name of the node that rounds a result.
ROUNDED = "~int8"


def quantise(graph: Graph) -> Graph:
    """Returns the graph with batch norms folded into convolutions, and with every result rounded to int8.

    That is what ONNX Runtime's quantiser does by default.
    """
    builder = GraphBuilder()
    consumers = graph.consumers()
    outputs = {tensor.name for tensor in graph.outputs}
    convolutions = {node.name for node in graph.nodes if isinstance(node.op, ops.Conv)}

    def only_reader(name: str) -> Node | None:
        return consumers[name][0] if len(consumers[name]) == 1 and name not in outputs else None

    def is_folded_batch_norm(node: Node) -> bool:
        if not isinstance(node.op, ops.BatchNorm):
            return False
        source = node.inputs[0].name
        return source in convolutions and only_reader(source) is not None

    def rounded(tensor: Tensor, original: Tensor, sources: tuple[str, ...] = ()) -> Tensor:
        """Rounds `tensor`, which stands for the float graph's `original`, unless that is left to its reader."""
        reader = only_reader(original.name)
        rounded_after_reader = reader is not None and (reader.op.is_rectifier or is_folded_batch_norm(reader))
        if rounded_after_reader or tensor.dtype != "float32" or tensor.constant:
            return tensor
        return builder.add(ops.Quantize(), tensor, name=original.name + ROUNDED, sources=sources)

    # The new graph's tensors, by their names in the float graph.
    tensors = {}
    for tensor in graph.inputs:
        tensors[tensor.name] = rounded(builder.input(tensor.name, tensor.shape, tensor.dtype), tensor)
    for node in graph.nodes:
        inputs = [tensors[tensor.name] for tensor in node.inputs]
        if is_folded_batch_norm(node):
            result = inputs[0]
        else:
            op = ops.Dense(node.op.features, node.op.bias) if isinstance(node.op, ops.Dense) else node.op
            result = builder.add(op, *inputs, name=node.name, sources=node.sources, shares=node.shares)
        tensors[node.name] = rounded(result, node.output, node.sources)
    quantised = builder.build(*(tensors[tensor.name] for tensor in graph.outputs))
    return replace(quantised, unstored_parameters=graph.unstored_parameters)
