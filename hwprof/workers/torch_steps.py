"""Turns each node of hwprof's graph into a PyTorch function, with all sizes worked out beforehand."""

from functools import partial
from typing import Any, Callable, Dict, List, Sequence

import torch
from torch.nn import functional as F

Step = Callable[..., Any]
CORRELATION_TILE = 64

ACTIVATIONS: Dict[str, Step] = {
    "Abs": torch.abs, "Ceil": torch.ceil, "Clip": torch.clamp, "Cos": torch.cos, "Elu": F.elu, "Erf": torch.erf,
    "Exp": torch.exp, "Floor": torch.floor, "Gelu": F.gelu, "HardSwish": F.hardswish, "LeakyRelu": F.leaky_relu,
    "Log": torch.log, "Mish": F.mish, "Neg": torch.neg, "Reciprocal": torch.reciprocal, "Relu": torch.relu,
    "Round": torch.round, "Sigmoid": torch.sigmoid, "Sign": torch.sign, "Sin": torch.sin, "Softplus": F.softplus,
    "Softsign": F.softsign, "Sqrt": torch.sqrt, "Swish": F.silu, "Tanh": torch.tanh,
    "HardSigmoid": lambda x, alpha, beta: (x * alpha + beta).clamp_(0, 1),
    "Selu": lambda x, alpha, gamma: F.elu(x, alpha).mul_(gamma),
}  # fmt: skip
BINARIES: Dict[str, Step] = {
    "Add": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Div": torch.div, "Pow": torch.pow, "Max": torch.maximum,
    "Min": torch.minimum, "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
}  # fmt: skip
REDUCTIONS: Dict[str, Step] = {
    "Mean": torch.mean, "Sum": torch.sum, "Max": torch.amax, "Min": torch.amin,
    "L2": lambda x, axes, keep: torch.norm(x, 2, axes, keep),
}  # fmt: skip
# ONNX operators that hwprof keeps no attributes of, and that need none.
PLAIN: Dict[str, Step] = {
    "And": torch.logical_and, "Equal": torch.eq, "Greater": torch.gt, "GreaterOrEqual": torch.ge, "IsNaN": torch.isnan,
    "Less": torch.lt, "LessOrEqual": torch.le, "Not": torch.logical_not, "Or": torch.logical_or, "Where": torch.where,
    "Xor": torch.logical_xor,
}  # fmt: skip


def step_for(node: Any) -> Step:
    """`node` has the operator's attributes, `op`, `source` (the first input's shape), `shape`, `dtype`, `weights`."""
    return STEPS[node.op](node)


def refuse(node: Any, what: str) -> Step:
    raise NotImplementedError("node {!r} ({}) has no counterpart in the PyTorch runner".format(node.name, what))


def last_axis_first(before: Sequence[int], after: Sequence[int]) -> List[int]:
    """Pads in the order that PyTorch takes them."""
    return [pad for pair in reversed(list(zip(before, after))) for pad in pair]


def conv(node: Any) -> Step:
    rank, weight, bias = len(node.kernel), node.weights["weight"], node.weights.get("bias")
    function, before, after = getattr(F, "conv{}d".format(rank)), node.pads[:rank], node.pads[rank:]
    if before == after:
        return lambda x: function(x, weight, bias, node.stride, before, node.dilation, node.groups)
    pads = last_axis_first(before, after)
    return lambda x: function(F.pad(x, pads), weight, bias, node.stride, 0, node.dilation, node.groups)


def conv_transpose(node: Any) -> Step:
    rank, weight, bias = len(node.kernel), node.weights["weight"], node.weights.get("bias")
    function, before, after = getattr(F, "conv_transpose{}d".format(rank)), node.pads[:rank], node.pads[rank:]
    shared = [min(pair) for pair in zip(before, after)]
    rest = [both - pad for both, pad in zip(shared * 2, node.pads)]
    crop = last_axis_first(rest[:rank], rest[rank:])

    def spread(x: Any) -> Any:
        return function(x, weight, bias, node.stride, shared, node.output_padding, node.groups, node.dilation)

    return (lambda x: F.pad(spread(x), crop)) if any(crop) else spread


def pool(node: Any) -> Step:
    rank, largest = len(node.kernel), node.function == "Max"
    before, after = node.pads[:rank], node.pads[rank:]
    function = getattr(F, "{}_pool{}d".format("max" if largest else "avg", rank))
    if not largest and max(node.dilation) > 1:
        return refuse(node, "dilated AveragePool")
    options = {"dilation": node.dilation} if largest else {"count_include_pad": node.count_pads}
    slide = partial(function, kernel_size=node.kernel, stride=node.stride, ceil_mode=node.ceil, **options)
    if before == after and all(2 * pad <= size for pad, size in zip(before, node.kernel)):
        return partial(slide, padding=before)
    # PyTorch pads only evenly, and by at most half a window.
    pads, wanted = last_axis_first(before, after), tuple(map(slice, node.shape))

    def padded(x: Any) -> Any:
        return slide(F.pad(x, pads, value=float("-inf") if largest else 0.0))[wanted]

    if largest or node.count_pads:
        return padded
    inside = padded(torch.ones([1, 1, *node.source[2:]], dtype=torch.float32, device=node.device)).to(node.dtype)
    return lambda x: padded(x) / inside


def dense(node: Any) -> Step:
    weight, bias = node.weights["weight"].t().contiguous(), node.weights.get("bias")
    return lambda x: F.linear(x, weight, bias)


