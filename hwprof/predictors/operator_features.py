"""The features of a kernel that depend on which operator leads it."""

from functools import cache
from math import log2, prod

from hwprof.graph import ops
from hwprof.graph.graph import Layer

# The columns of `operator_columns`: amounts of work, and features for the regressors.
OPERATOR_TERMS = (
    "copies", "strided_elements", "inner_work", "heavy_work", "steps", "step_macs", "far_step_bytes", "weight_count",
)  # fmt: skip
OPERATOR_FEATURES = ("log_copy", "mode")
_NOTHING_SPECIAL = dict.fromkeys(OPERATOR_TERMS + OPERATOR_FEATURES, 0.0)

_ALONG_ONE_AXIS = (ops.ArgMax, ops.Softmax, ops.TopK, ops.CumSum)
_ALONG_LAST_AXIS = (ops.Dense, ops.MatMul, ops.LayerNorm, ops.RmsNorm)
_INTERPOLATIONS = {"nearest": 0, "linear": 1, "cubic": 2}
# Recurrent weights of more bytes than this leave the core's own cache between two steps.
_NEAR_CACHE_BYTES = 1 << 19
# Bounds the time for a window with absurd padding.
_MOST_EDGE_POSITIONS = 4096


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
    if isinstance(op, ops.Recurrent):
        return source[1], source[2], op.units, source[0]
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


def inside_shares_of(op: ops.Windowed, source: ops.Shape) -> tuple[float, ...]:
    """Returns for each axis the share of a window's taps that fall inside its input, and not on the padding."""
    rank = len(op.kernel)
    return tuple(
        map(_inside_share_along, source[2:], op.kernel, op.stride, op.dilation, op.pads[:rank], op.pads[rank:])
    )


@cache
def _inside_share_along(size: int, taps: int, stride: int, dilation: int, before: int, after: int) -> float:
    positions = (size + before + after - (taps - 1) * dilation - 1) // stride + 1
    # The taps that lie before the input and after it, at the positions near either end.
    missed = 0
    for pad, overhang in (
        (before, before),
        (after, (positions - 1) * stride + (taps - 1) * dilation + 1 - before - size),
    ):
        near_end = range(min(positions, pad // stride + 1, _MOST_EDGE_POSITIONS))
        missed += sum(min(max(-(-(overhang - index * stride) // dilation), 0), taps) for index in near_end)
    return 1 - missed / (positions * taps)


def operator_columns(layer: Layer | None, elements: int) -> dict[str, float]:
    """Returns the work that only some operators do. Each kind has its own rates, so kinds share these columns.

    - `copies`: how many separate stretches of memory it moves, and `log_copy` the length of each.
    - `strided_elements`: those that it reads along an axis which is not the last.
    - `inner_work` and `heavy_work`: its work besides MACs and bytes, on its quick path and on its slow one.
    - `steps`, `step_macs` and `far_step_bytes`: what a recurrent layer must do in turn.
    - `weight_count`: the compressed weights that it expands.
    - `mode`: which of several paths it takes.
    """
    special = _special_columns(layer, elements) if layer else None
    return _NOTHING_SPECIAL | special if special else _NOTHING_SPECIAL


def _special_columns(layer: Layer, elements: int) -> dict[str, float] | None:
    source = layer.inputs[0]
    result = layer.output
    match op := layer.op:
        case ops.Conv():
            return None
        case ops.Slice(steps=steps):
            cut = [axis for axis, step in enumerate(steps) if step != 1 or source[axis] != result[axis]]
            axis = max(cut, default=0)
            return _copies(elements, prod(result[axis + 1 :] if steps[axis] != 1 else result[axis:]))
        case ops.Concat(axis):
            return _copies(elements, prod(result[axis:]) // len(layer.inputs))
        case ops.Transpose(order):
            # Axes of size 1 move nothing.
            sized = [axis for axis in order if source[axis] > 1]
            moved = [place for place, axis in enumerate(sized) if axis != sorted(sized)[place]]
            return _copies(elements, prod(source[axis] for axis in sized[max(moved, default=-1) + 1 :]))
        case ops.Tile() | ops.Opaque("Expand"):
            aligned = (1,) * (len(result) - len(source)) + source
            repeated = [axis for axis, size in enumerate(aligned) if size != result[axis]]
            return _copies(elements, prod(aligned[max(repeated, default=0) :])) | {"mode": 1}
        case ops.Opaque("Where"):
            return {"heavy_work": elements, "mode": 2}
        case ops.GatherND(batch_axes):
            return _copies(elements, prod(source[batch_axes + layer.inputs[1][-1] :]))
        case ops.ScatterND() | ops.ScatterElements():
            return {"copies": prod(layer.inputs[1]), "inner_work": prod(layer.inputs[2])}
        case ops.Softmax(axis) | ops.ArgMax(axis) | ops.CumSum(axis):
            return {"strided_elements": prod(source) if prod(source[axis + 1 :]) > 1 else 0}
        case ops.Reduce(axes=axes, function=function):
            is_strided = prod(source[max(axes, default=0) + 1 :]) > 1
            is_plain = function in ("Mean", "Sum", "Max")
            return {
                "strided_elements": prod(source) if is_strided else 0,
                "heavy_work": 0 if is_plain else prod(source),
            }
        case ops.TopK(axis, count):
            # A heap of the largest so far, or an insertion into their sorted list.
            insertions = elements * log2(2 + source[axis] / max(count, 1))
            return {"inner_work": insertions * log2(1 + count), "heavy_work": insertions * count}
        case ops.Resize(mode=mode) | ops.GridSample(mode):
            degree = _INTERPOLATIONS.get(mode, 1)
            return {
                "inner_work": elements * min(degree, 1),
                "heavy_work": elements if degree > 1 else 0,
                "mode": degree,
            }
        case ops.STFT(length):
            # Only a power of two is sure to get a fast transform.
            is_fast = length.bit_count() == 1
            samples = result[0] * result[1] * length
            return {
                "inner_work": samples * log2(length),
                "strided_elements": 0 if is_fast else samples * log2(length),
                "heavy_work": 0 if is_fast else samples * length,
                "mode": is_fast,
            }
        case ops.Recurrent():
            turns = result[0] * op.directions
            weights = op.gates * op.units**2
            return {
                "steps": turns,
                "step_macs": elements * op.gates * op.units,
                "far_step_bytes": turns * max(4 * weights - _NEAR_CACHE_BYTES, 0),
                "inner_work": elements * op.gates,
                "heavy_work": turns * weights,
                "mode": op.gates,
            }
        case ops.CompressedDense():
            in_floats = 0 if op.int8_products else layer.macs
            expanded = 0 if op.int8_products else layer.parameters
            return {"weight_count": expanded, "inner_work": in_floats, "mode": op.int8_products}
        case ops.RmsNorm():
            return {"mode": 1}
    return None


def _copies(elements: int, length: int) -> dict[str, float]:
    return {"copies": elements / max(length, 1), "log_copy": log2(1 + length)}
