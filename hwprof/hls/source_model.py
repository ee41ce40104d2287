"""The user's ONNX file as the source of weights, and through ONNX Runtime of floating-point results."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.graph import Node
from hwprof.graph.onnx_io.inputs import settle_inputs
from hwprof.graph.onnx_io.reader import from_onnx, inlined
from hwprof.graph.onnx_io.runtime import open_session
from hwprof.graph.ops import Shape
from hwprof.graph.ops.layout import COMPUTED_OPERANDS
from hwprof.hls.design import Design
from hwprof.hls.lowering.layers import Layer, UnfitError
from hwprof.hls.lowering.plan import Plan, make_plan

Feed = Mapping[str, np.ndarray]


class SourceModel:
    """For anything but `plan`, `model` must hold its weights itself. Tensors go by the names in `graph`."""

    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, Shape] | None = None) -> None:
        self._model = inlined(model)
        imported = from_onnx(self._model, shapes)
        self.graph, self.notes, self._file_names = imported.graph, imported.notes, imported.file_tensors
        self._inputs = settle_inputs(self._model, shapes or {})[0]
        self._makers = {name: node for node in self._model.graph.node for name in node.output}
        self._stored = {tensor.name: tensor for tensor in self._model.graph.initializer}
        self._computed: dict[str, np.ndarray] = {}
        self.output_names = [value.name for value in self._model.graph.output]

    def plan(self, design: Design) -> Plan:
        """As `make_plan`, but it also refuses what the graph does not show of the file."""
        computed = [node.file_names[0] for node in self.graph.nodes if node.op.label == COMPUTED_OPERANDS]
        if computed:
            problem = "its weights depend on the model's inputs. Export it with stored weights"
            raise UnfitError([f"Node {name!r} is not supported: {problem}." for name in computed])
        plan = make_plan(self.graph, design)
        problems = [
            f"{layer.head.op.label} {layer.file_names[0]!r} is not supported: {reason}."
            for layer in plan.network.layers
            if (reason := self._hidden_problem(layer))
        ]
        if len(self.output_names) != len(self.graph.outputs):
            problems.append("One of the model's outputs is a constant. Export it without that one.")
        if problems:
            raise UnfitError(problems)
        return plan

    def _hidden_problem(self, layer: Layer) -> str | None:
        if any(node.name not in self._file_names for node in layer.nodes):
            return "it does several operators' work. Export it as separate nodes"
        if any(setting.name == "select_last_index" and setting.i for setting in self._maker(layer.head).attribute):
            return "it selects the last of equal values. Export it without select_last_index"
        return None

    def weights(self, nodes: Sequence[Node]) -> dict[str, list[np.ndarray]]:
        """For each node, its stored operands in ONNX's order. A dense layer's matrix has a row for each input."""
        operands = {node.name: self._operands(node) for node in nodes}
        # Whatever an exporter left unfolded is computed as the runtime would.
        if unfolded := sorted({name for names in operands.values() for name in names} - self._stored.keys()):
            zeros = {tensor.name: np.zeros(tensor.shape) for tensor in self._inputs}
            self._computed = dict(zip(unfolded, self._run(self._session(unfolded), zeros), strict=True))
        return {node.name: self._as_ours(node, list(map(self._array, operands[node.name]))) for node in nodes}

    def largest(self, tensors: Sequence[str], samples: Iterable[Feed]) -> dict[str, float]:
        """Reduced inside the graph, since a frame's maps would not fit in memory together."""
        nodes = []
        for index, tensor in enumerate(tensors):
            cast, size, most = (f"hwprof#{step}{index}" for step in ("cast", "size", "most"))
            nodes += [
                helper.make_node("Cast", [self._file_names[tensor]], [cast], to=onnx.TensorProto.FLOAT),
                helper.make_node("Abs", [cast], [size]),
                helper.make_node("ReduceMax", [size], [most], keepdims=0),
            ]
        session = self._session([node.output[0] for node in nodes[2::3]], nodes)
        sizes = np.max([self._run(session, sample) for sample in samples], axis=0)
        return dict(zip(tensors, sizes.tolist(), strict=True))

    def results(self, tensors: Sequence[str], sample: Feed) -> dict[str, np.ndarray]:
        return dict(
            zip(
                tensors, self._run(self._session(list(map(self._file_names.__getitem__, tensors))), sample), strict=True
            )
        )

    def _maker(self, node: Node) -> onnx.NodeProto:
        return self._makers[self._file_names[node.name]]

    def _operands(self, node: Node) -> list[str]:
        if isinstance(node.op, ops.Binary):
            return [self._file_names[tensor.name] for tensor in node.inputs if tensor.constant]
        maker = self._maker(node)
        if maker.op_type not in ("Add", "Sum"):
            return list(filter(None, maker.input[1:]))
        product, bias = maker.input if self._is_product(maker.input[0]) else reversed(maker.input)
        return [self._product(product).input[1], bias]

    def _is_product(self, name: str) -> bool:
        return name in self._makers and self._product(name).op_type in ("MatMul", "Gemm")

    def _product(self, name: str) -> onnx.NodeProto:
        maker = self._makers[name]
        skipped = maker.op_type in ("Identity", "Dropout", "Cast") and maker.input[0] in self._makers
        return self._product(maker.input[0]) if skipped else maker

    def _as_ours(self, node: Node, arrays: list[np.ndarray]) -> list[np.ndarray]:
        if not isinstance(node.op, ops.Dense):
            return arrays
        last = self._maker(node)
        maker = next(
            (self._product(n) for n in last.input if last.op_type in ("Add", "Sum") and self._is_product(n)), last
        )
        settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in maker.attribute}
        matrix = (arrays[0].T if settings.get("transB") else arrays[0]) * settings.get("alpha", 1)
        if any(bias.size not in (1, bias.shape[-1:] and bias.shape[-1]) for bias in arrays[1:]):
            raise InputError(f"The bias of {node.name!r} differs from row to row. Export it as a separate Add.")
        return [matrix, *(bias.ravel() * (settings.get("beta", 1) if maker is last else 1) for bias in arrays[1:])]

    def _array(self, name: str) -> np.ndarray:
        values = self._computed[name] if name in self._computed else numpy_helper.to_array(self._stored[name])
        return values.astype(np.float64)

    def _session(self, outputs: Sequence[str], extra_nodes: Sequence[onnx.NodeProto] = ()) -> Any:
        graph = self._model.graph
        inputs = [
            helper.make_tensor_value_info(t.name, helper.np_dtype_to_tensor_dtype(np.dtype(t.dtype)), t.shape)
            for t in self._inputs
        ]
        wanted = list(map(helper.make_empty_tensor_value_info, outputs))
        probed = helper.make_graph([*graph.node, *extra_nodes], "probed", inputs, wanted, graph.initializer)
        # Before version 4, every weight had to be declared as an input.
        model = helper.make_model(probed, opset_imports=self._model.opset_import, ir_version=7)
        try:
            return open_session(model, optimise=False, arena=False)
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise _refused(error) from error

    def _run(self, session: Any, sample: Feed) -> list[np.ndarray]:
        feed = {tensor.name: sample[tensor.name].astype(tensor.dtype) for tensor in self._inputs}
        try:
            return list(session.run(None, feed))
        except Exception as error:
            raise _refused(error) from error


def _refused(error: Exception) -> InputError:
    return InputError(f"ONNX Runtime cannot run the model ({' '.join(str(error).split())}). Export it again.")
