"""Turns each node of hwprof's graph into a PyTorch function, with all sizes worked out beforehand."""

from functools import partial
from typing import Any, Callable, Dict, List, Sequence, Tuple

import torch
from torch.nn import functional as F

# A function from a node's input tensors to its result. Steps run while a call is timed, so they do nothing else.
Step = Callable[..., Any]
# The most columns that a correlation multiplies at once.
CORRELATION_TILE = 64

ACTIVATIONS: Dict[str, Step] = {
    "Abs": torch.abs,
    "Ceil": torch.ceil,
    "Clip": torch.clamp,
    "Cos": torch.cos,
    "Elu": F.elu,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "Gelu": F.gelu,
    "HardSwish": F.hardswish,
    "LeakyRelu": F.leaky_relu,
    "Log": torch.log,
    "Mish": F.mish,
    "Neg": torch.neg,
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "Sqrt": torch.sqrt,
    "Swish": lambda x, factor=None: F.silu(x) if factor is None else x * torch.sigmoid(factor * x),
    "Tanh": torch.tanh,
    "HardSigmoid": lambda x, alpha, beta: (x * alpha + beta).clamp_(0, 1),
    "Selu": lambda x, alpha, gamma: F.elu(x, alpha).mul_(gamma),
}
BINARIES: Dict[str, Step] = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Pow": torch.pow,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
}
REDUCTIONS: Dict[str, Step] = {
    "Mean": torch.mean,
    "Sum": torch.sum,
    "Max": torch.amax,
    "Min": torch.amin,
    "L2": lambda x, axes, keep: torch.norm(x, 2, axes, keep),
}
# For each of PyTorch's gates, its place in ONNX's weights.
GATE_ORDERS = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 2, 3, 1)}
# ONNX operators that hwprof keeps no attributes of, and that need none.
PLAIN: Dict[str, Step] = {
    "And": torch.logical_and,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "IsNaN": torch.isnan,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Where": torch.where,
    "Xor": torch.logical_xor,
}


def step_for(node: Any) -> Step:
    """Returns the function that computes a node, or raises `NotImplementedError`.

    `node` has the operator's attributes, and `name`, `op`, `source` (the first input's shape), `shape` and `dtype`
    (the result's), `weights` and `device`.
    """
    if node.op not in _STEP_BUILDERS:
        raise _unsupported(node, node.op)
    return _STEP_BUILDERS[node.op](node)


def _unsupported(node: Any, what: str) -> NotImplementedError:
    return NotImplementedError(f"node {node.name!r} ({what}) has no counterpart in the PyTorch runner")


def _leading_and_trailing_pads(node: Any) -> Tuple[List[int], List[int]]:
    rank = len(node.kernel)
    return node.pads[:rank], node.pads[rank:]


def _last_axis_first(before: Sequence[int], after: Sequence[int]) -> List[int]:
    """Returns pads in the order that PyTorch takes them."""
    return [pad for pair in reversed(list(zip(before, after))) for pad in pair]


def _conv(node: Any) -> Step:
    function = getattr(F, f"conv{len(node.kernel)}d")
    weight = node.weights["weight"]
    bias = node.weights.get("bias")
    before, after = _leading_and_trailing_pads(node)
    if before == after:
        return lambda x: function(x, weight, bias, node.stride, before, node.dilation, node.groups)
    pads = _last_axis_first(before, after)
    return lambda x: function(F.pad(x, pads), weight, bias, node.stride, 0, node.dilation, node.groups)


def _conv_transpose(node: Any) -> Step:
    function = getattr(F, f"conv_transpose{len(node.kernel)}d")
    weight = node.weights["weight"]
    bias = node.weights.get("bias")
    before, after = _leading_and_trailing_pads(node)
    # Here padding crops the result. PyTorch takes the same off both ends, and negative pads take off the rest.
    shared = [min(pair) for pair in zip(before, after)]
    crop = _last_axis_first(
        [both - pad for both, pad in zip(shared, before)], [both - pad for both, pad in zip(shared, after)]
    )

    def convolve(x: Any) -> Any:
        return function(x, weight, bias, node.stride, shared, node.output_padding, node.groups, node.dilation)

    if any(crop):
        return lambda x: F.pad(convolve(x), crop)
    return convolve


