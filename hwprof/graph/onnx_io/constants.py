"""What is known of an ONNX value before the model runs. Shapes are folded; weights never are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hwprof.errors import InputError, ShapeError
from hwprof.graph.graph import ITEM_BYTES, Tensor
from hwprof.graph.ops import Shape
from hwprof.graph.ops.base import QUANTISED

# Longer arrays are weights or masks, on which no shape depends.
MOST_FOLDED_ELEMENTS = 64
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


@dataclass(frozen=True, eq=False)
class Stored:
    """A value that does not depend on the model's inputs. `values` is None for weights."""

    shape: Shape
    dtype: str
    values: np.ndarray | None = None

    @classmethod
    def of(cls, values: np.ndarray) -> "Stored":
        return cls(values.shape, modelled_dtype(values.dtype.name), values)


Value = Tensor | Stored


def exact_dtype(code: int) -> str:
    name = helper.tensor_dtype_to_np_dtype(code).name
    if name not in ITEM_BYTES:
        raise InputError(f"it holds {onnx.TensorProto.DataType.Name(code)} tensors, which are not supported")
    return name


def modelled_dtype(name: str) -> str:
    """A float model is priced at the profile's precision, whatever its own is."""
    return "float32" if "float" in name else name


def dtype_name(code: int) -> str:
    # Weights of four bits are dequantised before use, so only their shape matters.
    packed = helper.tensor_dtype_to_np_dtype(code).name in ("int4", "uint4")
    return "int8" if packed else modelled_dtype(exact_dtype(code))


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype("float32" if dtype == QUANTISED else dtype))


def from_initializer(proto: onnx.TensorProto) -> Stored:
    shape = tuple(proto.dims)
    small = prod(shape) <= MOST_FOLDED_ELEMENTS and proto.data_location != onnx.TensorProto.EXTERNAL
    return Stored(shape, dtype_name(proto.data_type), numpy_helper.to_array(proto) if small else None)


def static_type(kind: onnx.TypeProto | None) -> tuple[Shape, str] | None:
    """The shape and data type, if the type fixes both."""
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    if not all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
        return None
    return tuple(dim.dim_value for dim in dims), dtype_name(kind.tensor_type.elem_type)


def infer_outputs(
    node: onnx.NodeProto, inputs: Sequence[Value | None], opsets: Mapping[str, int]
) -> list[tuple[Shape, str] | None]:
    """Asks ONNX's own shape inference about one node."""
    types, data = {}, {}
    for name, value in zip(node.input, inputs, strict=True):
        if value is not None:
            types[name] = helper.make_tensor_type_proto(element_type(value.dtype), value.shape)
            if isinstance(value, Stored) and value.values is not None:
                data[name] = numpy_helper.from_array(value.values)
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    try:
        schema = onnx.defs.get_schema(node.op_type, opsets[""])
        if not schema.has_type_and_shape_inference_function:  # GreaterOrEqual, for one, got its own later.
            schema = onnx.defs.get_schema(node.op_type)
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError) as error:
        raise ShapeError(str(error)) from error
    return [static_type(inferred.get(name)) for name in node.output]


def fold(node: onnx.NodeProto, inputs: Sequence[Stored | None], opsets: Mapping[str, int]) -> list[Stored]:
    """The results of a node that reads only stored values."""
    known = {name: value.values for name, value in zip(node.input, inputs, strict=True) if value is not None}
    attribute = node.attribute[0] if node.attribute else None
    if node.op_type == "Constant" and attribute:
        value = helper.get_attribute_value(attribute)
        if attribute.name == "value":
            return [from_initializer(value)]
        return [Stored.of(np.array(value, "float32" if attribute.name in ("value_float", "value_floats") else "int64"))]
    if node.op_type == "ConstantOfShape" and (sizes := known[node.input[0]]) is not None:
        fill = numpy_helper.to_array(attribute.t) if attribute else np.zeros(1, "float32")
        shape = tuple(sizes.tolist())
        small = prod(shape) <= MOST_FOLDED_ELEMENTS
        return [
            Stored(shape, modelled_dtype(fill.dtype.name), np.full(shape, fill.item(), fill.dtype) if small else None)
        ]
    if node.op_type in ("QuantizeLinear", "DequantizeLinear") and inputs[0]:
        return [Stored(inputs[0].shape, "int8" if node.op_type == "QuantizeLinear" else "float32")]
    inferred = infer_outputs(node, inputs, opsets)
    results = [Stored(*result) for result in inferred if result is not None]
    if len(results) < len(inferred):
        raise InputError("the size of its result cannot be worked out before the model runs")
    small = all(prod(result.shape) <= MOST_FOLDED_ELEMENTS for result in results)
    if not small or any(values is None for values in known.values()) or any(a.HasField("g") for a in node.attribute):
        return results
    if node.op_type in RESHAPES and (values := known[node.input[0]]) is not None:
        return [Stored.of(values.reshape(results[0].shape))]
    from onnx.reference import ReferenceEvaluator  # Slow to import, and most CNNs never need it.

    # The evaluator honours `opsets` for a graph, but not for a bare node.
    given, wanted = (list(map(helper.make_empty_tensor_value_info, names)) for names in (known, node.output))
    evaluator = ReferenceEvaluator(helper.make_graph([node], "fold", given, wanted), opsets=dict(opsets))
    with np.errstate(all="ignore"):
        return [Stored.of(np.asarray(values)) for values in evaluator.run(None, known)]
