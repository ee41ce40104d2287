"""An ONNX model in a form that is quick to change and to take apart."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hwprof.graph.onnx_io.inputs import declared_inputs
from hwprof.graph.onnx_io.reader import inlined
from hwprof.graph.onnx_io.soundness import in_running_order, names_read
from hwprof.graph.onnx_io.values import MOST_FOLDED_ELEMENTS

# Tensors by name.
Arrays = Mapping[str, np.ndarray]

# Before this version of the format, every stored tensor had to be an input too.
_LEAST_IR_VERSION = 4


@dataclass(frozen=True, eq=False)
class EditableModel:
    """A model's nodes, with its stored tensors as arrays. Changing one makes a new model that shares the rest.

    Attributes:
        shell: The file without nodes and stored tensors: its opsets, metadata, inputs and outputs.
        nodes: In running order. Each has a name of its own.
        constants: The stored tensors. Each reader has its own name for one, so it can get its own cut of it.
    """

    shell: onnx.ModelProto
    nodes: Sequence[onnx.NodeProto]
    constants: Arrays

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "EditableModel":
        """Takes a model apart. Constant nodes, and Identity nodes that repeat a stored tensor, become `constants`."""
        model = inlined(model)
        outputs = {value.name for value in model.graph.output}
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        nodes = []
        node_names: set[str] = set()
        for original in in_running_order(model.graph.node):
            stored = None if outputs.intersection(original.output) else _stored_result(original, constants)
            if stored is None:
                node = copy_of(original)
                node.name = _unique(node.name or next(filter(None, node.output), node.op_type), node_names)
                node_names.add(node.name)
                nodes.append(node)
            else:
                constants[original.output[0]] = stored
        return cls(_shell_of(model), nodes, constants).with_own_names()

    def with_own_names(self) -> "EditableModel":
        """Returns the model with every further use of a stored tensor renamed. Branches and outputs keep its name."""
        nodes = [copy_of(node) for node in self.nodes]
        constants = dict(self.constants)
        used = {*self.outputs, *(name for node in nodes for name in names_read(node)[len(node.input) :])}
        for node in nodes:
            for index, name in enumerate(node.input):
                if name in constants and name in used:
                    node.input[index] = _unique(name, constants)
                    constants[node.input[index]] = constants[name]
                used.add(name)
        return replace(self, nodes=nodes, constants=constants)

    @property
    def inputs(self) -> list[str]:
        return [value.name for value in self.shell.graph.input]

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.shell.graph.output]

    @property
    def opset(self) -> int:
        return next(entry.version for entry in self.shell.opset_import if entry.domain in ("", "ai.onnx"))

    @cached_property
    def producers(self) -> dict[str, onnx.NodeProto]:
        """The node that makes each computed tensor."""
        return {name: node for node in self.nodes for name in node.output if name}

    @cached_property
    def operands(self) -> dict[str, list[str]]:
        """The tensors that each node reads, by the node's name. Those that its branches read are among them."""
        return {node.name: list(filter(None, names_read(node))) for node in self.nodes}

    @cached_property
    def readers(self) -> dict[str, list[onnx.NodeProto]]:
        """The nodes that read each tensor."""
        readers = defaultdict(list)
        for node in self.nodes:
            for name in self.operands[node.name]:
                readers[name].append(node)
        return readers

    def only_reader(self, tensor: str) -> onnx.NodeProto | None:
        """Returns the node that reads a tensor, if nothing else does."""
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None

    def needed_for(self, tensors: Iterable[str], given: Collection[str] = ()) -> list[onnx.NodeProto]:
        """Returns the nodes that compute these tensors from the `given` ones and the inputs, in running order."""
        needed = set()
        waiting = list(tensors)
        while waiting:
            tensor = waiting.pop()
            node = self.producers.get(tensor)
            if node is not None and node.name not in needed and tensor not in given:
                needed.add(node.name)
                waiting += self.operands[node.name]
        return [node for node in self.nodes if node.name in needed]

    def following_from(self, tensors: Iterable[str]) -> set[str]:
        """Returns these tensors, and all whose values depend on theirs. Reading only a shape does not count."""
        found = set(tensors)
        for node in self.nodes:
            if node.op_type not in ("Shape", "Size") and not found.isdisjoint(self.operands[node.name]):
                found.update(filter(None, node.output))
        return found

    def with_constants(self, changed: Arrays) -> "EditableModel":
        """Returns the model with other values for some stored tensors."""
        return replace(self, constants={**self.constants, **changed})

    def with_input_shape(self, name: str, sizes: Mapping[int, int]) -> "EditableModel":
        """Returns the model with some axes of an input fixed at these sizes."""
        shell = copy_of(self.shell)
        for axis, size in sizes.items():
            declared_inputs(shell)[name].shape.dim[axis].dim_value = size
        return replace(self, shell=shell)

    def to_onnx(self, weightless: bool = False) -> onnx.ModelProto:
        """Returns the whole model. A `weightless` one has only its weights' shapes, which is enough to predict."""
        model = copy_of(self.shell)
        self._fill(model.graph, self.needed_for(self.outputs), weightless)
        return model

    def part(self, nodes: Sequence[onnx.NodeProto], inputs: Arrays, outputs: Iterable[str]) -> onnx.ModelProto:
        """Returns some of the nodes as a model, whose inputs have the shapes and types of `inputs`."""
        model = onnx.ModelProto(ir_version=self.shell.ir_version, opset_import=self.shell.opset_import)
        model.graph.name = "part"
        for name, array in inputs.items():
            element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, element_type, array.shape))
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        self._fill(model.graph, nodes, weightless=False)
        return model

    def _fill(self, graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], weightless: bool) -> None:
        """Adds the nodes and the stored tensors that they read. An array that several read is stored once."""
        graph.node.extend(nodes)
        read = [value.name for value in graph.output]
        first_names: dict[int, str] = {}
        for node in graph.node:
            for index, name in enumerate(node.input):
                if name in self.constants:
                    node.input[index] = first_names.setdefault(id(self.constants[name]), name)
            read += names_read(node)
        for name in dict.fromkeys(read):
            array = self.constants.get(name)
            if array is not None and weightless and is_weights(array):
                element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.initializer.append(onnx.TensorProto(name=name, dims=array.shape, data_type=element_type))
            elif array is not None:
                graph.initializer.append(numpy_helper.from_array(array, name))


