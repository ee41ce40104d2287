"""Goes through an ONNX model's nodes, folds or translates each, and says why one cannot be read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import onnx
import onnx.inliner

from hwprof.errors import InputError, ShapeError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.graph import ITEM_BYTES, Graph, Node, Tensor
from hwprof.graph.onnx_io.folding import folded
from hwprof.graph.onnx_io.inputs import array_of, axis_sizes_of, may_be_setting
from hwprof.graph.onnx_io.soundness import (
    MOST_ELEMENTS,
    MOST_NODES,
    TooLargeError,
    in_running_order,
)
from hwprof.graph.onnx_io.source_node import NotStaticError, SourceNode, unknown_size
from hwprof.graph.onnx_io.translate import STRUCTURES, operator_name, translate
from hwprof.graph.onnx_io.values import (
    Parts,
    StaticType,
    Stored,
    Value,
    dtype_name,
    from_initializer,
    infer_outputs,
    modelled_dtype,
    static_type,
)
from hwprof.graph.onnx_io.writer import CORRELATION_MARK
from hwprof.graph.ops.layout import COMPUTED_OPERANDS, FURTHER_RESULT

OLDEST_OPSET = 7
# A handler may add several nodes for one of the file's.
_MOST_GRAPH_NODES = 4 * MOST_NODES
# Deferred numbers stay in memory once they are worked out, so those of large tensors have a limit together.
_SMALL_DEFERRED_ELEMENTS = 1 << 14
_MOST_DEFERRED_IN_ALL = 1 << 27


class MissingValueError(InputError):
    """A size or a branch depends on an input's value, which --value must give."""


