"""The layer that runs one node, given the views of its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from hwprof.graph import ops
from hwprof.graph.graph import Node
from hwprof.graph.ops import Shape
from hwprof.hls.lowering.layers import CLAMPS, Layer, Pair, Source, Template
from hwprof.hls.lowering.maps import CHANNEL, CHANNELS_FIRST, CHANNELS_LAST, COLUMN, IMAGE, ROW, Map, View
from hwprof.hls.lowering.maps import on_map_axes as on_map
from hwprof.hls.lowering.maps import shared_layouts as layouts
from hwprof.hls.quantise.activation_tables import CURVES

_MOST_CLASSES = 1 << 15
_WRONG_AXES = "it works on other axes than the engine keeps as images, channels, rows and columns"
_UNLIKE = "must be equal and laid out alike, except that Mul takes one value for each channel"
Views = Sequence[View]


class NoTemplateError(Exception):
    """Says why, as a clause."""


def has_template(op: ops.Op) -> bool:
    match op:
        case ops.Activation(function):
            return function in CLAMPS or function in CURVES
        case ops.Binary(function):
            return function in ("Add", "Sub", "Mul", "Div")
        case ops.Reduce(function):
            return function in ("Mean", "Sum", "Max")
    return type(op) in _MAKERS


def layer_for(node: Node, views: Views) -> Layer:
    """`views` has those of the inputs that are not constants."""
    _require(len(views) == len(node.inputs) or (bool(views) and isinstance(node.op, ops.Binary)), "it reads a constant")
    return _MAKERS[type(node.op)](node, node.op, views)


def window_counts(layer: Layer) -> list[list[int]]:
    """For each row and each column of an average's result, how many of its window's are counted."""
    assert layer.counted
    area = layer.counted
    sizes = layer.result.map.shape[ROW:], (area.top, area.left), layer.stride, layer.kernel, area.map.shape[ROW:]
    return [
        [min(start + size, limit) - max(start, 0) for start in range(first, first + count * step, step)]
        for count, first, step, size, limit in zip(*sizes, strict=True)
    ]


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise NoTemplateError(reason)


def _pair(values: Shape, default: int) -> Pair:
    """A window over one axis slides along the columns."""
    return (default, values[0]) if len(values) == 1 else (values[0], values[1])


def _windowed(template: Template, node: Node, op: ops.Windowed, view: View) -> Layer:
    rank = len(op.kernel)
    _require(rank <= 2, "its window has more than two axes")
    _require(view.has_layout(layout := CHANNELS_FIRST[rank + 2]), _WRONG_AXES)
    top, left = _pair(op.pads[:rank], 0)
    result = View.laid_out(node.name, node.output.shape, layout)
    window = (_pair(sizes, 1) for sizes in (op.kernel, op.stride, op.dilation))
    return Layer(template, node, [Source(view.map, -top, -left)], result, next(window), next(window), next(window))


def _convolution(node: Node, op: ops.Conv, views: Views) -> Layer:
    template = Template.DEPTHWISE if node.layer.kind == "depthwise" else Template.CONVOLUTION
    return replace(_windowed(template, node, op, views[0]), groups=op.groups)


def _pool(node: Node, op: ops.Pool, views: Views) -> Layer:
    layer = _windowed(Template.MAXIMUM, node, op, views[0])
    if op.function == "Max":
        return layer
    _require(max(op.dilation) == 1, "it is dilated")
    (source,), rank = layer.sources, len(op.kernel)
    bottom, right = _pair(op.pads[rank:], 0)
    padded = (1, 1, source.map.shape[ROW] - source.top + bottom, source.map.shape[COLUMN] - source.left + right)
    layer = replace(layer, template=Template.AVERAGE, counted=Source(Map("", padded)) if op.count_pads else source)
    rows, columns = map(set, window_counts(layer))
    _require(min(rows | columns) > 0, "some of its windows hold only padding")
    if len(rows) > 1 or len(columns) > 1:
        return layer
    return replace(layer, template=Template.SUM, sources=[source._replace(factor=1 / (min(rows) * min(columns)))])


def _shrunk(node: Node, view: View, axes: Sequence[int], keep: bool) -> tuple[set[int], View]:
    """The map's axes that a reduction runs over, and its result."""
    gone = {axis for index in axes for axis in view.axes[index]}
    shape = tuple(1 if axis in gone else size for axis, size in enumerate(view.map.shape))
    return gone, View.of(Map(node.name, shape), [g for index, g in enumerate(view.axes) if keep or index not in axes])


