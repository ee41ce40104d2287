"""The one description of a kernel in numbers, for fitting and predicting alike.

A predictor file names the columns that it reads. Add columns freely, but never change what a name means.
"""

from collections.abc import Sequence
from math import log2, prod
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from hwprof.graph import ops
from hwprof.graph.graph import Graph, Layer, Node
from hwprof.graph.kernel import INT8, Kernel

_MIB = 1 << 20
_CHEAP_FUNCTIONS = {"Relu", "Clip", "LeakyRelu", "PRelu", "Add", "Sub", "Mul", "Max", "Min", "Neg", "Abs", "HardSwish"}
# Neighbours on one line tend to share a memory layout.
_NEIGHBOURS = {
    kind: code
    for code, kinds in enumerate([
        "input output", "conv", "pointwise", "grouped deconv", "depthwise", "pool", "elementwise", "concat",
        "shuffle slice pad resize", "reduce lrn", "reshape transpose", "dense projection matmul",
    ])
    for kind in kinds.split()
}  # fmt: skip

# Amounts of work. The physical base is a sum of these, each at a fitted, non-negative rate.
TERMS = (
    "launch", "macs", "lane_macs", "window_reads", "read_bytes", "written_bytes", "weight_bytes", "bytes_past_1m",
    "bytes_past_16m", "weights_past_1m", "weights_past_16m", "costly_elements", "hard_sigmoid_elements", "runs",
    "single_row_weights", "cold_launch", "cold_weights",
    "softmax_elements", "sigmoid_elements", "gelu_elements", "mish_elements",
    "gate_elements", "unaligned_macs", "odd_macs",
    "odd_patches", "unaligned_bytes", "bias_elements", "clip_elements", "leaky_elements", "hard_swish_elements",
    "ragged_macs", "ragged_patches", "ragged_bytes",
)  # fmt: skip
# Logarithms and small counts, from which the regressors learn.
FEATURES = (
    "log_macs", "log_read", "log_written", "log_weights", "log_intensity", "log_footprint", "log_batch", "log_rows",
    "log_width", "log_depth", "log_channels", "log_group_depth", "log_group_channels", "log_groups", "log_window",
    "log_window_width", "stride", "dilation", "padded", "depth_fill", "channel_fill", "block_fill", "depth_twos",
    "channel_twos", "log_run", "operands", "followers", "costly", "hard_sigmoids", "variant", "producer", "consumer",
    "log_work", "sigmoids", "gates", "not_planar", "biased", "ragged",
)  # fmt: skip
# Amounts for a runtime whose fusion is not known, so that one of our kernels may be several of its own.
_UNFUSED_TERMS = ("nodes", "node_elements")
# Codes for the kinds around a kernel. They are labels, not sizes.
_WIRING = ("sources", "readers", "siblings")
COLUMNS = TERMS + FEATURES + _UNFUSED_TERMS + _WIRING
# Those that depend on the rest of the network.
CONTEXT_COLUMNS = ("weights_past_1m", "weights_past_16m", "cold_launch", "cold_weights", "log_footprint", "log_work")
_in_order = itemgetter(*COLUMNS)


def columns(names: Sequence[str]) -> list[int]:
    return [COLUMNS.index(name) for name in names]


class Context(NamedTuple):
    """What the rest of a network does to a kernel: logarithms, to half an octave, up to where they stop mattering.

    The bytes that a call touches decide which cache holds the weights. The work stands for a call's length: the
    longer it is, the more of a shared cache other programs take back between two runs of one kernel.
    """

    log_footprint: float
    log_work: float


def context_of(graph: Graph) -> Context:
    sizes = [node.layer.elements for node in graph.nodes] or [1]
    # Shared weights count each time: an ONNX file is read without tracking them, and must get the same price.
    parameters = sum([node.layer.parameters for node in graph.nodes])
    footprint, work = 4 * (parameters + 2 * max(sizes)), graph.macs + 8 * (sum(sizes) + parameters)
    return Context(min(round(2 * log2(footprint + 1)) / 2, 26.5), min(round(2 * log2(work + 1)) / 2, 32))


def describe_all(kernels: Sequence[tuple[Kernel, Context]]) -> np.ndarray:
    """A row of `COLUMNS` for each kernel."""
    return np.array([_in_order(_describe(*entry)) for entry in kernels], dtype=np.float64).reshape(-1, len(COLUMNS))