class Walk:
    """One pass through a model's nodes, which builds its graph. It is the `Reading` of every `SourceNode`.

    With `resized`, the user gave dynamic sizes, so the fixed shapes that the file declares may no longer hold.
    """

    def __init__(self, model: onnx.ModelProto, inputs: Sequence[Tensor], resized: bool) -> None:
        self.opsets: Mapping[str, int] = _opsets(model)
        self.rounds_activations = False
        self.correlation_parts: set[str] = set()
        self.producers: dict[str, str] = {}
        # The nodes whose results have the largest shapes that they can have, each with its most comparisons.
        self.bounded: dict[str, int] = {}
        # The size of all that was worked out from stored tensors. A runtime does that while it loads.
        self.folded_bytes = 0
        self._source = model.graph
        self._resized = resized
        self._declared_types = {value.name: value.type for value in (*model.graph.value_info, *model.graph.output)}
        self._axis_sizes = axis_sizes_of(model, inputs)
        self._builder = GraphBuilder()
        # What each of the file's tensors stands for.
        self._values: dict[str, Value | Parts] = {
            tensor.name: self._builder.input(tensor.name, tensor.shape, modelled_dtype(tensor.dtype))
            for tensor in inputs
        }
        for tensor in inputs:
            if tensor.values or (not tensor.elements and "int" in tensor.dtype):
                self._values[tensor.name] = replace(Stored.of(array_of(tensor)), from_setting=True)
        self._used_names = set(self._values)
        # The stored values that have become `Constant` nodes.
        self._constants: dict[Stored, Tensor] = {}
        # For each node that has weights, the names of the stored tensors that the file's node reads.
        self._stored_inputs: dict[str, tuple[str, ...]] = {}
        # For each node whose weights are computed, how many those are.
        self._computed_parameters: dict[str, int] = {}
        # The weights that a loop's body stores, so that all turns share them.
        self._weights: dict[tuple[str, StaticType], Stored] = {}
        self._deferred_elements = 0
        # The names of the tensors whose sizes depend on the data.
        self._tail: set[str] = set()
        self._has_settings = any(tensor.values for tensor in inputs)
        # The operator behind each of the file's tensors whose shape is not known, and behind each that was guessed.
        self._unknown: dict[str, str] = {}
        self._guessed: dict[str, str] = {}
        self._nodes_read = 0
        # What is being read, for error messages.
        self._reading = "the stored weights"

    def read(self) -> Graph:
        """Returns the graph, in which no patterns are recognised yet."""
        try:
            outputs = self.read_graph(self._source)
        except ShapeError as error:
            raise InputError(f"Cannot read {self._reading}: {str(error).rstrip('.')}. {self._advice()}") from error
        except NotStaticError as error:
            raise self._not_static_error(error) from error
        except InputError as error:
            raise InputError(f"Cannot read {self._reading}: {error}.") from error
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            if self._guessed:
                raise InputError(f"Cannot read {self._reading}: {error}. {self._advice()}") from error
            raise InputError(
                f"Cannot read {self._reading}: it is malformed ({error}). Export the model again."
            ) from error
        values = [item for output in outputs for item in (output.items if isinstance(output, Parts) else [output])]
        return _without_unread_results(self._builder.build(*(value for value in values if isinstance(value, Tensor))))

    def notes(self) -> list[str]:
        """Returns a sentence for each operator of which a result's shape was guessed."""
        notes = []
        for operator in dict.fromkeys(self._guessed.values()):
            first, *others = (name for name, cause in self._guessed.items() if cause == operator)
            results = f"{first!r} and {len(others)} more" if others else repr(first)
            notes.append(f"The result of {operator} ({results}) is not known, and was taken to have its input's shape.")
        return notes

    def file_tensors(self) -> dict[str, str]:
        """Returns the file's name for each of the graph's tensors. If an Identity gives it several, the first."""
        names = {}
        for name, value in reversed(self._values.items()):
            tensor = self._constants.get(value) if isinstance(value, Stored) else value
            if isinstance(tensor, Tensor):
                names[tensor.name] = name
        return names

    def unstored_parameters(self, graph: Graph) -> int:
        """Returns how many of the nodes' parameters are computed, or are stored tensors that several nodes read."""
        computed = self._computed_parameters
        uses = [
            (self._stored_inputs[node.name], node.layer.learned_parameters - computed.get(node.name, 0))
            for node in graph.nodes
            if node.layer.parameters and self._stored_inputs.get(node.name)
        ]
        tied = sum(count for _, count in uses) - sum(count for _, count in set(uses))
        return tied + sum(computed.get(node.name, 0) for node in graph.nodes)

    def read_graph(self, graph: onnx.GraphProto, inputs: Sequence[Value | Parts] = ()) -> list[Value | Parts]:
        """Reads the main graph, a branch, or one turn of a loop's body, and returns its outputs."""
        outer = self._reading
        # A body may call its inputs and weights as the graph around it calls others.
        own_names = [value.name for value in (*graph.input, *graph.initializer)]
        shadowed = {name: self._values[name] for name in own_names if name in self._values and self._nodes_read}
        self._values |= {proto.name: self._stored(proto) for proto in graph.initializer}
        for sparse in graph.sparse_initializer:
            self._values[sparse.values.name] = Stored(tuple(sparse.dims), dtype_name(sparse.values.data_type))
        self._values.update(zip((value.name for value in graph.input), inputs, strict=False))
        # An empty body counts too, so that no loop can go on for ever.
        self._nodes_read += max(len(graph.node), 1)
        if self._nodes_read > MOST_NODES:
            raise InputError(f"with its loops unrolled, the model has over {MOST_NODES:,} nodes, which is the limit")
        self._reading = "the model"
        for proto in in_running_order(graph.node):
            # Runtimes, too, call an unnamed node after its first result.
            name = proto.name or next(filter(None, proto.output), proto.op_type)
            self._reading = f"node {name!r} ({proto.op_type})"
            self.producers |= dict.fromkeys(proto.output, name)
            results = self._read_node(proto, name)
            self._values.update(zip(proto.output, results, strict=False))
            self._unknown |= dict.fromkeys(proto.output[len(results) :], proto.op_type)
        self._reading = "the outputs"
        outputs = [self._value(value.name) for value in graph.output]
        self._reading = outer
        self._values |= shadowed
        return outputs

    def add(self, name: str, op: ops.Op, operands: Sequence[Value]) -> Tensor:
        """Adds an operator that stands for the file's node `name`, or for a part of it, and returns its result."""
        tensors = [value if isinstance(value, Tensor) else self._constant(value) for value in operands]
        output = self._builder.add(op, *tensors, name=self._unique(name), sources=(name,))
        if any(isinstance(size, float) for size in output.shape):
            raise ValueError("its sizes are not whole numbers")
        if max(tensor.elements for tensor in (output, *tensors)) > MOST_ELEMENTS:
            raise TooLargeError(f"a tensor has more than {MOST_ELEMENTS:,} elements, which is the limit")
        if isinstance(op, ops.Quantize):
            self.rounds_activations = True
        if self.bounded and self._tail_tensors(tensors):
            self._tail.add(output.name)
        if len(self._builder.nodes) > _MOST_GRAPH_NODES:
            raise InputError(f"its loops and sequences make over {_MOST_GRAPH_NODES:,} nodes, which is the limit")
        return output

    def follows_from_data(self, operands: Sequence[Value | None]) -> bool:
        """Returns whether these operands depend on more than the inputs that --value could settle."""
        inputs, through_layers = self._inputs_behind([value for value in operands if isinstance(value, Tensor)])
        return bool(inputs) and (through_layers or not all(map(may_be_setting, inputs)))

    def mark_as_bounded(self, result: Tensor, comparisons: int = 0) -> Tensor:
        """Notes that the shape of `result` is only the largest that it can have, and returns it."""
        self.bounded[result.name] = comparisons
        self._tail.add(result.name)
        return result

    def _stored(self, proto: onnx.TensorProto) -> Stored:
        value = from_initializer(proto)
        if value.is_computable:
            return value
        return self._weights.setdefault((proto.name, StaticType(value.shape, value.dtype)), value)

    def _advice(self) -> str:
        """Returns what may lie behind shapes that do not fit."""
        if self._guessed:
            operators = ", ".join(dict.fromkeys(self._guessed.values()))
            return (
                f"The cause may be {operators}, which is not supported, and whose result was taken to have its input's "
                "shape. Export the model with standard operators, or with the shapes of its tensors."
            )
        if self.bounded:
            return "Its sizes depend on the data in a way that is not supported. Export the model without that part."
        if self._resized:
            return "Check --shape; if it contradicts constants inside the model, export that again with dynamic axes."
        if self._has_settings:
            return "Check --value."
        return "The file is inconsistent; export it again."

    def _not_static_error(self, error: NotStaticError) -> InputError:
        """Returns the error for a size or a branch that is not known. It asks for --value if that would settle it."""
        problem = f"Cannot read {self._reading}: {error}"
        inputs, _ = self._inputs_behind(error.operands)
        if inputs and not self.follows_from_data(error.operands):
            options = " ".join(f"--value {tensor.name}=<number>" for tensor in inputs)
            return MissingValueError(f"{problem}, since it follows from the value of an input. Give that: {options}")
        return InputError(
            f"{problem}, which is not supported. Export the model with fixed sizes, and without that node."
        )

    def _inputs_behind(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], bool]:
        """Returns the inputs from which these tensors follow, and whether a layer lies between."""
        sources = self._builder.build(*tensors).without_dead_nodes()
        read = {*tensors, *(tensor for node in sources.nodes for tensor in node.inputs)}
        return [tensor for tensor in sources.inputs if tensor in read], sources.macs > 0

    def _value(self, name: str) -> Value | Parts:
        if name in self._values:
            return self._values[name]
        if name in self._unknown:
            raise InputError(f"it needs {name!r}, a result of {self._unknown[name]} that is not supported")
        raise InputError(f"nothing makes the tensor {name!r}, so the file is damaged; export it again")

    def _read_node(self, proto: onnx.NodeProto, name: str) -> Sequence[Value | Parts]:
        """Folds a node or adds it to the graph, and returns its results, or as many of them as are known."""
        given = [self._value(tensor) if tensor else None for tensor in proto.input]
        inputs = [None if isinstance(value, Parts) else value for value in given]
        sequences = {index: value for index, value in enumerate(given) if isinstance(value, Parts)}
        node = SourceNode(proto, name, inputs, sequences, reader=self)
        operator = operator_name(proto)
        if operator in STRUCTURES:
            return STRUCTURES[operator](node)
        if sequences or any(attribute.HasField("g") for attribute in proto.attribute):
            raise InputError("this operator is not supported on sequences or with a body; export the model without it")
        if proto.doc_string == CORRELATION_MARK:
            self.correlation_parts.add(name)
        is_standard = onnx.defs.has(operator)
        if is_standard and (stored := folded(node)) is not None:
            if operator not in ("Constant", "Identity"):
                self.folded_bytes += sum(prod(value.shape) * ITEM_BYTES.get(value.dtype, 1) for value in stored)
            return [self._as_kept(value, inputs) for value in stored]

        first_added = len(self._builder.nodes)
        results = list(translate(node) or self._add_opaque(node, is_standard))
        if is_standard and any(proto.output[len(results) :]):
            results += self._further_results(node, results)
        added = self._builder.nodes[first_added:]
        stored_names = tuple(name for name, value in zip(proto.input, inputs, strict=True) if isinstance(value, Stored))
        self._stored_inputs |= {part.name: stored_names for part in added if part.inputs}
        return self._with_computed_operands(node, results, added)

    def _as_kept(self, value: Stored, inputs: Sequence[Value | None]) -> Stored:
        """Returns a folded result with any tail that it follows from, and within the memory for deferred numbers."""
        if self.bounded and (causes := self._tail_tensors(inputs)):
            value = replace(value, sized_by=causes[0])
        if value.deferred and prod(value.shape) > _SMALL_DEFERRED_ELEMENTS:
            self._deferred_elements += prod(value.shape)
            if self._deferred_elements > _MOST_DEFERRED_IN_ALL:
                return replace(value, deferred=None)
        return value

    def _tail_tensors(self, operands: Sequence[Value | None]) -> list[Tensor]:
        """Returns the tensors of a tail that are among these operands, or from whose shapes they follow."""
        tensors = [value.sized_by if isinstance(value, Stored) else value for value in operands]
        return [tensor for tensor in tensors if tensor and tensor.name in self._tail]

    def _add_opaque(self, node: SourceNode, is_standard: bool) -> list[Tensor]:
        """Adds an `Opaque` for each of a node's results. The first stands for its work, and the others read that."""
        proto = node.proto
        inferred = infer_outputs(proto, node.inputs, self.opsets) if is_standard else [None] * len(proto.output)
        results: list[Tensor] = []
        for name, inferred_type in zip(proto.output, inferred, strict=True):
            shape, dtype = inferred_type or self._uninferred_type(node, name, may_guess=not is_standard)
            if results:
                results.append(node.add(ops.Opaque(FURTHER_RESULT, shape, dtype), results[0]))
            else:
                operands = [value for value in node.inputs if value is not None]
                results.append(node.add(ops.Opaque(proto.op_type, shape, dtype), *operands))
        return results

    def _further_results(self, node: SourceNode, results: Sequence[Value]) -> list[Tensor]:
        """Adds the optional results that a handler left out, such as a layer norm's statistics."""
        further = []
        for inferred in infer_outputs(node.proto, node.inputs, self.opsets)[len(results) :]:
            # One that ONNX cannot infer has no name, or is the mask or the statistics of an old opset.
            shape, dtype = inferred or StaticType(results[0].shape, "float32")
            further.append(node.add(ops.Opaque(FURTHER_RESULT, shape, dtype), results[0]))
        return further

    def _uninferred_type(self, node: SourceNode, name: str, may_guess: bool) -> StaticType:
        """Returns the type that the file declares for a result, or else that of the node's first input.

        A result without a name is unused, so its type does not matter.
        """
        declared = self._declared_types.get(name)
        # Sizes that the file fixes may have changed with the inputs', unless it shows how they follow from those.
        follows_inputs = declared and any(dim.dim_param for dim in declared.tensor_type.shape.dim)
        if (follows_inputs or not self._resized) and (known := static_type(declared, self._axis_sizes)):
            return known
        if name and not may_guess:
            raise unknown_size(node.inputs[1:] if node.inputs[1:] and node.proto.op_type != "Range" else node.inputs)
        if name:
            self._guessed[name] = node.proto.op_type
        return StaticType(node[0].shape, node[0].dtype)

    def _with_computed_operands(self, node: SourceNode, results: list[Value], added: Sequence[Node]) -> list[Value]:
        """Returns a node's results, each made to depend on any computed operand that `added` does not read.

        Our operators hold weights and scales as stored values. Without this, the branch that computes one would reach
        no output, and would cost nothing.
        """
        # CastLike reads only the type of its second operand.
        operands = node.inputs[:1] if node.proto.op_type == "CastLike" else node.inputs
        read = [*results, *(tensor for part in added for tensor in part.inputs)]
        unread = [value for value in operands if isinstance(value, Tensor) and value not in read]
        if self.bounded:
            unread += [tensor for tensor in self._tail_tensors(operands) if tensor not in (*read, *unread)]
        if not unread:
            return results
        for part in added:
            computed = [shape for shape in part.layer.weights.values() if shape in [tensor.shape for tensor in unread]]
            self._computed_parameters[part.name] = min(sum(map(prod, computed)), part.layer.learned_parameters)
        return [
            node.add(ops.Opaque(COMPUTED_OPERANDS, result.shape, result.dtype), result, *unread) if name else result
            for name, result in zip(node.proto.output, results, strict=False)
        ]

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


def _without_unread_results(graph: Graph) -> Graph:
    """Drops the further results that a file names and never uses, such as a dropout's mask."""
    further = {node.name for node in graph.nodes if isinstance(node.op, ops.Opaque) and node.op.label == FURTHER_RESULT}
    if not further:
        return graph
    unread = further - graph.consumers().keys() - {tensor.name for tensor in graph.outputs}
    return replace(graph, nodes=tuple(node for node in graph.nodes if node.name not in unread))


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    """Returns a model's opset versions by domain, with "" for ONNX's own."""
    opsets = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import}
    version = opsets.setdefault("", OLDEST_OPSET)
    if version < OLDEST_OPSET:
        raise InputError(
            f"The model uses opset {version}, which is not supported. Export it with opset {OLDEST_OPSET} or later."
        )
    return opsets
