"""What a stereo network runs with, and the two runtimes that run inside this process: OpenVINO and ONNX Runtime."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hwprof.graph.onnx_io.runtime import open_session
from hwprof.profile import Profile

# Takes a model's inputs in their order, and returns its outputs. The next call may overwrite those.
Call = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]

_OPENVINO_CPU = "cpu"
_ONNX_RUNTIME = "ort"
_OPENVINO_PRECISIONS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


@dataclass(frozen=True)
class Runtime:
    """A kind of device, with the settings of its profile."""

    kind: str = _OPENVINO_CPU
    threads: int = 1
    precision: str = "float32"
    mode: str = ""

    @classmethod
    def of(cls, profile: Profile) -> "Runtime":
        return cls(profile.kind, max(profile.threads, 1), profile.precision, profile.mode)

    def __str__(self) -> str:
        library = "ONNX Runtime" if self.kind == _ONNX_RUNTIME else "OpenVINO"
        precision = "" if self.precision == "float32" else f" in {self.precision}"
        return f"{library} on this machine's CPU{precision}"

    @property
    def is_accelerator(self) -> bool:
        """Whether it runs a network's whole file. So does a CPU in int8, for which the file must be quantised."""
        return self.kind not in (_OPENVINO_CPU, _ONNX_RUNTIME) or self.precision == "int8"

    @property
    def shares_arrays(self) -> bool:
        """Whether `load` spares a call the copies of its inputs and outputs that the device's worker makes."""
        return self.kind == _OPENVINO_CPU and not self.is_accelerator

    @property
    def is_here(self) -> bool:
        """Whether `load` works on this machine. An accelerator needs a worker."""
        if self.is_accelerator:
            return False
        capability = self.precision.replace("bfloat", "BF").replace("float", "FP")
        return self.precision == "float32" or capability in _openvino().get_property("CPU", "OPTIMIZATION_CAPABILITIES")

    def load(self, model: bytes | Path) -> Call:
        """Compiles an ONNX model, with the settings that the device's worker has."""
        if self.kind == _ONNX_RUNTIME:
            # Threads that spin after a call would slow the refinement that follows it.
            session = open_session(model, threads=self.threads, switches=["session.force_spinning_stop"])
            names = [port.name for port in session.get_inputs()]
            return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))
        options = {
            "INFERENCE_PRECISION_HINT": _OPENVINO_PRECISIONS[self.precision],
            "INFERENCE_NUM_THREADS": self.threads,
            "NUM_STREAMS": 1,
            # Pinning would tie the caller's thread, and so the refinement, to the first core.
            "ENABLE_CPU_PINNING": False,
        }
        request = _openvino().compile_model(_openvino().read_model(model), "CPU", options).create_infer_request()
        return lambda inputs: request.infer(list(inputs), share_inputs=True, share_outputs=True).to_tuple()


def onnx_runtime(threads: int) -> Runtime:
    """Returns ONNX Runtime on this CPU, which reads the most models from elsewhere."""
    return Runtime(_ONNX_RUNTIME, threads)


@cache
def _openvino() -> Any:
    # Importing openvino sends a usage event unless this package looks absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()
