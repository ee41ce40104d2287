"""What is known of an ONNX value before the model runs: its type, and its numbers if a shape may depend on them.

Folding works out the results of nodes that read only such values. Shapes are folded; weights never are.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hwprof.errors import InputError, ShapeError
from hwprof.graph.graph import ITEM_BYTES, Tensor
from hwprof.graph.ops import Shape
from hwprof.graph.ops.base import QUANTISED

# Longer arrays are weights or masks, on which no shape depends.
MOST_FOLDED_ELEMENTS = 64
# The ONNX operators that change only a tensor's shape.
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


@dataclass(frozen=True, eq=False)
class Stored:
    """A value that does not depend on the model's inputs. `values` is None for weights."""

    shape: Shape
    dtype: str
    values: np.ndarray | None = None

    @classmethod
    def of(cls, values: np.ndarray) -> "Stored":
        """Returns the stored value that has these numbers."""
        return cls(values.shape, modelled_dtype(values.dtype.name), values)


class StaticType(NamedTuple):
    """The shape and the modelled data type of a tensor."""

    shape: Shape
    dtype: str


# What an ONNX tensor stands for: a computed tensor of the graph, or a stored value.
Value = Tensor | Stored


def exact_dtype(code: int) -> str:
    """Returns NumPy's name for one of ONNX's element types, or raises `InputError` if hwprof does not support it."""
    name = helper.tensor_dtype_to_np_dtype(code).name
    if name not in ITEM_BYTES:
        raise InputError(f"it holds {onnx.TensorProto.DataType.Name(code)} tensors, which are not supported")
    return name


def modelled_dtype(name: str) -> str:
    """Returns the data type that a graph has in place of `name`: float32 for every float type.

    A float model's latency is predicted at the profile's precision, whatever the file's is.
    """
    return "float32" if "float" in name else name


def dtype_name(code: int) -> str:
    """Returns the modelled data type for one of ONNX's element types."""
    # Weights of four bits are dequantised before use, so only their shape matters.
    is_packed = helper.tensor_dtype_to_np_dtype(code).name in ("int4", "uint4")
    return "int8" if is_packed else modelled_dtype(exact_dtype(code))


def element_type(dtype: str) -> int:
    """Returns ONNX's element type for a graph's data type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype("float32" if dtype == QUANTISED else dtype))


def from_initializer(proto: onnx.TensorProto) -> Stored:
    """Returns a file's stored tensor, with its numbers only if they are few and at hand."""
    shape = tuple(proto.dims)
    keeps_values = prod(shape) <= MOST_FOLDED_ELEMENTS and proto.data_location != onnx.TensorProto.EXTERNAL
    return Stored(shape, dtype_name(proto.data_type), numpy_helper.to_array(proto) if keeps_values else None)


def static_type(declared: onnx.TypeProto | None) -> StaticType | None:
    """Returns the shape and data type, if an ONNX type fixes both."""
    if declared is None or not declared.tensor_type.HasField("shape"):
        return None
    dims = declared.tensor_type.shape.dim
    if not all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
        return None
    return StaticType(tuple(dim.dim_value for dim in dims), dtype_name(declared.tensor_type.elem_type))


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


def fold(node: onnx.NodeProto, inputs: Sequence[Stored | None], opsets: Mapping[str, int]) -> list[Stored]:
    """Returns the results of a node that reads only stored values, with their numbers if those are few and known."""
    arrays = {name: value.values for name, value in zip(node.input, inputs, strict=True) if value is not None}
    if node.op_type == "Constant" and node.attribute:
        return [_constant(node.attribute[0])]
    if node.op_type == "ConstantOfShape" and (sizes := arrays[node.input[0]]) is not None:
        return [_constant_of_shape(node, tuple(sizes.tolist()))]
    if node.op_type in ("QuantizeLinear", "DequantizeLinear") and inputs[0]:
        return [Stored(inputs[0].shape, "int8" if node.op_type == "QuantizeLinear" else "float32")]

    inferred = infer_outputs(node, inputs, opsets)
    results = [Stored(result.shape, result.dtype) for result in inferred if result is not None]
    if len(results) < len(inferred):
        raise InputError("the size of its result cannot be worked out before the model runs")
    is_large = any(prod(result.shape) > MOST_FOLDED_ELEMENTS for result in results)
    if is_large or any(values is None for values in arrays.values()) or has_subgraph(node):
        return results
    if node.op_type in RESHAPES and (values := arrays[node.input[0]]) is not None:
        return [Stored.of(values.reshape(results[0].shape))]
    return _evaluate(node, arrays, opsets)


def has_subgraph(node: onnx.NodeProto) -> bool:
    """Returns whether a node is control flow, such as If or Loop."""
    return any(attribute.HasField("g") for attribute in node.attribute)


def _constant(attribute: onnx.AttributeProto) -> Stored:
    value = helper.get_attribute_value(attribute)
    if attribute.name == "value":
        return from_initializer(value)
    dtype = "float32" if attribute.name in ("value_float", "value_floats") else "int64"
    return Stored.of(np.array(value, dtype))


def _constant_of_shape(node: onnx.NodeProto, shape: Shape) -> Stored:
    fill = numpy_helper.to_array(node.attribute[0].t) if node.attribute else np.zeros(1, "float32")
    values = np.full(shape, fill.item(), fill.dtype) if prod(shape) <= MOST_FOLDED_ELEMENTS else None
    return Stored(shape, modelled_dtype(fill.dtype.name), values)


def _evaluate(node: onnx.NodeProto, arrays: dict[str, np.ndarray | None], opsets: Mapping[str, int]) -> list[Stored]:
    """Computes a node's results with ONNX's reference implementation."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and most CNNs never need it.

    # The evaluator honours `opsets` for a graph, but not for a bare node.
    inputs = [helper.make_empty_tensor_value_info(name) for name in arrays]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    evaluator = ReferenceEvaluator(helper.make_graph([node], "fold", inputs, outputs), opsets=dict(opsets))
    with np.errstate(all="ignore"):
        return [Stored.of(np.asarray(values)) for values in evaluator.run(None, arrays)]
