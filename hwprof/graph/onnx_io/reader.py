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
    StaticType,
    Stored,
    Value,
    fold,
    from_initializer,
    has_subgraph,
    infer_outputs,
    modelled_dtype,
    static_type,
)
from hwprof.graph.onnx_io.inputs import settle_inputs
from hwprof.graph.onnx_io.patterns import recognise_patterns
from hwprof.graph.onnx_io.soundness import MOST_ELEMENTS, TooLargeError, require_few_nodes
from hwprof.graph.onnx_io.source_node import SourceNode
from hwprof.graph.onnx_io.translate import translate
from hwprof.graph.onnx_io.writer import CORRELATION_MARK
from hwprof.graph.ops import Shape
from hwprof.graph.ops.base import QUANTISED
from hwprof.graph.ops.layout import COMPUTED_OPERANDS, FURTHER_RESULT

OLDEST_OPSET = 7


@dataclass(frozen=True)
class ConvertedModel:
    """An ONNX model as a graph, with what leads back to the file.

    Attributes:
        graph: The network.
        notes: A sentence for each thing that had to be assumed.
        producers: The name of the file's node that produces each of its tensors. It also leads from the names that ONNX
            Runtime's profiler gives to unnamed nodes.
        file_tensors: The file's name for each of the graph's tensors.
    """

    graph: Graph
    notes: list[str]
    producers: dict[str, str]
    file_tensors: dict[str, str]


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the model with every call of one of its functions replaced by that function's nodes."""
    require_few_nodes(model)
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"The model's functions are malformed ({error}). Export it again.") from error


def from_onnx(model: onnx.ModelProto, shapes: Mapping[str, Shape] | None = None) -> ConvertedModel:
    """Returns a model's graph, or raises `InputError` with the node that cannot be read.

    `shapes` gives the shapes of inputs that have dynamic sizes, by name.
    """
    model = inlined(model)
    inputs, notes = settle_inputs(model, shapes or {})
    reader = _Reader(model, inputs, resized=bool(shapes))
    graph = recognise_patterns(reader.read(), reader.correlation_parts)
    return ConvertedModel(
        graph=replace(graph, tied_parameters=reader.tied_parameters(graph)),
        notes=notes + reader.notes,
        producers=_numbered_names(model) | reader.producers,
        file_tensors=reader.file_tensors(),
    )


def _numbered_names(model: onnx.ModelProto) -> dict[str, str]:
    """Returns our name for each unnamed node, by ONNX Runtime's.

    ONNX Runtime calls such a node by its type and its index, for which it does not count constants.
    """
    nodes = [node for node in model.graph.node if node.op_type != "Constant"]
    return {f"{node.op_type}_{index}": node.output[0] for index, node in enumerate(nodes) if not node.name}


