"""Reads an ONNX model into a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import onnx
import onnx.inliner

from hwprof.errors import InputError, ShapeError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.graph import Graph, Node, Tensor
from hwprof.graph.onnx_io.constants import (
    Stored,
    Value,
    fold,
    from_initializer,
    infer_outputs,
    modelled_dtype,
    static_type,
)
from hwprof.graph.onnx_io.inputs import settle_inputs
from hwprof.graph.onnx_io.patterns import recognise_patterns
from hwprof.graph.onnx_io.soundness import MOST_ELEMENTS, TooLargeError, require_few_nodes
from hwprof.graph.onnx_io.translate import SourceNode, translate
from hwprof.graph.onnx_io.writer import CORRELATION_MARK
from hwprof.graph.ops import Shape
from hwprof.graph.ops.base import QUANTISED
from hwprof.graph.ops.layout import COMPUTED_OPERANDS, FURTHER_RESULT

OLDEST_OPSET = 7


@dataclass(frozen=True)
class ConvertedModel:
    """`notes` lists what had to be assumed. `makers` leads from the file's tensors to the nodes that make them.

    It also has the names that ONNX Runtime's profiler gives to unnamed nodes.
    `file_tensors` leads from the graph's tensors to the file's.
    """

    graph: Graph
    notes: list[str]
    makers: dict[str, str]
    file_tensors: dict[str, str]


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    require_few_nodes(model)
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"The model's functions are malformed ({error}). Export it again.") from error


def from_onnx(model: onnx.ModelProto, shapes: Mapping[str, Shape] | None = None) -> ConvertedModel:
    model = inlined(model)
    inputs, notes = settle_inputs(model, shapes or {})
    reader = _Reader(model, inputs, resized=bool(shapes))
    graph = recognise_patterns(reader.read(), reader.correlation_parts)
    graph = replace(graph, tied_parameters=reader.tied_parameters(graph))
    return ConvertedModel(graph, notes + reader.notes, _numbered_names(model) | reader.makers, reader.file_tensors())


def _numbered_names(model: onnx.ModelProto) -> dict[str, str]:
    """ONNX Runtime calls an unnamed node by its type and its place, among which it does not count constants."""
    nodes = enumerate(node for node in model.graph.node if node.op_type != "Constant")
    return {f"{node.op_type}_{place}": node.output[0] for place, node in nodes if not node.name}


class _Reader:
    def __init__(self, model: onnx.ModelProto, inputs: Sequence[Tensor], resized: bool) -> None:
        self.source, self.resized = model.graph, resized
        self.opsets = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import}
        if self.opsets.setdefault("", OLDEST_OPSET) < OLDEST_OPSET:
            raise InputError(f"The model uses opset {self.opsets['']}. Export it with opset {OLDEST_OPSET} or later.")
        self.builder = GraphBuilder()
        self.values: dict[str, Value] = {
            tensor.name: self.builder.input(tensor.name, tensor.shape, modelled_dtype(tensor.dtype))
            for tensor in inputs
        }
        self.names = set(self.values)
        self.declared = {value.name: value.type for value in (*self.source.value_info, *self.source.output)}
        self.operands: dict[Stored, Tensor] = {}
        self.correlation_parts: set[str] = set()
        self.notes: list[str] = []
        self.makers: dict[str, str] = {}
        self.stored_inputs: dict[str, tuple[str, ...]] = {}
        self.subject = "the stored weights"

    def read(self) -> Graph:
        try:
            outputs = self._walk(self.source)
        except ShapeError as error:
            cure = (
                "Check --shape; if it contradicts constants inside the model, export that again with dynamic axes."
                if self.resized
                else "The file is inconsistent; export it again."
            )
            raise InputError(f"Cannot read {self.subject}: {str(error).rstrip('.')}. {cure}") from error
        except InputError as error:
            raise InputError(f"Cannot read {self.subject}: {error}.") from error
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {self.subject}: it is malformed ({error}). Export the model again."
            ) from error
        return self.builder.build(*(value for value in outputs if isinstance(value, Tensor)))

    def file_tensors(self) -> dict[str, str]:
        """Of the names that an Identity gives one tensor, the first."""
        tensors = ((name, self.operands.get(v) if isinstance(v, Stored) else v) for name, v in self.values.items())
        return {tensor.name: name for name, tensor in reversed(list(tensors)) if tensor}

    def tied_parameters(self, graph: Graph) -> int:
        users = [node for node in graph.nodes if node.layer.parameters and self.stored_inputs.get(node.name)]
        once = {(self.stored_inputs[node.name], node.layer.learned_parameters) for node in users}
        return sum(node.layer.learned_parameters for node in users) - sum(count for _, count in once)

    def _walk(self, graph: onnx.GraphProto) -> list[Value]:
        self.values |= {proto.name: from_initializer(proto) for proto in graph.initializer}
        for proto in graph.node:
            # Runtimes, too, call an unnamed node after its first result.
            name = proto.name or proto.output[0]
            self.subject = f"node {name!r} ({proto.op_type})"
            self.makers |= dict.fromkeys(proto.output, name)
            self.values.update(zip(proto.output, self._results(proto, name), strict=False))
        self.subject = "the outputs"
        return [self._value(value.name) for value in graph.output]

    def _value(self, name: str) -> Value:
        if name not in self.values:
            raise InputError(
                f"no earlier node makes {name!r}, so the graph is unsorted or has a cycle; export it again"
            )
        return self.values[name]

    def _results(self, proto: onnx.NodeProto, name: str) -> Sequence[Value]:
        inputs = [self._value(tensor) if tensor else None for tensor in proto.input]
        self.stored_inputs.setdefault(name, tuple([t for t in proto.input if isinstance(self.values.get(t), Stored)]))
        node = SourceNode(proto, inputs, self.opsets, lambda op, *operands: self._add(name, op, operands))
        if proto.doc_string == CORRELATION_MARK:
            self.correlation_parts.add(name)
        if proto.domain not in ("", "ai.onnx") or not onnx.defs.has(proto.op_type):
            return self._opaque(node, [None] * len(proto.output), guess=True)
        if proto.op_type == "Shape":
            return [Stored.of(np.array(node[0].shape[node.get("start") : node.get("end")], "int64"))]
        if proto.op_type == "Size":
            return [Stored.of(np.array(prod(node[0].shape), "int64"))]
        if proto.op_type == "If" and isinstance(condition := node[0], Stored) and condition.values is not None:
            return self._walk(node.get("then_branch" if condition.values.item() else "else_branch"))
        if any(attribute.HasField("g") for attribute in proto.attribute):
            raise InputError("control flow has no fixed latency; export the model with fixed sizes and loops unrolled")
        stored = [value for value in inputs if not isinstance(value, Tensor)]
        if proto.op_type == "CastLike" and isinstance(constant := node[0], Stored):
            dtype = node[1].dtype.replace(QUANTISED, "float32")
            return [Stored(constant.shape, dtype, None if constant.values is None else constant.values.astype(dtype))]
        if len(stored) == len(inputs) and proto.op_type != "Identity":
            return fold(proto, stored, self.opsets)
        first_new = len(self.builder.nodes)
        results = translate(node) or self._opaque(node, infer_outputs(proto, inputs, self.opsets), guess=False)
        return self._keeping_operands(node, results, self.builder.nodes[first_new:])

    def _keeping_operands(self, node: SourceNode, results: Sequence[Value], added: Sequence[Node]) -> Sequence[Value]:
        """Our operators hold weights and scales as stored values. A computed one is tied to the result instead.

        Otherwise the branch that computes it would reach no output, and would cost nothing.
        """
        # CastLike reads only the type of its second operand.
        operands = node.inputs[:1] if node.proto.op_type == "CastLike" else node.inputs
        read = [*results, *(tensor for part in added for tensor in part.inputs)]
        unread = [value for value in operands if isinstance(value, Tensor) and value not in read]
        if not unread:
            return results
        first, *others = results
        return [node.add(ops.Opaque(COMPUTED_OPERANDS, first.shape, first.dtype), first, *unread), *others]

    def _opaque(self, node: SourceNode, inferred: Sequence[tuple[Shape, str] | None], guess: bool) -> list[Tensor]:
        results: list[Tensor] = []
        for name, result in zip(node.proto.output, inferred, strict=True):
            if result is None and not self.resized:
                result = static_type(self.declared.get(name))
            if result is None and name and not guess:
                raise InputError(
                    "the size of its result is only known when the model runs; export the model without it"
                )
            if result is None:
                result = node[0].shape, node[0].dtype
                if name:
                    self.notes.append(
                        f"The result of {node.proto.op_type} ({name!r}) was taken to have its input's shape."
                    )
            operands = [value for value in (results[:1] if results else node.inputs) if value is not None]
            results.append(node.add(ops.Opaque(FURTHER_RESULT if results else node.proto.op_type, *result), *operands))
        return results

    def _add(self, name: str, op: ops.Op, operands: Sequence[Value]) -> Tensor:
        tensors = [value if isinstance(value, Tensor) else self._operand(value) for value in operands]
        output = self.builder.add(op, *tensors, name=self._unique(name), sources=(name,))
        if max(tensor.elements for tensor in (output, *tensors)) > MOST_ELEMENTS:
            raise TooLargeError(f"a tensor has more than {MOST_ELEMENTS:,} elements, which is the limit")
        return output

    def _operand(self, value: Stored) -> Tensor:
        if value not in self.operands:
            scalar = value.values.item() if value.values is not None and value.values.size == 1 else None
            constant = ops.Constant(value.shape, scalar, value.dtype)
            self.operands[value] = self.builder.add(constant, name=self._unique("constant"))
        return self.operands[value]

    def _unique(self, name: str) -> str:
        while name in self.names:
            name = f"{name}~{len(self.names)}"
        self.names.add(name)
        return name
