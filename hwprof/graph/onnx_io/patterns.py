"""Recognises operators that ONNX spells as several nodes, since runtimes launch each as one."""

from collections.abc import Callable, Iterator, Sequence, Set
from math import erf
from typing import NamedTuple

import numpy as np

from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node, Tensor, layer_of

_LONGEST_SPELLING = 16
# The far values find a curve that is clipped somewhere.
_PROBES = np.array([-1e6, -300.0, -12.0, -7.0, -3.5, -2.5, -1.0, -0.3, 0.4, 1.2, 2.5, 3.5, 7.0, 12.0, 300.0, 1e6])
# HardSigmoid is left out because runtimes do not merge it with its neighbours.
_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power,
    "Max": np.maximum, "Min": np.minimum, "Clip": np.clip, "Tanh": np.tanh, "Erf": np.vectorize(erf),
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Softplus": lambda x: np.logaddexp(0, x),
}  # fmt: skip
_COMPOSITES = {
    ops.Activation("Swish"): _PROBES * _FUNCTIONS["Sigmoid"](_PROBES),
    ops.Activation("HardSwish"): _PROBES * np.clip(_PROBES / 6 + 0.5, 0, 1),
    ops.Activation("Gelu"): _PROBES * (1 + _FUNCTIONS["Erf"](_PROBES / 2**0.5)) / 2,
    ops.Activation("Mish"): _PROBES * np.tanh(_FUNCTIONS["Softplus"](_PROBES)),
}
_LAYER_NORM = ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"]


class _Match(NamedTuple):
    op: ops.Op
    inputs: tuple[Tensor, ...]
    nodes: Sequence[Node]


def recognise_patterns(graph: Graph, correlation_parts: Set[str]) -> Graph:
    """`correlation_parts` names the nodes that our own writer marked as parts of a correlation."""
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
            node = Node(node.name, layer, match.inputs, node.output, sources)
        nodes.append(node)
    read = {tensor.name for node in nodes for tensor in node.inputs}
    kept = tuple(node for node in reversed(nodes) if node.inputs or node.name in read)
    return Graph(graph.inputs, kept, graph.outputs)


class _Matcher:
    def __init__(self, graph: Graph, correlation_parts: Set[str]) -> None:
        self.makers = {node.name: node for node in graph.nodes}
        self.order = {node.name: index for index, node in enumerate(graph.nodes)}
        self.consumers = graph.consumers()
        self.outputs = {tensor.name for tensor in graph.outputs}
        self.correlation_parts = correlation_parts

    def ending_at(self, node: Node) -> _Match | None:
        if node.name in self.correlation_parts:
            return self._correlation(node)
        if node.op.label not in ("Reshape", "Add", "Mul", "Div"):
            return None
        for source, nodes in self._regions(node):
            op = self._shuffle(nodes) or self._layer_norm(nodes) or self._dense(nodes) or self._curve(source, nodes)
            if op and self._is_sealed(nodes):
                return _Match(op, (source,), nodes)
        return None

    def _regions(self, last: Node) -> Iterator[tuple[Tensor, list[Node]]]:
        """Ever longer runs of nodes that end at `last` and read a single tensor."""
        nodes = [last]
        frontier = {tensor for tensor in last.inputs if not tensor.constant}
        while frontier and len(nodes) < _LONGEST_SPELLING:
            latest = max(frontier, key=lambda tensor: self.order.get(tensor.name, -1))
            if latest.name not in self.makers:
                return
            nodes = [self.makers[latest.name], *nodes]
            frontier = frontier - {latest} | {tensor for tensor in nodes[0].inputs if not tensor.constant}
            if len(frontier) == 1:
                yield next(iter(frontier)), nodes
            if isinstance(nodes[0].op, ops.Windowed | ops.Dense):
                return

    def _is_sealed(self, nodes: Sequence[Node]) -> bool:
        inside = {node.name for node in nodes}
        return all(
            node.name not in self.outputs and all(reader.name in inside for reader in self.consumers[node.name])
            for node in nodes[:-1]
        )

    def _scalar(self, tensor: Tensor) -> float | None:
        op = self.makers[tensor.name].op if tensor.constant else None
        return op.value if isinstance(op, ops.Constant) else None

    def _shuffle(self, nodes: Sequence[Node]) -> ops.Op | None:
        match [node.op for node in nodes]:
            case [ops.Reshape(split), ops.Transpose((0, 2, 1, 3, 4)), ops.Reshape(joined)]:
                image = nodes[0].inputs[0].shape
                if joined == image and split[:1] + split[3:] == image[:1] + image[2:]:
                    return ops.ChannelShuffle(split[1])
        return None

    def _dense(self, nodes: Sequence[Node]) -> ops.Op | None:
        match [node.op for node in nodes]:
            case [ops.Dense(features, False), ops.Binary("Add")]:
                if any(tensor.constant and tensor.shape == (features,) for tensor in nodes[1].inputs):
                    return ops.Dense(features)
        return None

    def _layer_norm(self, nodes: Sequence[Node]) -> ops.Op | None:
        mean = nodes[0].op
        if [node.op.label for node in nodes] != _LAYER_NORM or not isinstance(mean, ops.Reduce):
            return None
        epsilon = self._scalar(nodes[4].inputs[1])
        trailing = mean.axes == tuple(range(mean.axes[0], len(nodes[-1].output.shape)))
        return ops.LayerNorm(mean.axes[0], epsilon) if trailing and epsilon is not None else None

    def _curve(self, source: Tensor, nodes: Sequence[Node]) -> ops.Op | None:
        """Exporters spell one activation in many ways, so it is recognised by its values."""
        values = {source.name: _PROBES}
        for node in nodes:
            operands = [values.get(tensor.name, self._scalar(tensor)) for tensor in node.inputs]
            known = isinstance(node.op, ops.Activation | ops.Binary) and node.op.label in _FUNCTIONS
            if not known or any(operand is None for operand in operands) or node.output.shape != source.shape:
                return None
            parameters = node.op.parameters if isinstance(node.op, ops.Activation) else ()
            with np.errstate(all="ignore"):
                values[node.name] = _FUNCTIONS[node.op.label](*operands, *parameters)
        result = values[nodes[-1].name]
        return next((op for op, curve in _COMPOSITES.items() if np.allclose(result, curve, 3e-4, 2e-3)), None)

    def _correlation(self, last: Node) -> _Match | None:
        def chain(node: Node) -> list[Node]:
            parts = [node]
            while parts[0].inputs[0].name in self.correlation_parts and len(parts) < _LONGEST_SPELLING:
                parts.insert(0, self.makers[parts[0].inputs[0].name])
            return parts

        strips = [self.makers.get(tensor.name) for tensor in last.inputs] if isinstance(last.op, ops.Concat) else [last]
        parts, pairs = {last.name: last}, set()
        for strip in strips:
            left = chain(strip) if strip and strip.name in self.correlation_parts else []
            product = next((node for node in left if isinstance(node.op, ops.MatMul)), None)
            if product is None or product.inputs[1].name not in self.correlation_parts:
                return None
            right = chain(self.makers[product.inputs[1].name])
            parts |= {node.name: node for node in left + right}
            pairs.add((left[0].inputs[0], right[0].inputs[0]))
        images = pairs.pop()
        shape, result = images[0].shape, last.output.shape
        if pairs or len(shape) != 4 or images[1].shape != shape or result[:-1] != (shape[0], *shape[2:]):
            return None
        nodes = sorted(parts.values(), key=lambda node: self.order[node.name])
        return _Match(ops.Correlation(result[-1]), images, nodes) if self._is_sealed(nodes) else None