def is_weights(array: np.ndarray) -> bool:
    """Returns whether a stored tensor's values have no bearing on any shape."""
    return array.dtype.kind == "f" and array.size > MOST_FOLDED_ELEMENTS


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    """Returns the value of a node's attribute."""
    return next((helper.get_attribute_value(one) for one in node.attribute if one.name == name), default)


def operator(node: onnx.NodeProto) -> str:
    """Returns a node's type if it is one of ONNX's own, and otherwise a name that none of those has."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def copy_of(message: Any) -> Any:
    """Returns a copy of a part of an ONNX file."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def _stored_result(node: onnx.NodeProto, constants: Arrays) -> np.ndarray | None:
    if operator(node) == "Identity":
        return constants.get(node.input[0])
    if operator(node) != "Constant":
        return None
    (value,) = node.attribute
    if value.name == "value":
        return numpy_helper.to_array(value.t)
    if value.name.startswith(("value_int", "value_float")):
        return np.array(helper.get_attribute_value(value), "int64" if "int" in value.name else "float32")
    return None


def _unique(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"{name}~{len(taken)}"
    return name


def _shell_of(model: onnx.ModelProto) -> onnx.ModelProto:
    fields = {field.name: value for field, value in model.ListFields() if field.name not in ("graph", "functions")}
    shell = onnx.ModelProto(**fields)
    shell.ir_version = max(shell.ir_version, _LEAST_IR_VERSION)
    shell.graph.name = model.graph.name or "model"
    fed = declared_inputs(model)
    shell.graph.input.extend(value for value in model.graph.input if value.name in fed)
    shell.graph.output.extend(model.graph.output)
    return shell