class _Reader:
    """Goes through a model's nodes once, in the file's order, and builds the graph.

    With `resized`, the user gave the inputs' shapes, so the shapes that the file declares may no longer hold.
    """

    def __init__(self, model: onnx.ModelProto, inputs: Sequence[Tensor], resized: bool) -> None:
        self._source = model.graph
        self._resized = resized
        self._opsets = _opsets(model)
        self._declared_types = {value.name: value.type for value in (*model.graph.value_info, *model.graph.output)}
        self._builder = GraphBuilder()
        # What each of the file's tensors stands for.
        self._values: dict[str, Value] = {
            tensor.name: self._builder.input(tensor.name, tensor.shape, modelled_dtype(tensor.dtype))
            for tensor in inputs
        }
        self._used_names = set(self._values)
        # The stored values that have become `Constant` nodes.
        self._constants: dict[Stored, Tensor] = {}
        # The names of the stored tensors that each of the file's nodes reads.
        self._stored_inputs: dict[str, tuple[str, ...]] = {}
        # What is being read, for error messages.
        self._reading = "the stored weights"
        self.correlation_parts: set[str] = set()
        self.notes: list[str] = []
        self.producers: dict[str, str] = {}

    def read(self) -> Graph:
        """Returns the graph, in which no patterns are recognised yet."""
        try:
            outputs = self._read_graph(self._source)
        except ShapeError as error:
            advice = (
                "Check --shape; if it contradicts constants inside the model, export that again with dynamic axes."
                if self._resized
                else "The file is inconsistent; export it again."
            )
            raise InputError(f"Cannot read {self._reading}: {str(error).rstrip('.')}. {advice}") from error
        except InputError as error:
            raise InputError(f"Cannot read {self._reading}: {error}.") from error
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {self._reading}: it is malformed ({error}). Export the model again."
            ) from error
        return self._builder.build(*(value for value in outputs if isinstance(value, Tensor)))

    def file_tensors(self) -> dict[str, str]:
        """Returns the file's name for each of the graph's tensors. If an Identity gives it several, the first."""
        names = {}
        for name, value in reversed(self._values.items()):
            tensor = self._constants.get(value) if isinstance(value, Stored) else value
            if tensor is not None:
                names[tensor.name] = name
        return names

    def tied_parameters(self, graph: Graph) -> int:
        """Returns how many parameters are counted again because several nodes read the same stored tensors."""
        uses = [
            (self._stored_inputs[node.name], node.layer.learned_parameters)
            for node in graph.nodes
            if node.layer.parameters and self._stored_inputs.get(node.name)
        ]
        return sum(count for _, count in uses) - sum(count for _, count in set(uses))

    def _read_graph(self, graph: onnx.GraphProto) -> list[Value]:
        """Reads the main graph or a branch of an If, and returns its outputs."""
        self._values |= {proto.name: from_initializer(proto) for proto in graph.initializer}
        for proto in graph.node:
            # Runtimes, too, call an unnamed node after its first result.
            name = proto.name or proto.output[0]
            self._reading = f"node {name!r} ({proto.op_type})"
            self.producers |= dict.fromkeys(proto.output, name)
            self._values.update(zip(proto.output, self._read_node(proto, name), strict=False))
        self._reading = "the outputs"
        return [self._value(value.name) for value in graph.output]

    def _value(self, name: str) -> Value:
        if name not in self._values:
            raise InputError(
                f"no earlier node makes {name!r}, so the graph is unsorted or has a cycle; export it again"
            )
        return self._values[name]

    def _read_node(self, proto: onnx.NodeProto, name: str) -> Sequence[Value]:
        """Folds a node or adds it to the graph, and returns its results."""
        inputs = [self._value(tensor) if tensor else None for tensor in proto.input]
        stored_names = [tensor for tensor in proto.input if isinstance(self._values.get(tensor), Stored)]
        self._stored_inputs.setdefault(name, tuple(stored_names))
        node = SourceNode(proto, inputs, self._opsets, add=lambda op, *operands: self._add(name, op, operands))
        if proto.doc_string == CORRELATION_MARK:
            self.correlation_parts.add(name)

        is_custom = proto.domain not in ("", "ai.onnx") or not onnx.defs.has(proto.op_type)
        if is_custom:
            return self._add_opaque(node, [None] * len(proto.output), may_guess=True)
        if proto.op_type == "If" and isinstance(condition := node[0], Stored) and condition.values is not None:
            return self._read_graph(node.attribute("then_branch" if condition.values.item() else "else_branch"))
        if (folded := _folded(node)) is not None:
            return folded

        first_added = len(self._builder.nodes)
        results = translate(node) or self._add_opaque(node, infer_outputs(proto, inputs, self._opsets), may_guess=False)
        return _with_computed_operands(node, results, self._builder.nodes[first_added:])

    def _add_opaque(self, node: SourceNode, inferred: Sequence[StaticType | None], may_guess: bool) -> list[Tensor]:
        """Adds an `Opaque` for each of a node's results. The first stands for its work, and the others read that."""
        results: list[Tensor] = []
        for name, inferred_type in zip(node.proto.output, inferred, strict=True):
            shape, dtype = inferred_type or self._uninferred_type(node, name, may_guess)
            if results:
                results.append(node.add(ops.Opaque(FURTHER_RESULT, shape, dtype), results[0]))
            else:
                operands = [value for value in node.inputs if value is not None]
                results.append(node.add(ops.Opaque(node.proto.op_type, shape, dtype), *operands))
        return results

    def _uninferred_type(self, node: SourceNode, name: str, may_guess: bool) -> StaticType:
        """Returns the type that the file declares for a result, or else that of the node's first input.

        A result without a name is unused, so its type does not matter.
        """
        if not self._resized and (declared := static_type(self._declared_types.get(name))):
            return declared
        if name and not may_guess:
            raise InputError("the size of its result is only known when the model runs; export the model without it")
        if name:
            self.notes.append(f"The result of {node.proto.op_type} ({name!r}) was taken to have its input's shape.")
        return StaticType(node[0].shape, node[0].dtype)

    def _add(self, name: str, op: ops.Op, operands: Sequence[Value]) -> Tensor:
        """Adds an operator that stands for the file's node `name`, or for a part of it."""
        if any(value is None for value in operands):
            raise ValueError("an input has no name")
        tensors = [value if isinstance(value, Tensor) else self._constant(value) for value in operands]
        output = self._builder.add(op, *tensors, name=self._unique(name), sources=(name,))
        if any(isinstance(size, float) for size in output.shape):
            raise ValueError("its sizes are not whole numbers")
        if max(tensor.elements for tensor in (output, *tensors)) > MOST_ELEMENTS:
            raise TooLargeError(f"a tensor has more than {MOST_ELEMENTS:,} elements, which is the limit")
        return output

    def _constant(self, value: Stored) -> Tensor:
        """Returns the result of a stored operand's `Constant` node, which is added at its first use."""
        if value not in self._constants:
            scalar = value.values.item() if value.values is not None and value.values.size == 1 else None
            op = ops.Constant(value.shape, value=scalar, dtype=value.dtype)
            self._constants[value] = self._builder.add(op, name=self._unique("constant"))
        return self._constants[value]

    def _unique(self, name: str) -> str:
        while name in self._used_names:
            name = f"{name}~{len(self._used_names)}"
        self._used_names.add(name)
        return name


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    """Returns a model's opset versions by domain, with "" for ONNX's own."""
    opsets = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import}
    version = opsets.setdefault("", OLDEST_OPSET)
    if version < OLDEST_OPSET:
        raise InputError(f"The model uses opset {version}. Export it with opset {OLDEST_OPSET} or later.")
    return opsets


