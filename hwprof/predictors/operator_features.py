"""The features of a kernel that depend on which operator leads it."""

from math import prod

from hwprof.graph import ops
from hwprof.graph.graph import Layer

_ALONG_ONE_AXIS = (ops.ArgMax, ops.Softmax)
_ALONG_LAST_AXIS = (ops.Dense, ops.MatMul, ops.LayerNorm)


def geometry(op: ops.Op | None, source: ops.Shape, result: ops.Shape) -> tuple[int, int, int, int]:
    """Returns the batch, depth, channels and width of any operator, as if it were a convolution.

    The depth is the size of the axis that is read across, the channels that of the axis that is written across, and
    the width the length of a row. `source` is the shape of the first input, and `result` that of the output.
    """
    # Both get at least two axes.
    source = (1,) * (2 - len(source)) + source
    result = (1,) * (2 - len(result)) + result
    if isinstance(op, ops.Correlation):
        return source[0], source[1], op.disparities, source[-1]
    if isinstance(op, _ALONG_ONE_AXIS) and op.axis < len(source):
        return source[0], source[op.axis], source[op.axis], prod(source[op.axis + 1 :])
    if isinstance(op, _ALONG_LAST_AXIS) or (len(source) < 4 and not isinstance(op, ops.Windowed)):
        return prod(result[:-2]), source[-1], result[-1], result[-2]
    return source[0], source[1], result[1], result[-1]


def contiguous_run(layer: Layer) -> int:
    """Returns how many elements a copy or a reduction handles between two jumps in memory."""
    source = layer.inputs[0]
    result = layer.output
    match layer.op:
        case ops.Transpose(order):
            moved = [axis for axis, origin in enumerate(order) if axis != origin]
            return prod(result[max(moved, default=-1) + 1 :])
        case ops.Slice() | ops.Concat() | ops.Pad():
            changed = [axis for axis, (old, new) in enumerate(zip(source, result, strict=True)) if old != new]
            return prod(result[max(changed, default=0) :])
        case ops.Gather(axis):
            return prod(source[axis + 1 :])
        case ops.Softmax(axis) | ops.LayerNorm(axis):
            return source[axis]
        case ops.ArgMax() | ops.Reduce():
            return 1
    return result[1] if len(result) > 1 else prod(result)


def variant(layer: Layer) -> int:
    """Returns a small number that tells apart operators of one kind that run different code."""
    match layer.op:
        case ops.Pool(function=function) | ops.Reduce(function=function):
            return 1 if function == "Max" else 0
        case ops.Resize(mode=mode):
            return 0 if mode == "nearest" else 1
        case ops.Pad(mode=mode):
            return 0 if mode == "constant" else 1
        case ops.Softmax(axis) | ops.ArgMax(axis) | ops.Concat(axis):
            return len(layer.inputs[0]) - 1 - axis  # The number of axes after it.
        case ops.Slice(steps=steps):
            is_strided = max(map(abs, steps)) > 1
            cuts_batch_or_channels = layer.inputs[0][:2] != layer.output[:2]
            return (2 if is_strided else 0) + (1 if cuts_batch_or_channels else 0)
        case ops.BatchNorm():
            return -1
        case ops.Binary():
            broadcasts = layer.inputs[0] != layer.inputs[1]
            return 2 if broadcasts else 1
    return 0
