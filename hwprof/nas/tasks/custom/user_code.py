"""Calls a user's functions, and reads the models that they return."""

import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from os import PathLike
from pathlib import Path
from typing import Any

import onnx

from hwprof.errors import InputError
from hwprof.graph.graph import Graph


class UserCodeError(InputError):
    """A user's function raised, or returned something that cannot be used."""


def call_user_code(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns what a user's function returns, and turns its errors into a `UserCodeError` that calls it `name`.

    What it prints goes to standard error, where it cannot break the output of --json.
    """
    try:
        with redirect_stdout(sys.stderr):
            return function(*arguments)
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"{name} raised {type(error).__name__}{_where_raised(error)}: {error}") from error


def _where_raised(error: BaseException) -> str:
    """Names the last line that ran in the called function's file, and not one deep inside a library."""
    frames = traceback.extract_tb(error.__traceback__)[1:]  # The first is that of `call_user_code`.
    if not frames:
        return ""
    last = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    return f" at line {last.lineno} of {Path(last.filename).name}"


def as_network(model: Any, function_name: str) -> onnx.ModelProto | Graph:
    """Returns the network that a user's function gave as a model, a graph, ONNX bytes or the path of an ONNX file."""
    if isinstance(model, onnx.ModelProto | Graph):
        return model
    if not isinstance(model, bytes | str | PathLike):
        raise UserCodeError(
            f"{function_name} gave a value of type {type(model).__name__}. Export it, and return the ONNX bytes or path"
        )
    # A path may be any that `onnx.save` wrote. The loader would refuse ONNX's text formats, and suffixes such as .pt.
    read = onnx.load_from_string if isinstance(model, bytes) else onnx.load
    return call_user_code(f"Reading the model that {function_name} gave", read, model)