def _folded(node: SourceNode) -> list[Stored] | None:
    """Returns a node's results if they do not depend on the values of the model's inputs. It refuses control flow."""
    op_type = node.proto.op_type
    if op_type == "Shape":
        sizes = node[0].shape[node.attribute("start") : node.attribute("end")]
        return [Stored.of(np.array(sizes, "int64"))]
    if op_type == "Size":
        return [Stored.of(np.array(prod(node[0].shape), "int64"))]
    if has_subgraph(node.proto):
        raise InputError("control flow has no fixed latency; export the model with fixed sizes and loops unrolled")
    if op_type == "CastLike" and isinstance(constant := node[0], Stored):
        dtype = node[1].dtype.replace(QUANTISED, "float32")
        values = None if constant.values is None else constant.values.astype(dtype)
        return [Stored(constant.shape, dtype, values)]
    stored = [value for value in node.inputs if not isinstance(value, Tensor)]
    if len(stored) == len(node.inputs) and op_type != "Identity":
        return fold(node.proto, stored, node.opsets)
    return None


def _with_computed_operands(node: SourceNode, results: Sequence[Value], added: Sequence[Node]) -> Sequence[Value]:
    """Returns a node's results, with the first made to depend on any computed operand that `added` does not read.

    Our operators hold weights and scales as stored values. Without this, the branch that computes one would reach no
    output, and would cost nothing.
    """
    # CastLike reads only the type of its second operand.
    operands = node.inputs[:1] if node.proto.op_type == "CastLike" else node.inputs
    read = [*results, *(tensor for part in added for tensor in part.inputs)]
    unread = [value for value in operands if isinstance(value, Tensor) and value not in read]
    if not unread:
        return results
    first, *others = results
    return [node.add(ops.Opaque(COMPUTED_OPERANDS, first.shape, first.dtype), first, *unread), *others]
