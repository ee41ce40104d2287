"""A user's ONNX file, checked before any runtime sees it."""

from collections.abc import Mapping
from pathlib import Path

from hwprof.errors import InputError
from hwprof.graph.loader import data_files, open_model
from hwprof.graph.onnx_io.inputs import settle_inputs
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.soundness import TooLargeError, require_connected
from hwprof.graph.ops import Shape


class UserModel:
    def __init__(self, path: Path, shapes: Mapping[str, Shape]) -> None:
        self.path, self._shapes, self.model = path, shapes, open_model(path)
        require_connected(self.model, path)
        data_files(self.model, path)
        self.inputs, self.notes = settle_inputs(self.model, shapes)

    def require_room(self, memory_bytes: int | None) -> None:
        """A few bytes of ONNX can ask for terabytes. A model that our reader cannot follow is left to the runtime."""
        try:
            graph = from_onnx(self.model, self._shapes).graph
        except InputError as error:
            if isinstance(error.__cause__, TooLargeError):
                raise
            return
        needed = max([graph.parameters, *(node.output.bytes for node in graph.nodes)])
        if memory_bytes and needed > memory_bytes:
            raise InputError(
                f"{self.path} needs at least {needed / 1e9:,.1f} GB, more than the device has. Make it smaller."
            )