def activation(node: Any) -> Step:
    function, parameters = ACTIVATIONS[node.function], node.parameters
    if node.function == "HardSigmoid" and abs(parameters[0] - 1 / 6) + abs(parameters[1] - 0.5) < 1e-6:
        return F.hardsigmoid
    if node.function == "Clip":  # An open end is stored as float32's largest value, which other types cannot hold.
        parameters = [bound if node.dtype.is_floating_point else int(bound) for bound in parameters]
        limit = (torch.finfo if node.dtype.is_floating_point else torch.iinfo)(node.dtype).max
        parameters = [max(min(bound, limit), -limit) for bound in parameters]
    return (lambda x: function(x, *parameters)) if parameters else function


def binary(node: Any) -> Step:
    if node.function == "Div" and not node.dtype.is_floating_point:
        return partial(torch.div, rounding_mode="trunc")
    return BINARIES[node.function]


def batch_norm(node: Any) -> Step:
    stored = [node.weights[role] for role in ("mean", "variance", "scale", "bias")]
    return lambda x: F.batch_norm(x, stored[0], stored[1], stored[2], stored[3], eps=node.epsilon)


def layer_norm(node: Any) -> Step:
    scale, bias = node.weights["scale"], node.weights["bias"]
    return lambda x: F.layer_norm(x, scale.shape, scale, bias, node.epsilon)


def reduce(node: Any) -> Step:
    function = REDUCTIONS[node.function]
    return lambda x: function(x, node.axes, node.keep)


def correlation(node: Any) -> Step:
    """The tiled matrix product of `graph/onnx_io/writer.py`."""
    batch, channels, height, width = node.source
    tile = min(CORRELATION_TILE, width)
    reach, starts = tile + node.disparities, torch.arange(0, width, tile, device=node.device)[:, None]
    own = (starts + torch.arange(tile, device=node.device)).clamp(0, width - 1).flatten()
    other = (starts + tile - 1 - torch.arange(reach, device=node.device)).clamp(0, width - 1).flatten()

    def correlate(left: Any, right: Any) -> Any:
        tiles = left.permute(0, 2, 3, 1).index_select(2, own).reshape(-1, tile, channels)
        windows = right.permute(0, 2, 3, 1).index_select(2, other).reshape(-1, reach, channels)
        band = torch.bmm(tiles, windows.transpose(1, 2)).flatten(1)[:, tile - 1 : -1]
        return band.reshape(batch, height, -1, reach - 1)[:, :, :width, : node.disparities].contiguous()

    return correlate


def crop(node: Any) -> Step:
    ranges = [range(*bounds) for bounds in zip(node.starts, node.stops, node.steps)]
    backwards = [axis for axis, picked in enumerate(ranges) if picked.step < 0]
    forwards = [picked[::-1] if picked.step < 0 else picked for picked in ranges]
    index = tuple(slice(picked.start, picked.stop, picked.step) for picked in forwards)
    return (lambda x: x[index].flip(backwards)) if backwards else lambda x: x[index].contiguous()


def pad(node: Any) -> Step:
    if node.mode == "constant":
        return partial(F.pad, pad=last_axis_first(node.before, node.after), value=node.value)
    if any(node.before[:2] + node.after[:2]):
        return refuse(node, "{} Pad of the batch or channels".format(node.mode))
    mode = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}[node.mode]
    return partial(F.pad, pad=last_axis_first(node.before[2:], node.after[2:]), mode=mode)


def shuffle(node: Any) -> Step:
    split = [node.shape[0], node.groups, -1, *node.shape[2:]]
    return lambda x: x.reshape(split).transpose(1, 2).reshape(node.shape)


def resize(node: Any) -> Step:
    """PyTorch has ONNX's asymmetric nearest, and its half-pixel and corner-aligned filters; others cost the same."""
    rank = len(node.shape) - 2
    if node.shape[:2] != node.source[:2] or not 1 <= rank <= 3:
        return refuse(node, "Resize of the channels")
    if node.mode == "nearest":
        return partial(F.interpolate, size=node.shape[2:], mode="nearest")
    mode = ("", "bi", "tri")[rank - 1] + node.mode
    return partial(F.interpolate, size=node.shape[2:], mode=mode, align_corners=node.coordinates == "align_corners")


def gather(node: Any) -> Step:
    # Indexing with a tensor of no axes would read it on the host, which stalls the queue.
    leading = (slice(None),) * node.axis
    return lambda table, indices: table[(*leading, indices.reshape(-1).long())].reshape(node.shape)


def opaque(node: Any) -> Step:
    if node.onnx_type == "Cast":
        return lambda x: x.to(node.dtype)
    if node.onnx_type == "Expand":
        return lambda x, shape: x.expand(node.shape).contiguous()
    return PLAIN.get(node.onnx_type) or refuse(node, node.onnx_type)


# Transposes and crops are copied, so that their cost does not hide in the next kernel.
STEPS: Dict[str, Callable[[Any], Step]] = {
    "Activation": activation,
    "ArgMax": lambda node: partial(torch.argmax, dim=node.axis, keepdim=node.keep),
    "BatchNorm": batch_norm,
    "Binary": binary,
    "ChannelShuffle": shuffle,
    "Concat": lambda node: lambda *parts: torch.cat(parts, node.axis),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Correlation": correlation,
    "Dense": dense,
    "Gather": gather,
    "LRN": lambda node: lambda x: F.local_response_norm(x, node.size, node.alpha, node.beta, node.bias),
    "LayerNorm": layer_norm,
    "MatMul": lambda node: torch.matmul,
    "Opaque": opaque,
    "Pad": pad,
    "Pool": pool,
    "Quantize": lambda node: refuse(node, "int8"),
    "Reduce": reduce,
    "Reshape": lambda node: lambda x: x.reshape(node.shape),
    "Resize": resize,
    "Slice": crop,
    "Softmax": lambda node: partial(torch.softmax, dim=node.axis),
    "Transpose": lambda node: lambda x: x.permute(node.order).contiguous(),
}
