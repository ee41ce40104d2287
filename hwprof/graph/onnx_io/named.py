"""Opens a model that may be given by name instead of as a file."""

import os
from difflib import get_close_matches
from pathlib import Path

import onnx

from hwprof.errors import InputError
from hwprof.graph.onnx_io.model_file import open_model
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.rcnet import NAMED, Architecture, find_architecture, rcnet_graph
from hwprof.graph.weights import random_weights


def named_architecture(path: Path) -> Architecture | None:
    """A file of the same name comes first. `Path.is_file` would raise on a name that no file can have."""
    return None if path.suffix.lower() == ".onnx" or os.path.isfile(path) else find_architecture(str(path))  # noqa: PTH113


def open_named(path: Path) -> onnx.ModelProto:
    """A named network gets random weights."""
    if (architecture := named_architecture(path)) is None:
        if not os.path.lexists(path) and get_close_matches(str(path).lower(), NAMED) and path.suffix.lower() != ".onnx":
            raise InputError(
                f"{path} is neither a file nor a named network. Give a file, or one of {', '.join(NAMED)}."
            )
        return open_model(path)
    return to_onnx(graph := rcnet_graph(architecture), random_weights(graph))
