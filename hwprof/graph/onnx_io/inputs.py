"""Settles the shapes of an ONNX model's inputs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import prod

import onnx

from hwprof.errors import InputError
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.constants import exact_dtype
from hwprof.graph.onnx_io.soundness import MOST_ELEMENTS
from hwprof.graph.ops import Shape
from hwprof.graph.sizes import format_sizes

_CALLED_BATCH = re.compile(r".*batch.*|bs|bsz", re.IGNORECASE)
# Names that say nothing of an axis: none at all, a usual letter, or what an exporter makes up.
_NAMELESS = re.compile(
    r"|[?nb]|-1|none|null|dynamic|(?:unk|s|u|d|dim)_*\d+|.*(?:_dim|_dynamic_axes|dynamicdimension)[_.]?\d+",
    re.IGNORECASE,
)


class DynamicSizesError(InputError):
    """An input has dynamic sizes. The message advises --shape, so a command without that option must reword it."""


class FixedSizesError(InputError):
    """A shape was given that the model's file rules out."""


def declared_inputs(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """Returns the types of the inputs that a caller feeds, by name."""
    stored = {initializer.name for initializer in model.graph.initializer}
    return {value.name: value.type.tensor_type for value in model.graph.input if value.name not in stored}


def with_free_sizes(model: onnx.ModelProto, inputs: Iterable[str]) -> onnx.ModelProto:
    """Makes every size of these inputs dynamic, in place, as a runtime does that is told to reshape a model."""
    declared = declared_inputs(model)
    for name in declared.keys() & set(inputs):
        for dim in declared[name].shape.dim:
            dim.ClearField("dim_value")
    return model


def settle_inputs(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> tuple[list[Tensor], list[str]]:
    """Returns the model's inputs with `shapes` applied, and a note for each size that was assumed.

    The inputs have the file's exact data types. A dynamic batch that `shapes` does not give is taken as 1.
    """
    declared = declared_inputs(model)
    if unknown := [name for name in shapes if name not in declared]:
        raise InputError(f"--shape names {unknown[0]!r}, but the model's inputs are {', '.join(map(repr, declared))}.")
    axis_sizes = _sizes_of_named_axes(declared, shapes)
    may_be_batched = any(len(tensor_type.shape.dim) > 1 for tensor_type in declared.values())
    inputs = []
    notes = []
    for name, tensor_type in declared.items():
        if tensor_type.elem_type not in onnx.helper.get_all_tensor_dtypes():
            raise InputError(f"Input {name!r} is not a tensor. Export the model with tensor inputs.")
        dims = tensor_type.shape.dim
        # 0 stands for a size that is not known.
        sizes = [dim.dim_value if dim.dim_value > 0 else axis_sizes.get(dim.dim_param, 0) for dim in dims]
        only_first_is_unknown = len(sizes) > 0 and sizes[0] == 0 and 0 not in sizes[1:]
        if name in shapes:
            _require_fitting(name, tensor_type, shapes[name])
            sizes = list(shapes[name])
        elif only_first_is_unknown and _is_batch(dims[0].dim_param, may_be_batched):
            sizes[0] = 1
            notes.append(f"The dynamic batch of input {name!r} was taken as 1; --shape sets it.")
        elif not tensor_type.HasField("shape") or 0 in sizes:
            raise _dynamic_sizes_error(name, tensor_type, sizes)
        if prod(sizes) > MOST_ELEMENTS:
            raise InputError(
                f"Input {name!r} has more than {MOST_ELEMENTS:,} elements, which is the limit. Make it smaller."
            )
        inputs.append(Tensor(name, tuple(sizes), exact_dtype(tensor_type.elem_type)))
    return inputs, notes


def _sizes_of_named_axes(declared: Mapping[str, onnx.TypeProto.Tensor], shapes: Mapping[str, Shape]) -> dict[str, int]:
    """Returns the sizes that `shapes` gives to named axes. One such as "sequence" holds for every input that has it."""
    return {
        dim.dim_param: size
        for name, shape in shapes.items()
        for dim, size in zip(declared[name].shape.dim, shape, strict=False)
        if dim.dim_param and dim.dim_param != "?"
    }


def _is_batch(axis_name: str, may_be_batched: bool) -> bool:
    """Returns whether a first axis is a batch. In a model whose inputs have one axis, a nameless one is a length."""
    return bool(_CALLED_BATCH.fullmatch(axis_name) or (may_be_batched and _NAMELESS.fullmatch(axis_name)))


def _dynamic_sizes_error(name: str, tensor_type: onnx.TypeProto.Tensor, sizes: Sequence[int]) -> DynamicSizesError:
    axes = zip(sizes, tensor_type.shape.dim, strict=True)
    example = "x".join(str(size) if size else f"<{dim.dim_param or 'size'}>" for size, dim in axes) or "…"
    return DynamicSizesError(f"Input {name!r} has dynamic sizes. Give numbers for them: --shape {name}={example}")


def _require_fitting(name: str, tensor_type: onnx.TypeProto.Tensor, shape: Shape) -> None:
    """Raises `InputError` if a shape contradicts the number of axes or a size that the file fixes."""
    dims = tensor_type.shape.dim
    if tensor_type.HasField("shape") and len(shape) != len(dims):
        raise InputError(f"Input {name!r} has {len(dims)} axes, but --shape gives {len(shape)}.")
    if any(dim.dim_value > 0 and dim.dim_value != size for dim, size in zip(dims, shape, strict=False)):
        declared = "x".join(str(dim.dim_value) if dim.dim_value > 0 else "?" for dim in dims)
        raise FixedSizesError(
            f"Input {name!r} is fixed at {declared}, so it cannot be {format_sizes(shape)}. Leave its --shape out, or "
            "export the model again at that size or with dynamic axes."
        )
