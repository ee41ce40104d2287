"""The forms in which Python code may give a model. One that is in memory becomes a temporary ONNX file."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import onnx

from hwprof.errors import HwprofError, InputError
from hwprof.extras import require_extra
from hwprof.scratch import scratch_folder

_LONGEST_REASON_CHARACTERS = 400


class TorchModule(Protocol):
    """A `torch.nn.Module`. hwprof itself does not need PyTorch."""

    def state_dict(self) -> Any: ...


# A path, a model or its bytes, a PyTorch module, or a pair of such a module and its example inputs.
GivenModel = str | os.PathLike[str] | bytes | onnx.ModelProto | TorchModule | tuple[TorchModule, Any]
# One model, several, or several by their names.
GivenModels = GivenModel | Iterable[GivenModel] | Mapping[str, GivenModel]


class NamedModel(NamedTuple):
    """A model as it was given, with what results call it. `example` is the inputs of a PyTorch module."""

    name: str
    model: Any
    example: Any = None

    @property
    def path(self) -> Path | None:
        """Its own file, if it has one."""
        return Path(self.model) if isinstance(self.model, str | os.PathLike) else None

    @contextmanager
    def file(self) -> Iterator[Path]:
        """Yields the path of its ONNX file."""
        if self.path is not None:
            yield self.path
            return
        with scratch_folder() as scratch:
            path = scratch / "model.onnx"
            self._write(path)
            try:
                yield path
            except HwprofError as error:
                self.rename_in(error, path)
                raise

    def rename_in(self, error: HwprofError, file: str | os.PathLike[str]) -> None:
        """Puts its name into an error's message, in place of the path of its temporary `file`."""
        if self.path is None:
            error.args = (str(error).replace(os.fspath(file), self.name),)

    def _write(self, path: Path) -> None:
        if isinstance(self.model, bytes | bytearray | memoryview):
            path.write_bytes(self.model)
        elif isinstance(self.model, onnx.ModelProto):
            path.write_bytes(self._serialised())
        elif _is_torch_module(self.model):
            self._export(path)
        else:
            raise InputError(
                f"A {type(self.model).__name__} is no model that hwprof reads. Give the path of an ONNX file, an "
                "onnx.ModelProto or its bytes, or a torch.nn.Module with `example`."
            )

    def _serialised(self) -> bytes:
        try:
            return bytes(self.model.SerializeToString())
        except Exception as error:  # Each implementation of protobuf has its own error for a message over 2 GB.
            raise InputError(f"{self.name} is over 2 GB. Save it with external data, and give its path.") from error

    def _export(self, path: Path) -> None:
        """Exports a PyTorch module as for inference, and leaves each of its parts in the mode that it had."""
        if self.example is None:
            raise InputError(
                f"{self.name} needs inputs to be exported with. Give `example=torch.zeros(1, 3, 224, 224)`."
            )
        require_extra("notebook", "onnxscript")
        import torch

        keywords = dict(self.example) if isinstance(self.example, Mapping) else {}
        arguments = self.example if isinstance(self.example, tuple) else () if keywords else (self.example,)
        modes = {part: part.training for part in self.model.modules()}
        try:
            torch.onnx.export(self.model.eval(), arguments, path, kwargs=keywords, dynamo=True, verbose=False)
        except Exception as error:  # The exporter passes on whatever the module raises.
            reason = " ".join(str(error.__cause__ or error).split())[:_LONGEST_REASON_CHARACTERS]
            raise InputError(
                f"PyTorch cannot export {self.name} ({reason}). Check `example`, or export it yourself."
            ) from error
        finally:
            for part, training in modes.items():
                part.training = training


def named_model(model: Any, example: Any = None) -> NamedModel:
    """Returns one model under its path, or else under the name of its graph or its class."""
    if _is_module_with_example(model):
        model, example = model
    if isinstance(model, str | os.PathLike):
        return NamedModel(os.fspath(model), model)
    if isinstance(model, onnx.ModelProto):
        return NamedModel(str(model.graph.name) or "model", model)
    return NamedModel(type(model).__name__ if _is_torch_module(model) else "model", model, example)


def named_models(models: GivenModels, example: Any = None) -> list[NamedModel]:
    """Returns the models in their order. Those in memory that would have one name are numbered."""
    if isinstance(models, Mapping):
        return [named_model(model, example)._replace(name=str(name)) for name, model in models.items()]
    # A Sequential can be iterated, as text and bytes can.
    is_one = isinstance(models, str | bytes | bytearray | memoryview) or _is_torch_module(models)
    if is_one or _is_module_with_example(models) or not isinstance(models, Iterable):
        return [named_model(models, example)]
    named = [named_model(model, example) for model in models]
    counts = Counter(one.name for one in named)
    return [
        one._replace(name=f"{one.name} {number}") if counts[one.name] > 1 and one.path is None else one
        for number, one in enumerate(named, 1)
    ]


def _is_torch_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _is_module_with_example(value: Any) -> bool:
    return isinstance(value, tuple) and list(map(_is_torch_module, value)) == [True, False]
