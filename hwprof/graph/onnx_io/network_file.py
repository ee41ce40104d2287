"""The ONNX files of trained networks, whose metadata says how to build them again."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from hwprof.errors import InputError, ShapeError, require_known_version
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.quantisers import has_quantisers
from hwprof.graph.weights import Weights
from hwprof.writing import replacing

# What reading a file raises after another tool has changed it.
ALTERED = (LookupError, TypeError, ValueError, AttributeError, ShapeError, OSError, onnx.checker.ValidationError)


def save_model(model: onnx.ModelProto, path: Path) -> None:
    """Writes a model, and replaces any file at `path` only once the new one is complete."""
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString())


def read_metadata(model: onnx.ModelProto, path: Path, key: str, version: int) -> dict[str, Any]:
    """Returns the JSON object that a model's metadata has under `key`.

    It raises `InputError` if that has a format newer than `version`, and one of `ALTERED` if it is missing or damaged.
    """
    properties = {entry.key: entry.value for entry in model.metadata_props}
    metadata = json.loads(properties[key])
    require_known_version(metadata["version"], version, path)
    return dict(metadata)


def frame_of(model: onnx.ModelProto) -> tuple[int, int]:
    """Returns the height and width of a model's first input, which is an image."""
    _, _, height, width = (dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim)
    return height, width


def read_weights(model: onnx.ModelProto, path: Path, graph: Graph) -> Weights:
    """Returns the graph's weights from a file, or raises one of `ALTERED` unless it has them as they were trained."""
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor, str(path.parent)) for tensor in model.graph.initializer}
    needed = {node.weight_name(role): shape for node in graph.nodes for role, shape in node.layer.weights.items()}
    as_trained = all(
        weights[name].shape == shape and weights[name].dtype == np.float32 for name, shape in needed.items()
    )
    if has_quantisers(model) or not as_trained:
        raise ValueError("The weights were converted.")
    return {name: weights[name] for name in needed}


def changed_since_search(path: Path) -> InputError:
    """Returns the error for a search's file that can no longer be read back."""
    return InputError(f"{path} was changed since the search wrote it. Restore it, or choose another --run.")
