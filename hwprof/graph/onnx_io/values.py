"""What is known of an ONNX value before the model runs: its type, and its numbers if a shape may depend on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hwprof.errors import InputError, ShapeError
from hwprof.graph.graph import ITEM_BYTES, Tensor
from hwprof.graph.ops import Shape
from hwprof.graph.ops.base import QUANTISED

# The numbers of a tensor up to this size are always worked out, since it may be a shape.
MOST_FOLDED_ELEMENTS = 64
# Those of a larger one, such as a range of positions, are worked out only if a small one depends on them.
MOST_DEFERRED_ELEMENTS = 1 << 20
# The bits of the types in which quantisers store weights, by NumPy's name or its start.
_PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4": 4, "float8": 8, "int8": 8, "uint8": 8}


@dataclass(frozen=True, eq=False)
class Stored:
    """A value that is known before the model runs.

    Attributes:
        shape: Its shape.
        dtype: Its modelled data type.
        values: Its numbers, if they are few.
        deferred: Computes its numbers, if they are many and are no weights.
        depth: How many deferred values lie behind it in a row.
        bits: The bits in which a quantiser stored each element, or None if it is not quantised.
        from_setting: Whether it follows from an input whose value the user gave, or from a loop's turn.
        sized_by: A tensor of a tail, if it follows from that one's shape, which is only an upper bound.
    """

    shape: Shape
    dtype: str
    values: np.ndarray | None = None
    deferred: Callable[[], np.ndarray | None] | None = None
    depth: int = 0
    bits: int | None = None
    from_setting: bool = False
    sized_by: Tensor | None = None

    @classmethod
    def of(cls, values: np.ndarray) -> "Stored":
        """Returns the stored value that has these numbers."""
        dtype = modelled_dtype(values.dtype.name)
        return cls(values.shape, dtype, as_modelled(values))

    @property
    def is_computable(self) -> bool:
        """Whether its numbers are at hand, or can be worked out."""
        return self.values is not None or self.deferred is not None

    def numbers(self) -> np.ndarray | None:
        """Returns its numbers, and works them out if need be. Weights have none."""
        return self.deferred() if self.deferred else self.values


@dataclass(frozen=True)
class Parts:
    """One of ONNX's sequences, whose length is known."""

    items: tuple[Tensor | Stored, ...]


class StaticType(NamedTuple):
    """The shape and the modelled data type of a tensor."""

    shape: Shape
    dtype: str


# What an ONNX tensor stands for: a computed tensor of the graph, or a stored value.
Value = Tensor | Stored


def exact_dtype(code: int) -> str:
    """Returns NumPy's name for one of ONNX's element types, or raises `InputError` if hwprof does not support it."""
    name = _numpy_name(code)
    if name not in ITEM_BYTES:
        raise InputError(f"it holds {onnx.TensorProto.DataType.Name(code)} tensors, which are not supported")
    return name


def modelled_dtype(name: str) -> str:
    """Returns the data type that a graph has in place of `name`: float32 for every float type.

    A float model's latency is predicted at the profile's precision, whatever the file's is.
    """
    return "float32" if "float" in name else name


def as_modelled(values: np.ndarray) -> np.ndarray:
    """Returns numbers in their modelled data type."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False) if "float" in values.dtype.name else values


@cache
def dtype_name(code: int) -> str:
    """Returns the modelled data type for one of ONNX's element types."""
    name = _numpy_name(code)
    # Such weights are dequantised before use, so only their shape and their bits matter.
    if name not in ITEM_BYTES and packed_bits(code):
        return "int8"
    return modelled_dtype(exact_dtype(code))


@cache
def packed_bits(code: int) -> int | None:
    """Returns the bits of one of ONNX's element types, if quantisers store weights in it."""
    return _PACKED_BITS.get(_numpy_name(code).partition("_")[0])


def _numpy_name(code: int) -> str:
    return str(helper.tensor_dtype_to_np_dtype(code).name)


@cache
def element_type(dtype: str) -> int:
    """Returns ONNX's element type for a graph's data type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype("float32" if dtype == QUANTISED else dtype))


def from_initializer(proto: onnx.TensorProto) -> Stored:
    """Returns a file's stored tensor. Its numbers are kept if they are few, and deferred if they may be indices."""
    shape = tuple(proto.dims)
    dtype = dtype_name(proto.data_type)
    bits = packed_bits(proto.data_type)
    elements = prod(shape)
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        return Stored(shape, dtype, bits=bits)
    if elements <= MOST_FOLDED_ELEMENTS:
        return Stored(shape, dtype, numpy_helper.to_array(proto).astype(dtype, copy=False), bits=bits)
    if dtype in ("int64", "int32", "bool") and elements <= MOST_DEFERRED_ELEMENTS:
        return Stored(shape, dtype, deferred=lambda: numpy_helper.to_array(proto))
    return Stored(shape, dtype, bits=bits)


def static_type(declared: onnx.TypeProto | None, axis_sizes: Mapping[str, int] | None = None) -> StaticType | None:
    """Returns the shape and data type, if an ONNX type fixes both. `axis_sizes` fills in axes that have names."""
    if declared is None or not declared.tensor_type.HasField("shape"):
        return None
    sizes = [
        dim.dim_value if dim.HasField("dim_value") else (axis_sizes or {}).get(dim.dim_param, -1)
        for dim in declared.tensor_type.shape.dim
    ]
    if min(sizes, default=0) < 0:
        return None
    return StaticType(tuple(sizes), dtype_name(declared.tensor_type.elem_type))


def infer_outputs(
    node: onnx.NodeProto, inputs: Sequence[Value | None], opsets: Mapping[str, int]
) -> list[StaticType | None]:
    """Returns the type of each of a node's results by ONNX's own shape inference, or None where that cannot tell."""
    types = {}
    data = {}
    for name, value in zip(node.input, inputs, strict=True):
        if value is not None:
            types[name] = helper.make_tensor_type_proto(element_type(value.dtype), value.shape)
            if isinstance(value, Stored) and value.values is not None:
                data[name] = numpy_helper.from_array(value.values)
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    try:
        schema = onnx.defs.get_schema(node.op_type, opsets[""])
        if not schema.has_type_and_shape_inference_function:  # GreaterOrEqual, for one, has it only in later opsets.
            schema = onnx.defs.get_schema(node.op_type)
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError) as error:
        raise ShapeError(str(error)) from error
    return [static_type(inferred.get(name)) for name in node.output]