def _pool(node: Any) -> Step:
    rank = len(node.kernel)
    is_max = node.function == "Max"
    window = {"kernel_size": node.kernel, "stride": node.stride, "ceil_mode": node.ceil}
    if is_max:
        slide = partial(getattr(F, f"max_pool{rank}d"), dilation=node.dilation, **window)
    else:
        slide = partial(getattr(F, f"avg_pool{rank}d"), count_include_pad=node.count_pads, **window)
        if max(node.dilation) > 1:
            raise _unsupported(node, "dilated AveragePool")

    # PyTorch pads only evenly, and by at most half a window.
    before, after = _leading_and_trailing_pads(node)
    if before == after and all(2 * pad <= size for pad, size in zip(before, node.kernel)):
        return partial(slide, padding=before)
    pads = _last_axis_first(before, after)
    fill = float("-inf") if is_max else 0.0
    wanted = tuple(slice(size) for size in node.shape)

    def padded(x: Any) -> Any:
        return slide(F.pad(x, pads, value=fill))[wanted]

    if is_max or node.count_pads:
        return padded
    # The share of each window that lies inside the input.
    inside = padded(torch.ones([1, 1, *node.source[2:]], dtype=torch.float32, device=node.device)).to(node.dtype)
    return lambda x: padded(x) / inside


def _dense(node: Any) -> Step:
    weight = node.weights["weight"].t().contiguous()
    bias = node.weights.get("bias")
    return lambda x: F.linear(x, weight, bias)


def _activation(node: Any) -> Step:
    function = ACTIVATIONS[node.function]
    parameters = node.parameters
    if node.function == "HardSigmoid":
        alpha, beta = parameters
        if abs(alpha - 1 / 6) + abs(beta - 0.5) < 1e-6:  # The only one that PyTorch has a kernel for.
            return F.hardsigmoid
    if node.function == "Clip":
        parameters = [_bound_in_type(bound, node.dtype) for bound in parameters]
    if parameters:
        return lambda x: function(x, *parameters)
    return function


def _bound_in_type(bound: float, dtype: Any) -> float:
    """Returns a Clip's bound as `dtype` can hold it. An open end is stored as float32's largest value."""
    if dtype.is_floating_point:
        limit = torch.finfo(dtype).max
    else:
        limit = torch.iinfo(dtype).max
        bound = int(bound)
    return max(min(bound, limit), -limit)


def _binary(node: Any) -> Step:
    if node.function == "Div" and not node.dtype.is_floating_point:
        return partial(torch.div, rounding_mode="trunc")
    return BINARIES[node.function]


def _batch_norm(node: Any) -> Step:
    mean, variance, scale, bias = (node.weights[role] for role in ("mean", "variance", "scale", "bias"))
    return lambda x: F.batch_norm(x, mean, variance, scale, bias, eps=node.epsilon)


def _layer_norm(node: Any) -> Step:
    scale = node.weights["scale"]
    bias = node.weights["bias"]
    return lambda x: F.layer_norm(x, scale.shape, scale, bias, node.epsilon)


def _rms_norm(node: Any) -> Step:
    scale = node.weights["scale"]
    if hasattr(F, "rms_norm"):  # From PyTorch 2.4 on.
        return lambda x: F.rms_norm(x, scale.shape, scale, node.epsilon)
    axes = list(range(node.axis, len(node.shape)))
    return lambda x: x * torch.rsqrt(x.square().mean(axes, keepdim=True) + node.epsilon) * scale


def _group_norm(node: Any) -> Step:
    return lambda x: F.group_norm(x, node.groups, node.weights["scale"], node.weights["bias"], node.epsilon)


