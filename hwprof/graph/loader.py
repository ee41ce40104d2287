"""The loader: the one place where a model's file is opened, and where its format is told."""

from contextlib import suppress
from math import prod
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor, uses_external_data

from hwprof.errors import InputError
from hwprof.git_lfs import refuse_lfs_pointer
from hwprof.graph.onnx_io.constants import MOST_FOLDED_ELEMENTS
from hwprof.graph.onnx_io.soundness import external_places, require_few_nodes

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
        refuse_lfs_pointer(path)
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


def data_files(model: onnx.ModelProto, path: Path) -> list[str]:
    """The files of external weights that a model names, relative to its folder."""
    places = external_places(model, path)
    for place in places:
        name, ends = place["location"], [place.get(key, "0") for key in ("offset", "length")]
        if not (file := path.parent / name).is_file():
            raise InputError(f"{path} keeps weights in {name!r}, which is missing. Put that file beside it.")
        if not all(map(str.isdecimal, ends)) or sum(map(int, ends)) > file.stat().st_size:
            refuse_lfs_pointer(file)
            raise InputError(f"{path} keeps weights in {name!r}, which is cut short. Copy that file again.")
    return sorted({place["location"] for place in places})


def model_files(path: Path) -> list[Path]:
    """The file, and those of its external weights. A file that is no readable model stands for itself."""
    try:
        return [path, *(path.parent / place["location"] for place in external_places(open_model(path), path))]
    except InputError:
        return [path]


def open_with_weights(path: Path) -> onnx.ModelProto:
    """Opens a model as `open_model` does, and reads the weights of its external data into it."""
    model = open_model(path)
    data_files(model, path)
    onnx.load_external_data_for_model(model, str(path.parent))
    return model
