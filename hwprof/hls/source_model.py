"""The user's ONNX file as the source of weights, and through ONNX Runtime of floating-point results."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.graph import Node
from hwprof.graph.onnx_io.inputs import applying_to, settle_inputs, with_settings_stored
from hwprof.graph.onnx_io.reader import from_onnx, inlined
from hwprof.graph.onnx_io.runtime import open_session
from hwprof.graph.onnx_io.translate import operator_name
from hwprof.graph.ops.layout import COMPUTED_OPERANDS
from hwprof.graph.sizes import GivenShapes, GivenValues
from hwprof.hls.design import Design
from hwprof.hls.lowering.layers import Layer, UnfitError
from hwprof.hls.lowering.plan import Plan, make_plan

# A value for each of a model's inputs, by name.
Feed = Mapping[str, np.ndarray]

# A file may spell a dense layer as a product, then operators that change nothing, then the addition of its bias.
_PRODUCTS = ("MatMul", "Gemm")
_PASS_THROUGH = ("Identity", "Dropout", "Cast")
_UNPLAIN = ("Einsum", "If", "Loop", "Scan")
_ADDITIONS = ("Add", "Sum")
# Any from 4 on would do. Before that, every weight had to be declared as an input.
_IR_VERSION = 7


class SourceModel:
    """An ONNX model beside its graph, for what the graph does not hold: weights, and the values of tensors.

    For anything but `plan`, `model` must hold its weights itself. Tensors go by the names in `graph`.

    Attributes:
        graph: The model as hwprof reads it.
        notes: The warnings from reading it.
        output_names: The file's names for the graph's outputs.
    """

    def __init__(
        self, model: onnx.ModelProto, shapes: GivenShapes | None = None, values: GivenValues | None = None
    ) -> None:
        self._model = inlined(model)
        if values:
            # The engine runs one fixed network, so a setting becomes a constant of it.
            self._model = with_settings_stored(self._model, settle_inputs(self._model, shapes or {}, values)[0])
            shapes = applying_to(self._model, shapes or {})
        imported = from_onnx(self._model, shapes)
        self.graph = imported.graph
        self.notes = imported.notes
        self.output_names = [value.name for value in self._model.graph.output]
        # The file's name for each of the graph's tensors. The mappings below go by the file's names.
        self._file_tensors = imported.file_tensors
        self._inputs = settle_inputs(self._model, shapes or {})[0]
        self._producers = {name: node for node in self._model.graph.node for name in node.output}
        self._initializers = {tensor.name: tensor for tensor in self._model.graph.initializer}

    def plan(self, design: Design) -> Plan:
        """Returns the plan as `make_plan` does, but also refuses what only the file shows, and not the graph."""
        computed = [node.file_names[0] for node in self.graph.nodes if node.op.label == COMPUTED_OPERANDS]
        if computed:
            problem = "its weights depend on the model's inputs. Export it with stored weights"
            raise UnfitError([f"Node {name!r} is not supported: {problem}." for name in computed])
        plan = make_plan(self.graph, design)
        problems = []
        for layer in plan.network.layers:
            if reason := self._problem_in_file(layer):
                problems.append(f"{layer.head.op.label} {layer.file_names[0]!r} is not supported: {reason}.")
        if len(self.output_names) != len(self.graph.outputs):
            problems.append("One of the model's outputs is a constant. Export it without that one.")
        if problems:
            raise UnfitError(problems)
        return plan

    def weights(self, nodes: Sequence[Node]) -> dict[str, list[np.ndarray]]:
        """Returns each node's stored operands in ONNX's order. A dense layer's matrix has a row for each input."""
        operand_names = {node.name: self._operand_names(node) for node in nodes}
        unfolded = {name for names in operand_names.values() for name in names} - self._initializers.keys()
        computed = self._compute_constants(sorted(unfolded))

        def operand(name: str) -> np.ndarray:
            values = computed[name] if name in computed else numpy_helper.to_array(self._initializers[name])
            return values.astype(np.float64)

        weights = {}
        for node in nodes:
            operands = [operand(name) for name in operand_names[node.name]]
            weights[node.name] = self._plain_dense(node, operands) if isinstance(node.op, ops.Dense) else operands
        return weights

    def largest_magnitudes(self, tensors: Sequence[str], samples: Iterable[Feed]) -> dict[str, float]:
        """Returns each tensor's largest magnitude over all samples.

        It is found inside the model, since a frame's maps would not fit in memory together.
        """
        nodes = []
        outputs = []
        for index, tensor in enumerate(tensors):
            as_float = f"hwprof#cast{index}"
            magnitude = f"hwprof#size{index}"
            largest = f"hwprof#most{index}"
            nodes += [
                helper.make_node("Cast", [self._file_tensors[tensor]], [as_float], to=onnx.TensorProto.FLOAT),
                helper.make_node("Abs", [as_float], [magnitude]),
                helper.make_node("ReduceMax", [magnitude], [largest], keepdims=0),
            ]
            outputs.append(largest)
        session = self._session(outputs, nodes)
        magnitudes = np.max([self._run(session, sample) for sample in samples], axis=0)
        return dict(zip(tensors, magnitudes.tolist(), strict=True))

    def results(self, tensors: Sequence[str], sample: Feed) -> dict[str, np.ndarray]:
        """Returns the values that ONNX Runtime computes for the tensors."""
        session = self._session([self._file_tensors[tensor] for tensor in tensors])
        return dict(zip(tensors, self._run(session, sample), strict=True))

    def _problem_in_file(self, layer: Layer) -> str | None:
        if any(node.name not in self._file_tensors for node in layer.nodes):
            return "it does several operators' work. Export it as separate nodes"
        for node in layer.nodes:
            # The weights are taken from the file's node, so that must have the operands of the plain operator.
            producer = self._producers.get(self._file_tensors[node.name])
            is_plain = producer and producer.op_type not in _UNPLAIN and onnx.defs.has(operator_name(producer))
            if producer and isinstance(node.op, ops.Dense) and producer.op_type in _ADDITIONS:
                is_plain = any(map(self._is_product, producer.input))
            if not is_plain:
                return (
                    "it stands in a branch, a loop, or an Einsum or a runtime's own operator. Export it as a plain node"
                )
        attributes = self._producer(layer.head).attribute
        if any(attribute.name == "select_last_index" and attribute.i for attribute in attributes):
            return "it selects the last of equal values. Export it without select_last_index"
        return None

    def _producer(self, node: Node) -> onnx.NodeProto:
        """Returns the file's node that gives this node's result: the last, if the graph made one node of several."""
        return self._producers[self._file_tensors[node.name]]

    def _operand_names(self, node: Node) -> list[str]:
        if isinstance(node.op, ops.Binary):
            return [self._file_tensors[tensor.name] for tensor in node.inputs if tensor.constant]
        producer = self._producer(node)
        if producer.op_type not in _ADDITIONS:
            return [name for name in producer.input[1:] if name]
        product, bias = producer.input if self._is_product(producer.input[0]) else reversed(producer.input)
        return [self._origin(product).input[1], bias]

    def _is_product(self, name: str) -> bool:
        return name in self._producers and self._origin(name).op_type in _PRODUCTS

    def _origin(self, name: str) -> onnx.NodeProto:
        """Returns the file's node that computes a tensor, looking past operators that change nothing."""
        producer = self._producers[name]
        if producer.op_type in _PASS_THROUGH and producer.input[0] in self._producers:
            return self._origin(producer.input[0])
        return producer

    def _plain_dense(self, node: Node, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns a dense layer's matrix and any bias, with Gemm's `transB`, `alpha` and `beta` applied."""
        last = self._producer(node)
        product = last
        if last.op_type in _ADDITIONS:
            product = next((self._origin(name) for name in last.input if self._is_product(name)), last)
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in product.attribute}

        matrix, *biases = operands
        if attributes.get("transB"):
            matrix = matrix.T
        if any(bias.size != 1 and bias.size != bias.shape[-1] for bias in biases):
            raise InputError(f"The bias of {node.name!r} differs from row to row. Export it as a separate Add.")
        # `beta` scales only a bias that the Gemm adds itself.
        beta = attributes.get("beta", 1) if product is last else 1
        return [matrix * attributes.get("alpha", 1), *(bias.ravel() * beta for bias in biases)]

    def _compute_constants(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns the constants that an exporter left unfolded, computed as the runtime would."""
        if not names:
            return {}
        zeros = {tensor.name: np.zeros(tensor.shape) for tensor in self._inputs}
        return dict(zip(names, self._run(self._session(names), zeros), strict=True))

    def _session(self, outputs: Sequence[str], extra_nodes: Sequence[onnx.NodeProto] = ()) -> Any:
        """Returns a session of the model with `extra_nodes` added, whose outputs are the named tensors of the file."""
        input_infos = [
            helper.make_tensor_value_info(
                tensor.name, helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)), tensor.shape
            )
            for tensor in self._inputs
        ]
        graph = helper.make_graph(
            nodes=[*self._model.graph.node, *extra_nodes],
            name="probed",
            inputs=input_infos,
            outputs=[helper.make_empty_tensor_value_info(name) for name in outputs],
            initializer=self._model.graph.initializer,
        )
        model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=_IR_VERSION)
        try:
            return open_session(model, optimise=False, arena=False)
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise _as_input_error(error) from error

    def _run(self, session: Any, sample: Feed) -> list[np.ndarray]:
        feed = {tensor.name: sample[tensor.name].astype(tensor.dtype) for tensor in self._inputs}
        try:
            return list(session.run(None, feed))
        except Exception as error:
            raise _as_input_error(error) from error


def _as_input_error(error: Exception) -> InputError:
    on_one_line = " ".join(str(error).split())
    return InputError(f"ONNX Runtime cannot run the model ({on_one_line}). Export it again.")