def _recurrent(node: Any) -> Step:
    """Returns PyTorch's own layer, with ONNX's weights in its order of gates."""
    steps, directions, batch, units = node.shape
    layer = getattr(torch.nn, node.cell)(node.source[2], units, bias=node.bias, bidirectional=directions == 2)
    order = GATE_ORDERS[node.cell]
    state = {}
    for direction, suffix in enumerate(("_l0", "_l0_reverse")[:directions]):
        arrays = {"weight_ih": node.weights["weight"][direction], "weight_hh": node.weights["recurrence"][direction]}
        if node.bias:
            arrays["bias_ih"], arrays["bias_hh"] = node.weights["bias"][direction].chunk(2)
        for name, values in arrays.items():
            state[name + suffix] = torch.cat([values.chunk(len(order))[gate] for gate in order])
    layer.to(node.device, node.dtype).requires_grad_(False).eval().load_state_dict(state)
    return lambda x: layer(x)[0].reshape(steps, batch, directions, units).transpose(1, 2).contiguous()


def _grid_sample(node: Any) -> Step:
    mode = node.mode if node.mode == "nearest" else "bi" + node.mode
    return partial(F.grid_sample, mode=mode, align_corners=False)


def _gather_nd(node: Any) -> Step:
    if node.batch_axes:
        raise _unsupported(node, "GatherND with batch_dims")
    return lambda table, indices: table[indices.long().unbind(-1)]


def _reduce(node: Any) -> Step:
    if node.function not in REDUCTIONS:
        raise _unsupported(node, "Reduce" + node.function)
    function = REDUCTIONS[node.function]
    return lambda x: function(x, node.axes, node.keep)


def _correlation(node: Any) -> Step:
    """Returns the tiled matrix product of `graph/onnx_io/correlation.py`."""
    batch, channels, height, width = node.source
    tile = min(CORRELATION_TILE, width)
    reach = tile + node.disparities
    starts = torch.arange(0, width, tile, device=node.device)[:, None]
    # For each tile: its columns of the left image, and from last to first those of the right image that they meet.
    left_columns = (starts + torch.arange(tile, device=node.device)).clamp(0, width - 1).flatten()
    right_columns = (starts + tile - 1 - torch.arange(reach, device=node.device)).clamp(0, width - 1).flatten()

    def correlate(left: Any, right: Any) -> Any:
        tiles = left.permute(0, 2, 3, 1).index_select(2, left_columns).reshape(-1, tile, channels)
        windows = right.permute(0, 2, 3, 1).index_select(2, right_columns).reshape(-1, reach, channels)
        # Each row's disparities start one place before those of the row above, so shorter rows line them up.
        band = torch.bmm(tiles, windows.transpose(1, 2)).flatten(1)[:, tile - 1 : -1]
        return band.reshape(batch, height, -1, reach - 1)[:, :, :width, : node.disparities].contiguous()

    return correlate


def _slice(node: Any) -> Step:
    ranges = [range(*bounds) for bounds in zip(node.starts, node.stops, node.steps)]
    # PyTorch takes no negative steps, so such an axis is read forwards and then flipped.
    backwards = [axis for axis, picked in enumerate(ranges) if picked.step < 0]
    forwards = [picked[::-1] if picked.step < 0 else picked for picked in ranges]
    index = tuple(slice(picked.start, picked.stop, picked.step) for picked in forwards)
    if backwards:
        return lambda x: x[index].flip(backwards)
    return lambda x: x[index].contiguous()


def _pad(node: Any) -> Step:
    if node.mode == "constant":
        return partial(F.pad, pad=_last_axis_first(node.before, node.after), value=node.value)
    if any(node.before[:2] + node.after[:2]):
        raise _unsupported(node, f"{node.mode} Pad of the batch or channels")
    mode = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}[node.mode]
    return partial(F.pad, pad=_last_axis_first(node.before[2:], node.after[2:]), mode=mode)


