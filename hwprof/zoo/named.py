"""Opens a model that may be given by name instead of as a file."""

import os
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path

import onnx

from hwprof.errors import InputError
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.inputs import with_free_sizes
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.ops import Shape
from hwprof.graph.weights import random_weights
from hwprof.zoo.rcnet.network import NAMED, Architecture, find_architecture, rcnet_graph
from hwprof.zoo.stereo.resizing import at_shapes


def named_architecture(path: Path) -> Architecture | None:
    """A file of the same name comes first. `Path.is_file` would raise on a name that no file can have."""
    return None if path.suffix.lower() == ".onnx" or os.path.isfile(path) else find_architecture(str(path))  # noqa: PTH113


def open_named(path: Path, shapes: Mapping[str, Shape] | None = None) -> onnx.ModelProto:
    """A named network gets random weights. One of hwprof's own stereo files is rebuilt for `shapes`."""
    if (architecture := named_architecture(path)) is None:
        if not os.path.lexists(path) and get_close_matches(str(path).lower(), NAMED) and path.suffix.lower() != ".onnx":
            raise InputError(
                f"{path} is neither a file nor a named network. Give a file, or one of {', '.join(NAMED)}."
            )
        return at_shapes(open_model(path), path, shapes or {})
    model = to_onnx(graph := rcnet_graph(architecture), random_weights(graph))
    return with_free_sizes(model, shapes or {})
