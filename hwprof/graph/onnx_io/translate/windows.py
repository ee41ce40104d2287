"""Handlers for convolutions and pools."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hwprof.graph import ops
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.source_node import Handlers, SourceNode
from hwprof.graph.onnx_io.translate.elementwise import fused_activation
from hwprof.graph.onnx_io.values import Value
from hwprof.graph.ops import Shape
from hwprof.graph.ops.base import require


def divide_up(dividend: int, divisor: int) -> int:
    """Returns the quotient, rounded up."""
    return -(-dividend // divisor)


def _split_pads(totals: Sequence[int], more_at_end: bool) -> Shape:
    """Returns ONNX's `pads` that share out each axis's total between its two ends."""
    smaller = tuple(total // 2 for total in totals)
    larger = tuple(total - total // 2 for total in totals)
    return smaller + larger if more_at_end else larger + smaller


def _window(node: SourceNode, kernel: Shape) -> tuple[Shape, Shape, Shape]:
    """Returns the stride, pads and dilation of a convolution or pool, with `auto_pad` worked out."""
    rank = len(kernel)
    stride = node.attribute("strides", (1,) * rank)
    dilation = node.attribute("dilations", (1,) * rank)
    pads = node.attribute("pads", (0,) * 2 * rank)
    auto_pad = node.attribute("auto_pad")
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        totals = []
        for size, taps, step, spacing in zip(node[0].shape[2:], kernel, stride, dilation, strict=True):
            if node.proto.op_type == "ConvTranspose":
                positions, covered = size, size * step
            else:
                positions, covered = divide_up(size, step), size
            span = (taps - 1) * spacing + 1
            totals.append(max((positions - 1) * step + span - covered, 0))
        pads = _split_pads(totals, more_at_end=auto_pad == "SAME_UPPER")
    return stride, pads, dilation


def conv(node: SourceNode) -> Tensor:
    """Adds the convolution of a node whose inputs are an image, weights and any bias."""
    weight = node[1].shape
    groups = node.attribute("group", 1)
    given = node[0].shape[1]
    require(given == weight[1] * groups, f"its weights expect {weight[1] * groups} channels, not {given}")
    kernel = weight[2:]
    stride, pads, dilation = _window(node, kernel)
    op = ops.Conv(kernel, stride, pads, dilation, channels=weight[0], groups=groups, bias=node.has_input(2))
    return node.add(op, node[0])


def _conv_transpose(node: SourceNode) -> Tensor:
    weight = node[1].shape
    groups = node.attribute("group", 1)
    kernel = weight[2:]
    stride, pads, dilation = _window(node, kernel)
    op = ops.ConvTranspose(
        kernel=kernel,
        stride=stride,
        pads=pads,
        dilation=dilation,
        channels=weight[1] * groups,
        output_padding=node.attribute("output_padding", (0,) * len(kernel)),
        groups=groups,
        bias=node.has_input(2),
    )
    if wanted := node.attribute("output_shape"):
        unpadded = replace(op, pads=(0,) * len(pads)).output_shape([node[0].shape])
        totals = [have - want for have, want in zip(unpadded[2:], wanted[-len(kernel) :], strict=True)]
        op = replace(op, pads=_split_pads(totals, more_at_end=False))
    return node.add(op, node[0])


def pool(node: SourceNode) -> Tensor:
    """Adds the pool of any node whose type ends in MaxPool or AveragePool."""
    kernel = node.attribute("kernel_shape")
    stride, pads, dilation = _window(node, kernel)
    op = ops.Pool(
        kernel=kernel,
        stride=stride,
        pads=pads,
        dilation=dilation,
        function="Max" if node.proto.op_type.endswith("MaxPool") else "Average",
        ceil=bool(node.attribute("ceil_mode")),
        count_pads=bool(node.attribute("count_include_pad")),
    )
    return node.add(op, node[0])


def global_pool(node: SourceNode) -> Tensor:
    """Adds the reduction of any node that pools a whole image."""
    function = "Max" if node.proto.op_type == "GlobalMaxPool" else "Mean"
    spatial_axes = tuple(range(2, len(node[0].shape)))
    return node.add(ops.Reduce(function, spatial_axes), node[0])


def with_channels_first(node: SourceNode, handler: Callable[[SourceNode], Value]) -> Value:
    """Runs a handler for a node that has its channels last, and returns the result in that layout.

    The runtime moves nothing inside such a node, so the changes of layout are added as reshapes, which cost nothing.
    """
    batch, *sides, channels = node[0].shape
    result = handler(node.with_inputs(node.reshape(node[0], batch, channels, *sides), *node.inputs[1:]))
    batch, channels, *sides = result.shape
    return node.reshape(result, batch, *sides, channels)


def _fused_conv(node: SourceNode) -> Value:
    result = conv(node)
    if node.has_input(3):
        result = node.add(ops.Binary("Add"), result, node[3])
    return fused_activation(node, result, node.attribute("activation_params", ()))


def _blocked_conv(node: SourceNode) -> Value:
    """In ONNX Runtime's blocked layout, the weights have as many channels as fill whole blocks."""
    channels = node[1].shape[1] * node.attribute("group", 1)
    return _fused_conv(node.with_inputs(_with_channels(node, channels), *node.inputs[1:]))


def _from_blocked(node: SourceNode) -> Value:
    image = _with_channels(node, node.attribute("channels"))
    return node.transpose(image, 0, 2, 3, 1) if node.attribute("channels_last") else image


def _with_channels(node: SourceNode, channels: int) -> Value:
    """Returns the first input, padded or cut to so many channels."""
    batch, given, *sides = node[0].shape
    zeros = (0,) * len(node[0].shape)
    if channels > given:
        return node.add(ops.Pad(before=zeros, after=(0, channels - given, *zeros[2:])), node[0])
    if channels < given:
        return node.add(ops.Slice(starts=zeros, stops=(batch, channels, *sides), steps=(1,) * len(zeros)), node[0])
    return node[0]


def _blocked_resize(node: SourceNode) -> Tensor:
    shape = tuple(size * scale for size, scale in zip(node[0].shape, node.attribute("scales"), strict=True))
    coordinates = node.attribute("coordinate_transformation_mode", "asymmetric")
    return node.add(ops.Resize(shape, mode=node.attribute("mode", "nearest"), coordinates=coordinates), node[0])


HANDLERS: Handlers = {
    "AveragePool": pool,
    "Conv": conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": global_pool,
    "GlobalMaxPool": global_pool,
    "MaxPool": pool,
    "com.microsoft.FusedConv": _fused_conv,
    "com.microsoft.NhwcMaxPool": lambda node: with_channels_first(node, pool),
    "com.microsoft.nchwc.AveragePool": pool,
    "com.microsoft.nchwc.Conv": _blocked_conv,
    "com.microsoft.nchwc.GlobalAveragePool": global_pool,
    "com.microsoft.nchwc.GlobalMaxPool": global_pool,
    "com.microsoft.nchwc.MaxPool": pool,
    "com.microsoft.nchwc.ReorderInput": lambda node: (
        node.transpose(node[0], 0, 3, 1, 2) if node.attribute("channels_last") else node[0]
    ),
    "com.microsoft.nchwc.ReorderOutput": _from_blocked,
    "com.microsoft.nchwc.Upsample": _blocked_resize,
}
