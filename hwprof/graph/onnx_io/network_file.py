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
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString())


def read_metadata(model: onnx.ModelProto, path: Path, key: str, version: int) -> dict[str, Any]:
    about = json.loads({entry.key: entry.value for entry in model.metadata_props}[key])
    require_known_version(about["version"], version, path)
    return dict(about)


def frame_of(model: onnx.ModelProto) -> tuple[int, int]:
    _, _, height, width = (dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim)
    return height, width


def read_weights(model: onnx.ModelProto, path: Path, graph: Graph) -> Weights:
    """Raises one of `ALTERED` unless the file has the graph's weights as they were trained."""
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor, str(path.parent)) for tensor in model.graph.initializer}
    needed = {node.weight_name(role): shape for node in graph.nodes for role, shape in node.layer.weights.items()}
    if has_quantisers(model) or any((weights[n].shape, weights[n].dtype) != (needed[n], np.float32) for n in needed):
        raise ValueError("The weights were converted.")
    return {name: weights[name] for name in needed}


def changed_since_search(path: Path) -> InputError:
    return InputError(f"{path} was changed since the search wrote it. Restore it, or choose another --run.")
