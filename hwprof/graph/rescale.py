"""The same network at another input size, batch and width."""

from collections.abc import Callable
from dataclasses import replace
from math import isqrt
from typing import Any

from hwprof.errors import ShapeError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.graph import Graph, Tensor
from hwprof.graph.ops import Op, Shape
from hwprof.graph.ops.base import require

# An image's axis of up to this size is taken for its channels, which may come first or last.
_MOST_IMAGE_CHANNELS = 8
_SMALLEST_LARGE_PRIME = 7
# The fields of operators that hold sizes of tensors.
_SIZE_FIELDS = ("shape", "starts", "stops", "channels", "groups", "features")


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


def large_prime_factors(graph: Graph) -> list[int]:
    """Returns the primes from 7 on that divide a size of a graph's inputs. They mostly count pixels or tokens."""
    primes = set()
    for size in {size for tensor in graph.inputs for size in tensor.shape}:
        for divisor in range(2, isqrt(size) + 1):
            while size % divisor == 0:
                primes.add(divisor)
                size //= divisor
        primes.add(size)
    return sorted(prime for prime in primes if prime >= _SMALLEST_LARGE_PRIME)


def with_factor_replaced(graph: Graph, prime: int, factor: int) -> Graph:
    """Returns the graph with `factor` in place of `prime` in every size, or raises `ShapeError` if that does not fit.

    Unlike `rescale`, it keeps every product of sizes true, so any reshape still fits: with 8 for 7, windows of 7×7
    pixels in a map of 56×56 become windows of 8×8 in one of 64×64. A sum of sizes may not.
    """

    def replaced(size: Any) -> Any:
        if isinstance(size, tuple):
            return tuple(map(replaced, size))
        return replaced(size // prime) * factor if size > 0 and size % prime == 0 else size

    builder = GraphBuilder()
    tensors = {tensor.name: builder.input(tensor.name, replaced(tensor.shape), tensor.dtype) for tensor in graph.inputs}
    for node in graph.nodes:
        op = replace(node.op, **{name: replaced(size) for name, size in vars(node.op).items() if name in _SIZE_FIELDS})
        result = builder.add(op, *(tensors[tensor.name] for tensor in node.inputs), name=node.name)
        # An opaque operator cannot check its own shapes, so those of all results must follow the rule.
        require(result.shape == replaced(node.output.shape), f"a sum of sizes has the factor {prime}")
        tensors[node.name] = result
    return builder.build(*(tensors[tensor.name] for tensor in graph.outputs))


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
