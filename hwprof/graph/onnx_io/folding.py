"""Works out the results of the nodes that read only stored values. Shapes are folded; weights never are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from math import prod

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.source_node import SourceNode
from hwprof.graph.onnx_io.values import (
    MOST_DEFERRED_ELEMENTS,
    MOST_FOLDED_ELEMENTS,
    Stored,
    Value,
    as_modelled,
    dtype_name,
    from_initializer,
    infer_outputs,
    packed_bits,
)
from hwprof.graph.ops.base import QUANTISED

# The ONNX operators that change only a tensor's shape.
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# Quantised weights stay so through these.
_KEEPING_BITS = (*RESHAPES, "Transpose", "Cast")
# The sizes of these operators' results follow from the numbers of their input, and are at most a few times its size.
_SELECTIONS = ("NonZero", "Compress", "Unique")
# A runtime computes what follows from a setting in every call. Up to this size, that takes no time worth counting.
_MOST_FREE_ELEMENTS = 1 << 14
# Deferred values call one another, so a chain of them must stay well within Python's stack.
_MOST_DEFERRED_DEPTH = 48


def folded(node: SourceNode) -> list[Stored] | None:
    """Returns the results of one of ONNX's own nodes, if they are known before the model runs."""
    op_type = node.proto.op_type
    if op_type == "Shape":
        sizes = node[0].shape[node.attribute("start") : node.attribute("end")]
        return [Stored.of(np.array(sizes, "int64"))]
    if op_type == "Size":
        return [Stored.of(np.array(prod(node[0].shape), "int64"))]
    if op_type == "CastLike" and isinstance(constant := node[0], Stored):
        dtype = node[1].dtype.replace(QUANTISED, "float32")
        values = None if constant.values is None else constant.values.astype(dtype)
        return [Stored(constant.shape, dtype, values, from_setting=constant.from_setting)]
    if any(isinstance(value, Tensor) for value in node.inputs):
        return None
    operands = [value for value in node.inputs if isinstance(value, Stored)]
    if not any(value.from_setting for value in operands):
        return _fold(node, operands)
    # A setting may be a token too. The layers that read it still have to run.
    if not all(value.is_computable for value in operands):
        return None
    results = _fold(node, operands)
    if results is None or any(prod(result.shape) > _MOST_FREE_ELEMENTS for result in results):
        return None
    return [replace(result, from_setting=True) for result in results]


def _fold(node: SourceNode, operands: Sequence[Stored]) -> list[Stored] | None:
    """Returns a node's results, with their numbers if those are few and known. None if their sizes are not known."""
    proto = node.proto
    op_type = proto.op_type
    if op_type == "Constant" and proto.attribute:
        return [_constant(proto.attribute[0])]
    if op_type == "ConstantOfShape" and (sizes := operands[0].values) is not None:
        return [_constant_of_shape(proto, tuple(sizes.tolist()))]
    if op_type in ("QuantizeLinear", "DequantizeLinear"):
        return [quantised_weights(node)]

    if op_type == "Range" and any(value.shape and value.values is not None for value in operands):
        # Runtimes take a list of one number for a scalar here, and ONNX's shape inference does not.
        scalars = [value if value.values is None else Stored.of(value.values.reshape(())) for value in operands]
        return _fold(node.with_inputs(*scalars), scalars)

    computable = all(value.is_computable for value in operands)
    evaluate = cache(partial(_evaluate, proto, node.inputs, node.opsets))
    inferred = [result for result in infer_outputs(proto, node.inputs, node.opsets) if result]
    if len(inferred) < len(proto.output):
        may_evaluate = computable and op_type in _SELECTIONS
        return [Stored.of(values) for values in evaluate()] or None if may_evaluate else None

    bits = operands[0].bits if op_type in _KEEPING_BITS and operands[0].dtype == "float32" else None
    results = [Stored(result.shape, result.dtype, bits=bits) for result in inferred]
    elements = max(prod(result.shape) for result in results)
    depth = 1 + max((value.depth for value in operands), default=0)
    if not computable or elements > MOST_DEFERRED_ELEMENTS or depth > _MOST_DEFERRED_DEPTH:
        return results
    if elements > MOST_FOLDED_ELEMENTS:
        return [
            replace(result, deferred=partial(_result_at, evaluate, index), depth=depth)
            for index, result in enumerate(results)
        ]
    if op_type in RESHAPES and (values := operands[0].values) is not None:
        return [Stored.of(values.reshape(results[0].shape))]
    return [Stored.of(values) for values in evaluate()] or results


def quantised_weights(node: SourceNode) -> Stored:
    """Returns what a QuantizeLinear or DequantizeLinear makes of stored weights."""
    weights = node[0]
    assert isinstance(weights, Stored)
    if node.proto.op_type == "DequantizeLinear":
        return Stored(weights.shape, "float32", bits=weights.bits)
    zero_point = node.inputs[2] if node.has_input(2) else None
    bits = zero_point.bits if isinstance(zero_point, Stored) else None
    return Stored(
        weights.shape, "int8", bits=bits or packed_bits(node.attribute("output_dtype") or onnx.TensorProto.UINT8)
    )


def _constant(attribute: onnx.AttributeProto) -> Stored:
    value = helper.get_attribute_value(attribute)
    if attribute.name == "value":
        return from_initializer(value)
    if attribute.name == "sparse_value":
        return Stored(tuple(value.dims), dtype_name(value.values.data_type))
    if attribute.name.startswith("value_string"):
        dtype_name(onnx.TensorProto.STRING)  # Refuses it.
    dtype = "float32" if attribute.name in ("value_float", "value_floats") else "int64"
    return Stored.of(np.array(value, dtype))


def _constant_of_shape(node: onnx.NodeProto, shape: tuple[int, ...]) -> Stored:
    fill = numpy_helper.to_array(node.attribute[0].t) if node.attribute else np.zeros(1, "float32")
    dtype = dtype_name(helper.np_dtype_to_tensor_dtype(fill.dtype))
    if prod(shape) <= MOST_FOLDED_ELEMENTS:
        return Stored(shape, dtype, np.full(shape, fill.item(), dtype))
    # Floats of this size may stand in for weights.
    if dtype == "float32" or prod(shape) > MOST_DEFERRED_ELEMENTS:
        return Stored(shape, dtype)
    return Stored(shape, dtype, deferred=lambda: np.full(shape, fill.item(), dtype))


def _result_at(evaluate: Callable[[], list[np.ndarray]], index: int) -> np.ndarray | None:
    results = evaluate()
    return results[index] if results else None


def _evaluate(node: onnx.NodeProto, inputs: Sequence[Value | None], opsets: Mapping[str, int]) -> list[np.ndarray]:
    """Computes a node's results with ONNX's reference implementation. There are none if that lacks the operator."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and most CNNs never need it.

    arrays = {
        name: value.numbers() for name, value in zip(node.input, inputs, strict=True) if isinstance(value, Stored)
    }
    if any(values is None for values in arrays.values()):
        return []
    # The evaluator honours `opsets` for a graph, but not for a bare node.
    graph = helper.make_graph(
        [node],
        "fold",
        inputs=[helper.make_empty_tensor_value_info(name) for name in arrays],
        outputs=[helper.make_empty_tensor_value_info(name) for name in node.output],
    )
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets=dict(opsets)).run(None, arrays)
    except NotImplementedError:
        return []
    return [as_modelled(np.asarray(values)) for values in results]