def _whole(view: View, axes: Sequence[int] | set[int]) -> Pair:
    return view.map.shape[ROW] if ROW in axes else 1, view.map.shape[COLUMN] if COLUMN in axes else 1


def _reduction(node: Node, op: ops.Reduce, views: Views) -> Layer:
    gone, result = _shrunk(node, views[0], op.axes, op.keep)
    _require(gone <= {ROW, COLUMN}, "it reduces more than rows and columns")
    kernel = _whole(views[0], gone)
    source = Source(views[0].map, factor=1 / prod(kernel) if op.function == "Mean" else 1)
    return Layer(Template.MAXIMUM if op.function == "Max" else Template.SUM, node, [source], result, kernel)


def _argmax(node: Node, op: ops.ArgMax, views: Views) -> Layer:
    gone, result = _shrunk(node, views[0], [op.axis], op.keep)
    _require(gone == {CHANNEL}, "it does not choose among channels")
    _require(views[0].map.shape[CHANNEL] <= _MOST_CLASSES, f"it chooses among more than {_MOST_CLASSES:,}")
    return Layer(Template.ARGMAX, node, [Source(views[0].map)], result)


def _dense(node: Node, op: ops.Dense, views: Views) -> Layer:
    """A flattened map is read as it lies, through a window of its own size."""
    view, axes = views[0], views[0].axes[-1]
    images, channels, rows, columns = view.map.shape
    _require(IMAGE not in axes and (CHANNEL in axes or channels == 1), _WRONG_AXES)
    kernel = _whole(view, axes)
    result = Map(node.name, (images, op.features, rows // kernel[0], columns // kernel[1]))
    shown = View.of(result, [*view.axes[:-1], [CHANNEL]])
    return Layer(Template.CONVOLUTION, node, [Source(view.map)], shown, kernel, dense_axes=axes)


def _correlation(node: Node, op: ops.Correlation, views: Views) -> Layer:
    _require(all(view.has_layout(CHANNELS_FIRST[4]) for view in views), _WRONG_AXES)
    result = View.laid_out(node.name, node.output.shape, CHANNELS_LAST[4])
    return Layer(Template.CORRELATION, node, [Source(views[0].map)], result, operand=views[1].map)


def _like(template: Template, node: Node, view: View) -> Layer:
    return Layer(template, node, [Source(view.map)], View(Map(node.name, view.map.shape), view.axes))


def _activation(node: Node, op: ops.Activation, views: Views) -> Layer:
    return replace(_like(Template.SUM, node, views[0]), activation=node)


def _affine(node: Node, view: View, varied: Sequence[int]) -> Layer:
    per_channel = node.output.shape == view.shape and all(set(view.axes[axis]) <= {CHANNEL} for axis in varied)
    _require(per_channel, "its constant differs by more than the channel")
    return replace(_like(Template.SUM, node, view), affine=[node])


def _binary(node: Node, op: ops.Binary, views: Views) -> Layer:
    if len(views) == 1:
        _require(op.function != "Div" or node.inputs[1].constant, "it divides by a computed value")
        shape = next(tensor.shape for tensor in node.inputs if tensor.constant)
        return _affine(node, views[0], [axis - len(shape) for axis, size in enumerate(shape) if size > 1])
    _require(op.function != "Div", "it divides by a computed value")
    first, second = views
    if (first.map.shape, first.axes) == (second.map.shape, second.axes):
        if op.function == "Mul":
            return replace(_like(Template.PRODUCT, node, first), operand=second.map)
        sources = [Source(first.map), Source(second.map, factor=1 if op.function == "Add" else -1)]
        return replace(_like(Template.SUM, node, first), sources=sources)
    gate, gated = sorted(views, key=lambda view: prod(view.shape))
    squeezed = View.of(Map(gate.map.name, (*gated.map.shape[:ROW], 1, 1)), gated.axes)
    _require(op.function == "Mul" and gate == squeezed, f"shapes {first.shape} and {second.shape} {_UNLIKE}")
    return replace(_like(Template.GATE, node, gated), operand=gate.map)


def _layout_for(views: Views, changed: Sequence[int]) -> Shape:
    layout = next((found for found in layouts(views) if all(found[axis] != IMAGE for axis in changed)), None)
    _require(layout is not None, _WRONG_AXES)
    return layout or ()


def _routed(view: View, starts: Shape, channels: int, step: int = 1) -> Source:
    picked = range(starts[CHANNEL], starts[CHANNEL] + channels * step, step)
    known = tuple(channel if 0 <= channel < view.map.shape[CHANNEL] else -1 for channel in picked)
    return Source(view.map, starts[ROW], starts[COLUMN], known)


def _shifted(node: Node, view: View, starts: Shape, steps: Shape) -> Layer:
    sizes = enumerate(zip(view.shape, node.output.shape, starts, strict=True))
    layout = _layout_for([view], [axis for axis, (old, new, start) in sizes if old != new or start])
    result, steps = View.laid_out(node.name, node.output.shape, layout), on_map(steps, layout, 1)
    _require(min(steps[ROW:]) > 0, "it mirrors rows or columns")
    source = _routed(view, on_map(starts, layout, 0), result.map.shape[CHANNEL], steps[CHANNEL])
    return Layer(Template.ROUTING, node, [source], result, stride=(steps[ROW], steps[COLUMN]))


def _pad(node: Node, op: ops.Pad, views: Views) -> Layer:
    _require(op.mode == "constant", f"it pads in mode {op.mode!r}, not with a constant")
    layer = _shifted(node, views[0], tuple(-size for size in op.before), (1,) * len(op.before))
    _require(not op.value or -1 not in layer.sources[0].channels, "it adds channels that are not zero")
    return replace(layer, fill=op.value)


def _concat(node: Node, op: ops.Concat, views: Views) -> Layer:
    layout, sources, start = _layout_for(views, [op.axis]), [], 0
    result = View.laid_out(node.name, node.output.shape, layout)
    for view in views:
        sources.append(_routed(view, on_map([-start], (layout[op.axis],), 0), result.map.shape[CHANNEL]))
        start += view.shape[op.axis]
    return Layer(Template.ROUTING, node, sources, result)


def _shuffle(node: Node, op: ops.ChannelShuffle, views: Views) -> Layer:
    _require(set(views[0].axes[1]) <= {CHANNEL}, _WRONG_AXES)
    count = views[0].shape[1]
    order = tuple(index % op.groups * (count // op.groups) + index // op.groups for index in range(count))
    _require(count == views[0].map.shape[CHANNEL], _WRONG_AXES)
    return replace(_like(Template.ROUTING, node, views[0]), sources=[Source(views[0].map, channels=order)])


_MAKERS: dict[type[ops.Op], Callable[[Node, Any, Views], Layer]] = {
    ops.Activation: _activation,
    ops.ArgMax: _argmax,
    ops.BatchNorm: lambda node, op, views: _affine(node, views[0], [1]),
    ops.Binary: _binary,
    ops.ChannelShuffle: _shuffle,
    ops.Concat: _concat,
    ops.Conv: _convolution,
    ops.Correlation: _correlation,
    ops.Dense: _dense,
    ops.Pad: _pad,
    ops.Pool: _pool,
    ops.Reduce: _reduction,
    ops.Slice: lambda node, op, views: _shifted(node, views[0], op.starts, op.steps),
}
