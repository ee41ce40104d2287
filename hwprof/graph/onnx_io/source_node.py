"""One node of an ONNX file, as the reader hands it to `translate`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from hwprof.errors import InputError
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.constants import Stored, Value, infer_outputs
from hwprof.graph.ops import Shape
from hwprof.graph.ops.base import require


@dataclass
class SourceNode:
    """An ONNX node with what is known of its inputs. `node[index]` is an input that must be there.

    Attributes:
        proto: The node as the file has it.
        inputs: Its inputs, with None for an optional one that is left out.
        opsets: The model's opset versions, by domain.
        add: Takes an operator and its operands, puts it into the graph in this node's name, and returns its result.
    """

    proto: onnx.NodeProto
    inputs: Sequence[Value | None]
    opsets: Mapping[str, int]
    add: Callable[..., Tensor]

    def __post_init__(self) -> None:
        self._attributes = {attribute.name: attribute for attribute in self.proto.attribute}

    def __getitem__(self, index: int) -> Value:
        value = self.inputs[index] if index < len(self.inputs) else None
        if value is None:
            raise InputError(f"input {index} is missing")
        return value

    def has_input(self, index: int) -> bool:
        """Returns whether an optional input is given."""
        return index < len(self.inputs) and self.inputs[index] is not None

    def attribute(self, name: str, default: Any = None) -> Any:
        """Returns an attribute's value, with text decoded and a list as a tuple."""
        if name not in self._attributes:
            return default
        value = onnx.helper.get_attribute_value(self._attributes[name])
        if isinstance(value, bytes):
            return value.decode()
        return tuple(value) if isinstance(value, list) else value

    def attribute_or_input(self, name: str, index: int, default: Any = None) -> Any:
        """Returns, as a tuple, numbers that older opsets give as an attribute, and newer ones as a constant input."""
        if name in self._attributes:
            return tuple(np.atleast_1d(self.attribute(name)).tolist())
        if not self.has_input(index):
            return default
        value = self[index]
        if not isinstance(value, Stored) or value.values is None:
            raise InputError(f"its {name} are only known when the model runs; export it with fixed {name}")
        return tuple(value.values.ravel().tolist())

    def axis(self, default: int) -> int:
        """Returns the attribute `axis`, counted from the front."""
        return self.from_front(self.attribute("axis", default))

    def from_front(self, axis: int) -> int:
        """Returns an axis of the first input, which ONNX may count from the back, as counted from the front."""
        rank = len(self[0].shape)
        require(-rank <= axis < rank, f"axis {axis} is outside shape {self[0].shape}")
        return axis % rank

    def inferred_shape(self) -> Shape:
        """Returns the shape of the first result, by ONNX's own shape inference."""
        result = infer_outputs(self.proto, self.inputs, self.opsets)[0]
        if result is None:
            raise InputError("the size of its result is only known when the model runs; export it with fixed sizes")
        return result.shape
