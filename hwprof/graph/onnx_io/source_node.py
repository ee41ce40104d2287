"""One node of an ONNX file, as the reader hands it to `translate`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import onnx

from hwprof.errors import InputError
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.values import Parts, Stored, Value, infer_outputs
from hwprof.graph.ops import Op, Reshape, Shape, Transpose
from hwprof.graph.ops.base import require


class NotStaticError(InputError):
    """A size or a branch depends on numbers that are only known when the model runs.

    Attributes:
        operands: The computed tensors that hold those numbers.
    """

    def __init__(self, problem: str, operands: Sequence[Value | None]) -> None:
        super().__init__(problem)
        self.operands = [value for value in operands if isinstance(value, Tensor)]


class Reading(Protocol):
    """What a handler may ask of the reader.

    Attributes:
        opsets: The model's opset versions, by domain.
        rounds_activations: Whether a node so far has rounded a computed tensor to 8 bits.
    """

    opsets: Mapping[str, int]
    rounds_activations: bool

    def add(self, name: str, op: Op, operands: Sequence[Value]) -> Tensor:
        """Adds an operator that stands for the file's node `name`, or for a part of it, and returns its result."""

    def read_graph(self, graph: onnx.GraphProto, inputs: Sequence[Value | Parts] = ()) -> list[Value | Parts]:
        """Reads a branch, or one turn of a loop's body, and returns its outputs."""

    def follows_from_data(self, operands: Sequence[Value | None]) -> bool:
        """Returns whether these operands depend on more than the inputs that --value could settle."""

    def mark_as_bounded(self, result: Tensor, comparisons: int = 0) -> Tensor:
        """Notes that the shape of `result` is only the largest that it can have, and returns it."""


@dataclass
class SourceNode:
    """An ONNX node with what is known of its inputs. `node[index]` is an input that must be there.

    Attributes:
        proto: The node as the file has it.
        name: What messages call it.
        inputs: Its tensors, with None for an optional one that is left out, and for a sequence.
        sequences: Its sequences, by their index among the inputs.
        reader: The reader that goes through its model.
    """

    proto: onnx.NodeProto
    name: str
    inputs: Sequence[Value | None]
    sequences: Mapping[int, Parts]
    reader: Reading

    def __post_init__(self) -> None:
        self._attributes = {attribute.name: attribute for attribute in self.proto.attribute}

    def __getitem__(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise InputError(f"input {index} is missing")
        return value

    @property
    def opsets(self) -> Mapping[str, int]:
        return self.reader.opsets

    def optional(self, index: int) -> Value | None:
        """Returns an input that may be left out."""
        return self.inputs[index] if index < len(self.inputs) else None

    def has_input(self, index: int) -> bool:
        """Returns whether an optional input is given."""
        return self.optional(index) is not None

    def with_inputs(self, *inputs: Value | None) -> "SourceNode":
        """Returns the same node with other inputs, so that the handler of a simpler operator can read it."""
        return replace(self, inputs=inputs)

    def add(self, op: Op, *operands: Value) -> Tensor:
        """Puts an operator into the graph in this node's name, and returns its result."""
        return self.reader.add(self.name, op, operands)

    def reshape(self, value: Value, *shape: int) -> Value:
        """Returns a value in another shape, and adds a node only if that is needed."""
        if value.shape == shape:
            return value
        return Stored(shape, value.dtype) if isinstance(value, Stored) else self.add(Reshape(shape), value)

    def transpose(self, value: Value, *order: int) -> Value:
        """Returns a value with its axes in another order, and adds a node only if that is needed."""
        if order == tuple(range(len(value.shape))):
            return value
        if isinstance(value, Stored):
            return Stored(Transpose(order).output_shape([value.shape]), value.dtype, bits=value.bits)
        return self.add(Transpose(order), value)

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
        return numbers_of(self[index], name) if self.has_input(index) else default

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
            raise unknown_size(self.inputs[1:])
        return result.shape


# A handler adds operators to the graph and returns the node's results, or returns None to leave the node opaque.
Handlers = dict[str, Callable[[SourceNode], Value | Sequence[Value] | None]]


def numbers_of(value: Value, what: str) -> tuple[Any, ...]:
    """Returns the numbers of an operand that must be known before the model runs. An error calls it `what`."""
    numbers = value.numbers() if isinstance(value, Stored) else None
    if numbers is None:
        raise NotStaticError(f"its operand {what!r} is only known when the model runs", [value])
    return tuple(numbers.ravel().tolist())


def unknown_size(operands: Sequence[Value | None]) -> NotStaticError:
    """Returns the error for a node whose result has a size that depends on the numbers in these operands."""
    return NotStaticError("the size of its result is only known when the model runs", operands)
