"""Turns a graph into the engine's layers: fuses what it can, and names what has no template."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node
from hwprof.graph.ops import Shape
from hwprof.hls.lowering.from_nodes import NoTemplateError, has_template, layer_for
from hwprof.hls.lowering.layers import Layer, Network, Template, UnfitError
from hwprof.hls.lowering.maps import CHANNEL, CHANNELS_FIRST, CHANNELS_LAST, View

_MOST_NAMED = 20
# A larger value would take all the bits of the map that it pads. Before a max pool it stands for "nothing".
_HUGE_PAD = 1e4
_CURES = {
    "Softmax": "Export the model without it: it does not change which class wins.",
    "PRelu": "Use LeakyRelu.",
    "Gather": "In place of a single index, take a slice of length one.",
    "Quantize": "Give the float export: the engine does its own rounding.",
}


def lower(graph: Graph) -> Network:
    attempt = _best_attempt(graph.without_dead_nodes())
    if problems := attempt.problems:
        more = [f"And {len(problems) - _MOST_NAMED} more."] * (len(problems) > _MOST_NAMED)
        raise UnfitError(list(problems.values())[:_MOST_NAMED] + more)
    if not attempt.layers:
        raise UnfitError(["The model computes nothing. Name another."])
    inputs, outputs = ({t.name: attempt.views[t.name] for t in tensors} for tensors in (graph.inputs, graph.outputs))
    return Network(inputs, attempt.layers, outputs, attempt.free)


def supported_start(graph: Graph) -> Graph | None:
    """The graph up to its first node that has no template."""
    problems = _best_attempt(graph).problems
    count = next((index for index, node in enumerate(graph.nodes) if node.name in problems), len(graph.nodes))
    start = replace(graph, nodes=graph.nodes[:count])
    return replace(start, outputs=start.ends()).without_dead_nodes() if start.macs else None


def _best_attempt(graph: Graph) -> "_Lowering":
    """A file does not say where its inputs have their channels, so both usual places are tried."""
    first = _Lowering(graph, CHANNELS_FIRST)
    if not first.problems:
        return first
    return max(first, _Lowering(graph, CHANNELS_LAST), key=lambda attempt: len(attempt.views))


class _Lowering:
    def __init__(self, graph: Graph, layouts: Mapping[int, Shape]) -> None:
        self.views: dict[str, View] = {}
        self.layers: list[Layer] = []
        self.free: list[Node] = []
        self.problems: dict[str, str] = {}
        self._reads = Counter(t.name for t in (*graph.outputs, *(t for node in graph.nodes for t in node.inputs)))
        # The layers whose result has one reader, by that tensor.
        self._open: dict[str, Layer] = {}
        for tensor in graph.inputs:
            if tensor.dtype == "float32" and len(tensor.shape) in layouts:
                self.views[tensor.name] = View.laid_out(tensor.name, tensor.shape, layouts[len(tensor.shape)])
            else:
                self.problems[tensor.name] = f"Input {tensor.name!r} must hold floats, in up to four axes."
        for node in graph.nodes:
            try:
                if node.inputs:
                    self._add(node)
            except NoTemplateError as reason:
                cure = _CURES.get(node.op.label, "Replace it, or run that part of the model on the processor.")
                self.problems[node.name] = f"{node.op.label} {node.file_names[-1]!r} is not supported: {reason}. {cure}"
        for layer in self.layers:
            if not abs(layer.fill) < _HUGE_PAD:
                problem = f"Pad {layer.file_names[0]!r} is not supported: 16 bits cannot hold {layer.fill:g}"
                self.problems[layer.head.name] = f"{problem} beside its input. Pad with a smaller value."

    def _add(self, node: Node) -> None:
        is_view = isinstance(node.op, ops.Reshape | ops.Transpose)
        if not (is_view or has_template(node.op)):
            raise NoTemplateError("the engine has no template for it")
        computed = [tensor for tensor in node.inputs if not tensor.constant]
        if any(tensor.name not in self.views for tensor in computed):
            return  # An earlier problem hides how it would be laid out.
        if not node.output.elements:
            raise NoTemplateError("its result is empty")
        views = [self.views[tensor.name] for tensor in computed]
        if is_view:
            self.views[node.name] = _viewed(node, views[0])
            self.free.append(node)
            return
        if any(tensor.dtype != "float32" for tensor in computed):
            raise NoTemplateError("it computes on integers")
        layer = self._fused(layer_for(node, views), self._open.get(computed[0].name))
        self.views[node.name] = layer.result
        if self._reads[node.name] == 1:
            self._open[node.name] = layer

    def _fused(self, layer: Layer, before: Layer | None) -> Layer:
        if before and not before.activation:
            if layer.activation:
                before.activation = layer.activation
                return before
            if layer.affine and before.has_bias:
                before.affine += layer.affine
                return before
            if _can_take_in_border(layer, before):
                (inner,), (outer,) = before.sources, layer.sources
                layer.sources = [outer._replace(map=inner.map, top=inner.top + outer.top, left=inner.left + outer.left)]
                layer.padding = before.head
                self.layers.remove(before)
        self.layers.append(layer)
        return layer


def _viewed(node: Node, view: View) -> View:
    result = view.transposed(node.op.order) if isinstance(node.op, ops.Transpose) else view.reshaped(node.output.shape)
    if result is None:
        raise NoTemplateError("it splits an axis")
    return result


def _can_take_in_border(layer: Layer, before: Layer) -> bool:
    pad, source = before.head.op, before.sources[0]
    if not (isinstance(pad, ops.Pad) and min(pad.before + pad.after) >= 0):
        return False
    if len(source.channels) != source.map.shape[CHANNEL]:
        return False
    if layer.template == Template.MAXIMUM:
        return pad.value <= -_HUGE_PAD
    return isinstance(layer.head.op, ops.Conv) and not pad.value
