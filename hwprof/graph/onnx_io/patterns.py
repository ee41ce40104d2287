"""Recognises operators that ONNX spells as several nodes, since runtimes launch each as one."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from math import erf
from typing import NamedTuple

import numpy as np

from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node, Tensor, layer_of
from hwprof.graph.ops.activations import FUNCTIONS, QUICK_GELU_FACTOR

_MOST_PATTERN_NODES = 16
# Every pattern but the correlation ends in one of these.
_LAST_LABELS = ("Reshape", "Add", "Mul", "Div")
_LAYER_NORM_LABELS = ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"]
# After the square, as Pow or as Mul, an RMS norm has one of these runs.
_RMS_NORM_LABELS = (
    ["ReduceMean", "Add", "Sqrt", "Div", "Mul"],
    ["ReduceMean", "Add", "Sqrt", "Div", "Mul", "Mul"],
    ["ReduceMean", "Add", "Sqrt", "Reciprocal", "Mul", "Mul"],
)
_ADDS_EPSILON = _LAYER_NORM_LABELS.index("Add")

# The operators from which an activation may be spelled, by label. HardSigmoid is left out because runtimes do not
# merge it with its neighbours.
_ACTIVATION_PARTS: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Max": np.maximum,
    "Min": np.minimum,
    "Clip": np.clip,
    "Erf": np.vectorize(erf),
    "Relu": lambda x: np.maximum(x, 0),
    **{name: FUNCTIONS[name] for name in ("Sigmoid", "Softplus", "Tanh")},
}
# The inputs at which curves are compared. The far ones find a curve that is clipped somewhere.
_TEST_POINTS = np.array(
    [-1e6, -300.0, -12.0, -7.0, -3.5, -2.5, -1.0, -0.3, 0.4, 1.2, 2.5, 3.5, 7.0, 12.0, 300.0, 1e6],
)
# The activations that exporters spell out, with their values at those points.
_CURVES = {
    op: FUNCTIONS[op.function](_TEST_POINTS, *op.parameters)
    for op in (
        *map(ops.Activation, ("Swish", "HardSwish", "Gelu", "Mish")),
        ops.Activation("Swish", (QUICK_GELU_FACTOR,)),
    )
}
_RELATIVE_TOLERANCE = 3e-4
_ABSOLUTE_TOLERANCE = 2e-3


class _Match(NamedTuple):
    """One operator, which reads `inputs` and takes the place of `nodes`."""

    op: ops.Op
    inputs: tuple[Tensor, ...]
    nodes: Sequence[Node]


def recognise_patterns(graph: Graph, correlation_parts: Set[str]) -> Graph:
    """Returns the graph with one node for each pattern that it spells out.

    The patterns are a channel shuffle, a layer or RMS norm, a dense layer with its bias, an activation and a
    correlation. `correlation_parts` names the nodes that our own writer marked as parts of a correlation.
    """
    matcher = _Matcher(graph, correlation_parts)
    absorbed: set[str] = set()
    nodes = []
    for node in reversed(graph.nodes):
        if node.name in absorbed:
            continue
        if match := matcher.ending_at(node):
            absorbed.update(part.name for part in match.nodes)
            layer = layer_of(match.op, tuple(tensor.shape for tensor in match.inputs))
            sources = tuple(dict.fromkeys(name for part in match.nodes for name in part.file_names))
            node = Node(node.name, layer, inputs=match.inputs, output=node.output, sources=sources)
        nodes.append(node)
    # Constants that only the absorbed nodes read go too.
    read = {tensor.name for node in nodes for tensor in node.inputs}
    kept = tuple(node for node in reversed(nodes) if node.inputs or node.name in read)
    return Graph(graph.inputs, kept, graph.outputs)


class _Matcher:
    """Finds the patterns in one graph."""

    def __init__(self, graph: Graph, correlation_parts: Set[str]) -> None:
        self._producers = {node.name: node for node in graph.nodes}
        self._order = {node.name: index for index, node in enumerate(graph.nodes)}
        self._consumers = graph.consumers()
        self._outputs = {tensor.name for tensor in graph.outputs}
        self._correlation_parts = correlation_parts

    def ending_at(self, node: Node) -> _Match | None:
        """Returns the shortest pattern whose last node this is, if there is one."""
        if node.name in self._correlation_parts:
            return self._correlation(node)
        if node.op.label not in _LAST_LABELS:
            return None
        for source, nodes in self._regions(node):
            op = (
                _shuffle(nodes)
                or self._layer_norm(nodes)
                or self._rms_norm(nodes)
                or _dense(nodes)
                or self._activation(source, nodes)
            )
            if op and self._is_self_contained(nodes):
                return _Match(op, (source,), nodes)
        return None

    def _regions(self, last: Node) -> Iterator[tuple[Tensor, list[Node]]]:
        """Yields ever longer runs of nodes that end at `last` and read a single tensor, each with that tensor."""
        nodes = [last]
        # The computed tensors that the run reads from outside.
        frontier = {tensor for tensor in last.inputs if not tensor.constant}
        while frontier and len(nodes) < _MOST_PATTERN_NODES:
            latest = max(frontier, key=lambda tensor: self._order.get(tensor.name, -1))
            if latest.name not in self._producers:
                return
            first = self._producers[latest.name]
            nodes = [first, *nodes]
            frontier = (frontier - {latest}) | {tensor for tensor in first.inputs if not tensor.constant}
            if len(frontier) == 1:
                yield next(iter(frontier)), nodes
            if isinstance(first.op, ops.Windowed | ops.Dense):
                return

    def _is_self_contained(self, nodes: Sequence[Node]) -> bool:
        """Returns whether only the last node's result is used outside these nodes."""
        inside = {node.name for node in nodes}
        return all(
            node.name not in self._outputs and all(reader.name in inside for reader in self._consumers[node.name])
            for node in nodes[:-1]
        )

    def _scalar(self, tensor: Tensor) -> float | None:
        """Returns the value of a tensor that is a stored scalar."""
        op = self._producers[tensor.name].op if tensor.constant else None
        return op.value if isinstance(op, ops.Constant) else None

    def _layer_norm(self, nodes: Sequence[Node]) -> ops.Op | None:
        mean = nodes[0].op
        if [node.op.label for node in nodes] != _LAYER_NORM_LABELS or not isinstance(mean, ops.Reduce):
            return None
        epsilon = self._scalar(nodes[_ADDS_EPSILON].inputs[1])
        over_last_axes = mean.axes == tuple(range(mean.axes[0], len(nodes[-1].output.shape)))
        return ops.LayerNorm(mean.axes[0], epsilon) if over_last_axes and epsilon is not None else None

    def _rms_norm(self, nodes: Sequence[Node]) -> ops.Op | None:
        square, mean, *_ = nodes
        if not isinstance(mean.op, ops.Reduce) or [node.op.label for node in nodes[1:]] not in _RMS_NORM_LABELS:
            return None
        source = square.inputs[0]
        exponent = self._scalar(square.inputs[1]) if square.op.label == "Pow" else None
        is_square = exponent == 2 or (square.op.label == "Mul" and square.inputs[1] == source)
        is_scaled = any(tensor.constant and tensor.elements > 1 for tensor in nodes[-1].inputs)
        epsilon = self._scalar(nodes[2].inputs[1])
        over_last_axes = mean.op.axes == tuple(range(min(mean.op.axes, default=0), len(source.shape)))
        keeps_shape = nodes[-1].output.shape == source.shape and mean.op.keep
        if is_square and is_scaled and over_last_axes and keeps_shape and epsilon is not None:
            return ops.RmsNorm(min(mean.op.axes, default=0), epsilon)
        return None

    def _activation(self, source: Tensor, nodes: Sequence[Node]) -> ops.Op | None:
        """Recognises an activation by its values, since exporters spell each in many ways."""
        values = {source.name: _TEST_POINTS}
        for node in nodes:
            op = node.op
            if not isinstance(op, ops.Activation | ops.Binary) or op.label not in _ACTIVATION_PARTS:
                return None
            operands = [values.get(tensor.name, self._scalar(tensor)) for tensor in node.inputs]
            if any(operand is None for operand in operands) or node.output.shape != source.shape:
                return None
            parameters = op.parameters if isinstance(op, ops.Activation) else ()
            with np.errstate(all="ignore"):
                values[node.name] = _ACTIVATION_PARTS[op.label](*operands, *parameters)
        for activation, curve in _CURVES.items():
            if np.allclose(values[nodes[-1].name], curve, rtol=_RELATIVE_TOLERANCE, atol=_ABSOLUTE_TOLERANCE):
                return activation
        return None

    def _correlation(self, last: Node) -> _Match | None:
        """Recognises what the writer makes of a correlation: one strip of rows, or a Concat of several.

        A strip is a chain of nodes from the left image, with a MatMul that also reads a chain from the right image.
        """
        strip_ends = [tensor.name for tensor in last.inputs] if isinstance(last.op, ops.Concat) else [last.name]
        parts = {last.name: last}
        image_pairs = set()
        for name in strip_ends:
            if name not in self._producers or name not in self._correlation_parts:
                return None
            left = self._marked_chain(self._producers[name])
            product = next((node for node in left if isinstance(node.op, ops.MatMul)), None)
            if product is None or product.inputs[1].name not in self._correlation_parts:
                return None
            right = self._marked_chain(self._producers[product.inputs[1].name])
            parts |= {node.name: node for node in left + right}
            image_pairs.add((left[0].inputs[0], right[0].inputs[0]))
        if len(image_pairs) != 1:
            return None

        left_image, right_image = image_pairs.pop()
        shape = left_image.shape
        scores = last.output.shape
        if len(shape) != 4 or right_image.shape != shape or scores[:-1] != (shape[0], *shape[2:]):
            return None
        nodes = sorted(parts.values(), key=lambda node: self._order[node.name])
        if not self._is_self_contained(nodes):
            return None
        return _Match(ops.Correlation(disparities=scores[-1]), (left_image, right_image), nodes)

    def _marked_chain(self, last: Node) -> list[Node]:
        """Returns the parts of a correlation that lead to `last` through first operands, in running order."""
        chain = [last]
        while chain[0].inputs[0].name in self._correlation_parts and len(chain) < _MOST_PATTERN_NODES:
            chain.insert(0, self._producers[chain[0].inputs[0].name])
        return chain


def _shuffle(nodes: Sequence[Node]) -> ops.Op | None:
    """Recognises a split of an image's channels into groups, a swap of those two axes, and a reshape back."""
    match [node.op for node in nodes]:
        case [ops.Reshape(split), ops.Transpose((0, 2, 1, 3, 4)), ops.Reshape(joined)]:
            image = nodes[0].inputs[0].shape
            splits_only_channels = split[:1] + split[3:] == image[:1] + image[2:]
            if joined == image and splits_only_channels:
                return ops.ChannelShuffle(groups=split[1])
    return None


def _dense(nodes: Sequence[Node]) -> ops.Op | None:
    """Recognises a product with stored weights, followed by the addition of a stored bias."""
    match [node.op for node in nodes]:
        case [ops.Dense(features, bias=False) as product, ops.Binary("Add")]:
            if any(tensor.constant and tensor.shape == (features,) for tensor in nodes[1].inputs):
                return replace(product, bias=True)
    return None