def _describe(kernel: Kernel, context: Context) -> dict[str, float]:
    log_footprint, log_work = context
    head = kernel.head if kernel.nodes else None
    op, wiring = head.op if head else None, kernel.wiring
    source, result = (head.inputs[0], head.output) if head else (kernel.output.shape,) * 2
    batch, depth, channels, width = _geometry(op, source, result)
    window = op if isinstance(op, ops.Windowed) else None
    groups = getattr(op, "groups", 1)
    group_depth, group_channels = depth // groups, channels // groups
    depthwise = head is not None and head.kind == "depthwise"
    lanes = channels if depthwise else group_channels

    elements, macs = prod(result), kernel.macs
    written = kernel.output.bytes
    read = sum(tensor.bytes for tensor in kernel.inputs)
    if isinstance(op, ops.Gather | ops.Slice):  # They read only what they pick.
        read = min(read, written)
    weights = kernel.parameters * (1 if kernel.kind.endswith(INT8) else 4)
    functions = [node.op.label for node in kernel.nodes if isinstance(node.op, ops.Activation | ops.Binary)]
    hard_sigmoids = functions.count("HardSigmoid")
    sigmoids, gelus = sum(map(functions.count, ("Sigmoid", "Swish", "Tanh"))), functions.count("Gelu")
    costly = sum(function not in _CHEAP_FUNCTIONS for function in functions) - hard_sigmoids
    gates = sum(_is_gate(node) for node in kernel.nodes)
    # Channel counts that fit no vector send some runtimes down a general path, through unrolled patches.
    unaligned = lanes % 16 > 0 or (depth if depthwise else group_depth) % 16 > 0
    odd = (depth % 4 > 0 and depth > 16) or (groups > 1 and not depthwise and unaligned)
    # Without AVX-512 a vector has eight lanes, so groups of 8 or 24 channels keep to the fast path.
    ragged = groups > 1 and not depthwise and (group_depth % 8 > 0 or group_channels % 8 > 0)
    rows, run = elements // max(channels, 1), _contiguous_run(head) if head else elements
    # An eager runtime adds a bias in a pass of its own.
    biased = len(kernel.nodes) == 1 and getattr(op, "bias", False)
    coldness = min(max((log_work - 25) / 4, 0), 1)
    return {
        "launch": 1,
        "macs": macs,
        "lane_macs": macs / _fill(lanes, 16),
        "window_reads": elements * prod(window.kernel) if window else 0,
        "read_bytes": read,
        "written_bytes": written,
        "weight_bytes": weights,
        "bytes_past_1m": max(read + written - _MIB, 0),
        "bytes_past_16m": max(read + written - 16 * _MIB, 0),
        "weights_past_1m": weights * _overflow(log_footprint, 20),
        "weights_past_16m": weights * _overflow(log_footprint, 24),
        "costly_elements": elements * (costly - sigmoids - gelus - functions.count("Mish")),
        "mish_elements": elements * functions.count("Mish"),
        "clip_elements": elements * functions.count("Clip"),
        "leaky_elements": elements * functions.count("LeakyRelu"),
        "hard_swish_elements": elements * functions.count("HardSwish"),
        "sigmoid_elements": elements * sigmoids,
        "gelu_elements": elements * gelus,
        "gate_elements": elements * gates,
        "unaligned_macs": macs * unaligned,
        "unaligned_bytes": (read + written) * unaligned,
        "bias_elements": elements * biased,
        "odd_macs": macs * odd,
        "odd_patches": macs / max(group_channels, 1) * odd,
        "ragged_macs": macs * ragged,
        "ragged_patches": macs / max(group_channels, 1) * ragged,
        "ragged_bytes": (read + written) * ragged,
        "hard_sigmoid_elements": elements * hard_sigmoids,
        "runs": elements / max(run, 1),
        "single_row_weights": weights * (rows < 8),
        "cold_launch": coldness,
        "cold_weights": weights * coldness,
        "softmax_elements": sum(node.layer.elements for node in kernel.nodes if node.layer.kind == "softmax"),
        "nodes": len(kernel.nodes),
        "node_elements": elements * len(kernel.nodes),
        "sources": _kinds_code(wiring.sources) if wiring else 0,
        "readers": _kinds_code(wiring.readers) if wiring else 0,
        "siblings": _kinds_code(wiring.siblings) if wiring else 0,
        "log_macs": log2(1 + macs),
        "log_read": log2(1 + read),
        "log_written": log2(1 + written),
        "log_weights": log2(1 + weights),
        "log_intensity": log2(1 + macs / (1 + read + written + weights)),
        "log_footprint": log_footprint,
        "log_work": log_work,
        "log_batch": log2(1 + batch),
        "log_rows": log2(1 + rows),
        "log_width": log2(1 + width),
        "log_depth": log2(1 + depth),
        "log_channels": log2(1 + channels),
        "log_group_depth": log2(1 + group_depth),
        "log_group_channels": log2(1 + group_channels),
        "log_groups": log2(groups),
        "log_window": log2(prod(window.kernel)) if window else 0,
        "log_window_width": log2(window.kernel[-1]) if window else 0,
        "stride": max(window.stride) if window else 1,
        "dilation": max(window.dilation) if window else 1,
        "padded": any(window.pads) if window else 0,
        "depth_fill": _fill(depth if depthwise else group_depth, 16),
        "channel_fill": _fill(lanes, 16),
        "block_fill": _fill(lanes, 64),
        "depth_twos": (depth & -depth).bit_length(),
        "channel_twos": (channels & -channels).bit_length(),
        "log_run": log2(1 + run),
        "operands": sum(not tensor.constant for tensor in kernel.inputs),
        "followers": len(functions),
        "costly": costly,
        "sigmoids": sigmoids,
        "gates": gates,
        "biased": biased,
        "ragged": ragged,
        "not_planar": window is not None and len(window.kernel) != 2,
        "hard_sigmoids": hard_sigmoids,
        "variant": _variant(head) if head else 0,
        "producer": _NEIGHBOURS.get(kernel.producer, -1),
        "consumer": _NEIGHBOURS.get(kernel.consumer, -1),
    }


