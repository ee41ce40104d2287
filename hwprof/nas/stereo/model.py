"""A trained stereo network, as an ONNX file and as disparity maps."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from hwprof.data.stereo import StereoPair
from hwprof.errors import InputError
from hwprof.graph.onnx_io.model_file import open_model
from hwprof.graph.onnx_io.runtime import quiet_onnxruntime
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import Weights
from hwprof.nas.stereo.genotype import Genotype
from hwprof.nas.stereo.network import deployed_graph

_METADATA_KEY = "hwprof.stereo"
FORMAT_VERSION = 1
Frame = tuple[int, int]


def standardise(image: np.ndarray) -> np.ndarray:
    """The networks' one pre-processing step: each image less its own mean, over its own deviation."""
    values = image.astype(np.float32)
    return (values - values.mean()) / max(float(values.std()), 1e-3)


@dataclass(frozen=True)
class TrainedNetwork:
    genotype: Genotype
    disparities: int
    weights: Weights

    def to_onnx(self, frame: Frame) -> onnx.ModelProto:
        about = {"version": FORMAT_VERSION, "genotype": str(self.genotype), "disparities": self.disparities}
        graph = deployed_graph(self.genotype, frame, self.disparities)
        return to_onnx(graph, self.weights, {_METADATA_KEY: json.dumps(about)})


class Matcher:
    """Computes disparity maps with ONNX Runtime. `model_for` gives the model, or its path, for a frame size."""

    def __init__(self, model_for: Callable[[Frame], onnx.ModelProto | Path]) -> None:
        self._model_for = model_for
        self._frame: Frame | None = None

    def __call__(self, pair: StereoPair) -> np.ndarray:
        runtime = _onnxruntime()
        model = self._model_for(pair.frame) if pair.frame != self._frame else None
        try:
            if model is not None:
                options = runtime.SessionOptions()
                options.enable_mem_pattern, options.log_severity_level = False, 4
                options.add_session_config_entry("session.use_env_allocators", "1")
                source = model if isinstance(model, Path) else model.SerializeToString()
                self._session, self._frame = runtime.InferenceSession(source, options), pair.frame
            images = [standardise(image).transpose(2, 0, 1)[None] for image in (pair.left, pair.right)]
            feed = {port.name: image for port, image in zip(self._session.get_inputs(), images, strict=True)}
            return np.asarray(self._session.run(None, feed)[0], np.float32).reshape(pair.frame)
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise InputError(
                f"The model gave no disparity map for frame {pair.name} ({' '.join(str(error).split())}). Give a "
                f"result of `hwprof search`, or a model from two 1x3x{pair.frame[0]}x{pair.frame[1]} images to a map."
            ) from error


def open_matcher(path: Path) -> Matcher:
    """Runs the file itself. For frames of another size, one of our own files is rebuilt with the same weights."""
    model = open_model(path)
    inputs = {value.name for value in model.graph.input} - {tensor.name for tensor in model.graph.initializer}
    if len(inputs) != 2:
        raise InputError(f"{path} does not take a left and a right image. Give a result of `hwprof search`.")
    return Matcher(lambda frame: path if (resized := at_frame(model, path, frame)) is model else resized)


def at_frame(model: onnx.ModelProto, path: Path, frame: Frame) -> onnx.ModelProto:
    """One of our own files, rebuilt for frames of another size. Any other model is given back as it is."""
    if (about := _about(model)) is None:
        return model
    try:
        settings = json.loads(about)
        if settings["version"] > FORMAT_VERSION:
            raise InputError(f"{path} comes from a newer hwprof. Upgrade hwprof.")
        if frame == tuple(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]):
            return model
        weights = {t.name: onnx.numpy_helper.to_array(t, str(path.parent)) for t in model.graph.initializer}
        return TrainedNetwork(Genotype.parse(settings["genotype"]), settings["disparities"], weights).to_onnx(frame)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} was changed, and cannot be resized. Give the file that the search wrote.") from error


def _about(model: onnx.ModelProto) -> str | None:
    return next((entry.value for entry in model.metadata_props if entry.key == _METADATA_KEY), None)


@cache
def _onnxruntime() -> Any:
    runtime = quiet_onnxruntime()
    # One arena for all sessions: touching a fresh gigabyte for each would take longer than the matching.
    memory = runtime.OrtMemoryInfo("Cpu", runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT)
    runtime.create_and_register_allocator(memory, None)
    return runtime
