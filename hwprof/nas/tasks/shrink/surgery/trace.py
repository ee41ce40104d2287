"""Runs a model once, to learn the shape of every tensor."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from hwprof.errors import InputError
from hwprof.graph.onnx_io.runtime import open_session
from hwprof.graph.ops import Shape
from hwprof.nas.tasks.shrink.surgery.model import Arrays, EditableModel


class Trace(NamedTuple):
    """What one call of a model shows of its tensors.

    Attributes:
        shapes: The shape of each.
        floats: The names of those that hold floats.
        fixed: The values of those that are the same in every call: the stored ones, and what follows from shapes.
    """

    shapes: dict[str, Shape]
    floats: frozenset[str]
    fixed: Arrays


def trace(model: EditableModel, call: Arrays) -> Trace:
    """Returns what the model does with the inputs of one call, or raises `InputError` if it cannot run on them."""
    nodes = model.needed_for(model.outputs)
    names = [name for node in nodes for name in node.output if name]
    with explaining_failure():
        session = open_session(model.part(nodes, call, names), optimise=False, arena=False)
        results = session.run(names, dict(call))
    computed = {name: array for name, array in zip(names, results, strict=True) if isinstance(array, np.ndarray)}
    arrays = {**model.constants, **call, **computed}
    varying = model.following_from(call)
    return Trace(
        shapes={name: array.shape for name, array in arrays.items()},
        floats=frozenset(name for name, array in arrays.items() if array.dtype.kind == "f"),
        fixed={name: array for name, array in arrays.items() if name not in varying},
    )


@contextmanager
def explaining_failure() -> Iterator[None]:
    """Turns whatever ONNX Runtime raises into an `InputError`."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        reason = " ".join(str(error).split())
        raise InputError(
            f"ONNX Runtime cannot run the model on these inputs ({reason}). "
            "Check --data, or export the model with standard operators."
        ) from error