def _geometry(op: ops.Op | None, source: ops.Shape, result: ops.Shape) -> tuple[int, int, int, int]:
    """Batch, the size of the axis that is read across, that of the one written across, and the row length."""
    source, result = (1,) * (2 - len(source)) + source, (1,) * (2 - len(result)) + result
    if isinstance(op, ops.Correlation):
        return source[0], source[1], op.disparities, source[-1]
    if isinstance(op, ops.ArgMax | ops.Softmax) and op.axis < len(source):
        return source[0], source[op.axis], source[op.axis], prod(source[op.axis + 1 :])
    if isinstance(op, ops.Dense | ops.MatMul | ops.LayerNorm) or (len(source) < 4 and not isinstance(op, ops.Windowed)):
        return prod(result[:-2]), source[-1], result[-1], result[-2]
    return source[0], source[1], result[1], result[-1]


def _kinds_code(kinds: Sequence[str]) -> int:
    """Counts up to three of each sort, in two bits."""
    sorts = [12 if kind == "merge" else _NEIGHBOURS.get(kind, 13) for kind in kinds]
    return sum(min(sorts.count(sort), 3) << 2 * sort for sort in set(sorts))


def _is_gate(node: Node) -> bool:
    """Arithmetic that broadcasts one computed tensor over another, as squeeze-excite does."""
    if not isinstance(node.op, ops.Binary):
        return False
    first, second = node.inputs
    return first.shape != second.shape and not (first.constant or second.constant)


def _fill(count: int, lanes: int) -> float:
    return count / (-(-count // lanes) * lanes) if count else 1.0


def _overflow(log_footprint: float, log_cache: float) -> float:
    """The share of the weights that a cache of this size cannot keep between calls."""
    return min(max((log_footprint - log_cache + 1) / 2, 0), 1)


def _contiguous_run(layer: Layer) -> int:
    """How many elements a copy or a reduction handles between jumps."""
    source, result = layer.inputs[0], layer.output
    match layer.op:
        case ops.Transpose(order):
            moved = [axis for axis, origin in enumerate(order) if axis != origin]
            return prod(result[max(moved, default=-1) + 1 :])
        case ops.Slice() | ops.Concat() | ops.Pad():
            changed = [axis for axis, sizes in enumerate(zip(source, result, strict=True)) if sizes[0] != sizes[1]]
            return prod(result[max(changed, default=0) :])
        case ops.Gather(axis):
            return prod(source[axis + 1 :])
        case ops.Softmax(axis) | ops.LayerNorm(axis):
            return source[axis]
        case ops.ArgMax() | ops.Reduce():
            return 1
    return result[1] if len(result) > 1 else prod(result)


def _variant(layer: Layer) -> int:
    """Tells apart operators of one kind that run different code."""
    match layer.op:
        case ops.Pool(function=function) | ops.Reduce(function=function):
            return function == "Max"
        case ops.Resize(mode=mode):
            return mode != "nearest"
        case ops.Pad(mode=mode):
            return mode != "constant"
        case ops.Softmax(axis) | ops.ArgMax(axis) | ops.Concat(axis):
            return len(layer.inputs[0]) - 1 - axis
        case ops.Slice(steps=steps):
            return 2 * (max(map(abs, steps)) > 1) + (layer.inputs[0][:2] != layer.output[:2])
        case ops.BatchNorm():
            return -1
        case ops.Binary():
            return 1 + (layer.inputs[0] != layer.inputs[1])
    return 0
