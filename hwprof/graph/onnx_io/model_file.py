"""Opens an ONNX file and settles the shapes of its inputs."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import prod
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor, uses_external_data

from hwprof.errors import InputError
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.constants import MOST_FOLDED_ELEMENTS, exact_dtype
from hwprof.graph.onnx_io.soundness import MOST_ELEMENTS, external_places, require_few_nodes
from hwprof.graph.ops import Shape
from hwprof.graph.sizes import format_sizes
from hwprof.pointers import refuse_pointer

_QUANTISERS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger"}
_TORCH = "a PyTorch file", "Load the model, and call `torch.onnx.export(model, (example,), 'model.onnx')`."
_KERAS = "a Keras file", "Call `keras.saving.load_model(path).export('model.onnx', format='onnx')`."
_OTHER_FORMATS = {
    **dict.fromkeys((".pt", ".pth", ".pt2", ".ckpt", ".safetensors"), _TORCH),
    **dict.fromkeys((".h5", ".hdf5", ".keras"), _KERAS),
    ".tflite": ("a TensorFlow Lite file", "Run `python -m tf2onnx.convert --tflite FILE --output model.onnx`."),
    ".xml": ("OpenVINO's own format", "Give the ONNX file that it was converted from."),
    ".engine": ("a TensorRT engine", "Give the ONNX file that it was built from."),
}
MODEL_SUFFIXES = {".onnx", *_OTHER_FORMATS}
_CALLED_BATCH = re.compile(r".*batch.*|bs|bsz", re.IGNORECASE)
# Names that say nothing of an axis: a usual letter, or what an exporter makes up.
_NAMELESS = re.compile(
    r"|[?nb]|-1|none|null|dynamic|(?:unk|s|u|d|dim)_*\d+|.*(?:_dim|_dynamic_axes|dynamicdimension)[_.]?\d+",
    re.IGNORECASE,
)


class DynamicSizesError(InputError):
    """Its cure is --shape, which not every command has."""


class FixedSizesError(InputError):
    """A shape was given that the model's file rules out."""


def open_model(path: Path) -> onnx.ModelProto:
    """Weights in external data stay on disk; only short lists, which may be shapes, are read."""
    if path.suffix.lower() in _OTHER_FORMATS:
        what, cure = _OTHER_FORMATS[path.suffix.lower()]
        raise InputError(f"{path} is {what}, and hwprof reads ONNX. {cure}")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of an ONNX file.") from error
    except ValueError as error:  # A NUL, from a table's cell.
        raise InputError(f"{str(path)!r} is not a file name. Give the path of an ONNX file.") from error
    except DecodeError as error:
        refuse_pointer(path)
        raise InputError(f"{path} is damaged, or is not an ONNX file. Export or copy the model again.") from error
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{path} holds no complete ONNX model. Export or copy the model again.")
    require_few_nodes(model)
    external_places(model, path)
    for tensor in model.graph.initializer:
        if uses_external_data(tensor) and prod(tensor.dims) <= MOST_FOLDED_ELEMENTS:
            # Without its data file a model is still priced, unless a shape is in there.
            with suppress(OSError, ValueError, onnx.checker.ValidationError):
                if (ExternalDataInfo(tensor).length or 0) in range(1, 8 * MOST_FOLDED_ELEMENTS + 1):
                    load_external_data_for_tensor(tensor, str(path.parent))
                    tensor.data_location = onnx.TensorProto.DEFAULT
    return model


def is_quantised(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _QUANTISERS for node in model.graph.node)


def data_files(model: onnx.ModelProto, path: Path) -> list[str]:
    """The files of external weights that a model names, relative to its folder."""
    places = external_places(model, path)
    for place in places:
        name, ends = place["location"], [place.get(key, "0") for key in ("offset", "length")]
        if not (file := path.parent / name).is_file():
            raise InputError(f"{path} keeps weights in {name!r}, which is missing. Put that file beside it.")
        if not all(map(str.isdecimal, ends)) or sum(map(int, ends)) > file.stat().st_size:
            refuse_pointer(file)
            raise InputError(f"{path} keeps weights in {name!r}, which is cut short. Copy that file again.")
    return sorted({place["location"] for place in places})


def model_files(path: Path) -> list[Path]:
    """The file, and those of its external weights. A file that is no readable model stands for itself."""
    try:
        return [path, *(path.parent / place["location"] for place in external_places(open_model(path), path))]
    except InputError:
        return [path]


def declared_inputs(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """The types of the inputs that a caller feeds, by name."""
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
    """The model's inputs with `shapes` applied, and a note for each size that was assumed."""
    declared = declared_inputs(model)
    if unknown := [name for name in shapes if name not in declared]:
        raise InputError(f"--shape names {unknown[0]!r}, but the model's inputs are {', '.join(map(repr, declared))}.")
    # A size named once, such as "sequence", holds for every input that uses the name.
    named = {
        dim.dim_param: size
        for name, shape in shapes.items()
        for dim, size in zip(declared[name].shape.dim, shape, strict=False)
        if dim.dim_param and dim.dim_param != "?"
    }
    has_samples = any(len(kind.shape.dim) > 1 for kind in declared.values())
    inputs, notes = [], []
    for name, kind in declared.items():
        if kind.elem_type not in onnx.helper.get_all_tensor_dtypes():
            raise InputError(f"Input {name!r} is not a tensor. Export the model with tensor inputs.")
        dims = kind.shape.dim
        sizes = [dim.dim_value if dim.dim_value > 0 else named.get(dim.dim_param, 0) for dim in dims]
        if name in shapes:
            _require_fitting(name, kind, shapes[name])
            sizes = list(shapes[name])
        elif sizes and not sizes[0] and all(sizes[1:]) and _is_batch(dims[0].dim_param, has_samples):
            sizes[0] = 1
            notes.append(f"The dynamic batch of input {name!r} was taken as 1; --shape sets it.")
        elif not kind.HasField("shape") or 0 in sizes:
            example = "x".join(
                str(size or f"<{dim.dim_param or 'size'}>") for size, dim in zip(sizes, dims, strict=True)
            )
            raise DynamicSizesError(
                f"Input {name!r} has dynamic sizes. Give numbers for them: --shape {name}={example or '…'}"
            )
        if prod(sizes) > MOST_ELEMENTS:
            raise InputError(
                f"Input {name!r} has more than {MOST_ELEMENTS:,} elements, which is the limit. Make it smaller."
            )
        inputs.append(Tensor(name, tuple(sizes), exact_dtype(kind.elem_type)))
    return inputs, notes


def _is_batch(axis_name: str, has_samples: bool) -> bool:
    """Whether a first axis is a batch. In a model whose inputs have only one axis, a nameless one is a length."""
    return bool(_CALLED_BATCH.fullmatch(axis_name) or (has_samples and _NAMELESS.fullmatch(axis_name)))


def _require_fitting(name: str, kind: onnx.TypeProto.Tensor, shape: Shape) -> None:
    dims = kind.shape.dim
    if kind.HasField("shape") and len(shape) != len(dims):
        raise InputError(f"Input {name!r} has {len(dims)} axes, but --shape gives {len(shape)}.")
    if any(0 < dim.dim_value != size for dim, size in zip(dims, shape, strict=False)):
        declared = "x".join(str(dim.dim_value) if dim.dim_value > 0 else "?" for dim in dims)
        raise FixedSizesError(
            f"Input {name!r} is fixed at {declared}, so it cannot be {format_sizes(shape)}. Leave its --shape out, or "
            "export the model again at that size or with dynamic axes."
        )
