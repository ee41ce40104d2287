"""The same network at another input size, batch and width."""

from collections.abc import Callable
from dataclasses import replace

from hwprof.errors import ShapeError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.graph import Graph, Tensor
from hwprof.graph.ops import Op, Shape

# An image's axis of up to this size is taken for its channels, which may come first or last.
_MOST_IMAGE_CHANNELS = 8


def rescale(graph: Graph, batch: int, resized: Callable[[int], int], width: float) -> Graph:
    """Returns a variation of a graph. A node that no longer fits is left out, with all that follows it.

    Args:
        graph: The network to vary.
        batch: The factor for the first axis of its inputs.
        resized: Gives the new size for each spatial size of its inputs.
        width: The factor for the channels of its convolutions.
    """
    builder = GraphBuilder()
    constants = {node.name: node.op for node in graph.nodes if not node.inputs}
    # The new graph's tensors, by their names in the old one.
    tensors: dict[str, Tensor] = {}
    for tensor in graph.inputs:
        shape = _input_shape(tensor.shape, batch, resized)
        tensors[tensor.name] = builder.input(f"input{len(tensors)}", shape, tensor.dtype)

    for node in graph.nodes:
        computed = [tensor for tensor in node.inputs if not tensor.constant]
        if not computed or isinstance(node.op, ops.Opaque) or any(tensor.name not in tensors for tensor in computed):
            continue
        old = computed[0].shape
        new = tensors[computed[0].name].shape
        inputs = []
        for tensor in node.inputs:
            if tensor.constant:
                inputs.append(builder.add(_matching_constant(constants[tensor.name], node.op, old, new)))
            else:
                inputs.append(tensors[tensor.name])
        try:
            result = builder.add(node.op.rescaled(node.inputs[0].shape, inputs[0].shape, width), *inputs)
        except ShapeError:
            continue
        if result.elements:
            tensors[node.name] = result
        else:
            builder.nodes.pop()

    draft = builder.build()
    consumers = draft.consumers()
    used_inputs = tuple(tensor for tensor in draft.inputs if tensor.name in consumers)
    return Graph(used_inputs, draft.nodes, draft.ends()).without_dead_nodes()


def _input_shape(shape: Shape, batch: int, resized: Callable[[int], int]) -> Shape:
    """Scales the batch, and the sides of an image or the length of a sequence."""
    sizes = []
    for axis, size in enumerate(shape):
        is_image_side = len(shape) > 3 and size > _MOST_IMAGE_CHANNELS
        is_sequence_length = len(shape) == 3 and axis == 1
        if axis == 0:
            sizes.append(size * batch)
        elif is_image_side or is_sequence_length:
            sizes.append(resized(size))
        else:
            sizes.append(size)
    return tuple(sizes)


def _matching_constant(constant: Op, reader: Op, old: Shape, new: Shape) -> Op:
    """Gives a stored operand the new sizes of the axes along which it matched the computed operand, of shape `old`."""
    assert isinstance(constant, ops.Constant)
    rank = len(constant.shape)
    if not isinstance(reader, ops.Binary | ops.Concat) or not 0 < rank <= len(old):
        return constant
    sizes = []
    for size, old_size, new_size in zip(constant.shape, old[-rank:], new[-rank:], strict=True):
        is_broadcast = isinstance(reader, ops.Binary) and size == 1
        sizes.append(new_size if size == old_size and not is_broadcast else size)
    return replace(constant, shape=tuple(sizes))