def _shuffle(node: Any) -> Step:
    split = [node.shape[0], node.groups, -1, *node.shape[2:]]
    return lambda x: x.reshape(split).transpose(1, 2).reshape(node.shape)


def _resize(node: Any) -> Step:
    """Returns PyTorch's closest resize, which costs the same even where its results differ.

    It has ONNX's asymmetric nearest, and its half-pixel and corner-aligned filters.
    """
    rank = len(node.shape) - 2
    if node.shape[:2] != node.source[:2] or not 1 <= rank <= 3:
        raise _unsupported(node, "Resize of the channels")
    if node.mode == "nearest":
        return partial(F.interpolate, size=node.shape[2:], mode="nearest")
    mode = {1: "", 2: "bi", 3: "tri"}[rank] + node.mode
    return partial(F.interpolate, size=node.shape[2:], mode=mode, align_corners=node.coordinates == "align_corners")


def _gather(node: Any) -> Step:
    # Indexing with a tensor of no axes would read it on the host, which stalls the queue.
    leading = (slice(None),) * node.axis
    return lambda table, indices: table[(*leading, indices.reshape(-1).long())].reshape(node.shape)


def _opaque(node: Any) -> Step:
    if node.onnx_type == "Cast":
        return lambda x: x.to(node.dtype)
    if node.onnx_type == "Expand":
        return lambda x, shape: x.expand(node.shape).contiguous()
    if node.onnx_type not in PLAIN:
        raise _unsupported(node, node.onnx_type)
    return PLAIN[node.onnx_type]


def _quantize(node: Any) -> Step:
    raise _unsupported(node, "int8")


# Transposes and slices are copied, so that their cost does not hide in the next kernel.
_STEP_BUILDERS: Dict[str, Callable[[Any], Step]] = {
    "Activation": _activation,
    "ArgMax": lambda node: partial(torch.argmax, dim=node.axis, keepdim=node.keep),
    "BatchNorm": _batch_norm,
    "Binary": _binary,
    "ChannelShuffle": _shuffle,
    "Concat": lambda node: lambda *parts: torch.cat(parts, node.axis),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Correlation": _correlation,
    "CumSum": lambda node: partial(torch.cumsum, dim=node.axis),
    "Dense": _dense,
    "DepthToSpace": lambda node: partial(F.pixel_shuffle, upscale_factor=node.block),
    "Gather": _gather,
    "GatherElements": lambda node: lambda x, indices: x.gather(node.axis, indices.long()),
    "GatherND": _gather_nd,
    "GridSample": _grid_sample,
    "GroupNorm": _group_norm,
    "LRN": lambda node: lambda x: F.local_response_norm(x, node.size, node.alpha, node.beta, node.bias),
    "LayerNorm": _layer_norm,
    "MatMul": lambda node: torch.matmul,
    "Opaque": _opaque,
    "Pad": _pad,
    "Pool": _pool,
    "Quantize": _quantize,
    "Recurrent": _recurrent,
    "Reduce": _reduce,
    "Reshape": lambda node: lambda x: x.reshape(node.shape),
    "Resize": _resize,
    "RmsNorm": _rms_norm,
    "ScatterElements": lambda node: lambda x, indices, updates: x.scatter(node.axis, indices.long(), updates),
    "ScatterND": lambda node: lambda x, indices, updates: x.index_put(indices.long().unbind(-1), updates),
    "Slice": _slice,
    "Softmax": lambda node: partial(torch.softmax, dim=node.axis),
    "SpaceToDepth": lambda node: partial(F.pixel_unshuffle, downscale_factor=node.block),
    "Tile": lambda node: lambda x: x.repeat(node.repeats),
    "TopK": lambda node: lambda x: x.topk(node.count, node.axis)[0],
    "Transpose": lambda node: lambda x: x.permute(node.order).contiguous(),
}
