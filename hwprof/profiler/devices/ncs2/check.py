"""Everything that `check` finds out about a model for the stick."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path

import numpy as np
import onnx

from hwprof.errors import DeviceError
from hwprof.graph.graph import Tensor
from hwprof.graph.loader import open_with_weights
from hwprof.graph.onnx_io.quantisers import has_quantisers
from hwprof.profiler.devices.device import Device
from hwprof.profiler.devices.ncs2.fp16 import Outputs, outputs_of, relative_error, rounded_to_halves
from hwprof.profiler.devices.ncs2.memory import memory_problem
from hwprof.profiler.devices.ncs2.refusals import explain
from hwprof.profiler.devices.process import RefusalError

_NEWEST_OPSET = 13
_MISREAD, _NOTABLE_SHIFT = 0.01, 0.02


@dataclass
class Verdict:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    memory_bytes: int | None = None
    relative_error: float | None = None
    blob: bytes | None = None


def judge(device: Device, path: Path, model: onnx.ModelProto, inputs: Sequence[Tensor], keep_blob: bool) -> Verdict:
    if has_quantisers(model):
        return Verdict(["It is quantised to int8, and the stick computes in FP16 only. Check the float model instead."])
    verdict = Verdict()
    try:
        compiled = device.compile_only(path, inputs, ["blob"] * keep_blob)
    except RefusalError as error:
        verdict.problems += explain(device, path, inputs, error)
    else:
        verdict.memory_bytes = sum(compiled["memory"].values())
        verdict.blob = base64.b64decode(compiled["blob"]) if keep_blob else None
        verdict.problems += filter(None, [memory_problem(compiled)])
    reference = None if verdict.problems else _estimate_fp16(verdict, path, inputs)
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset > _NEWEST_OPSET:
        cure = f"Export it at opset {_NEWEST_OPSET}."
        if reference and _is_misread(device, path, inputs, reference):
            verdict.problems.append(f"The compiler misreads its opset {opset}: the results would be wrong. {cure}")
        else:
            verdict.warnings.append(f"It has opset {opset}, which the compiler reads as if it were 13. {cure}")
    return verdict


def _estimate_fp16(verdict: Verdict, path: Path, inputs: Sequence[Tensor]) -> Outputs | None:
    """Gives the float outputs too."""
    try:
        model = open_with_weights(path)
        for value in model.graph.input:  # --shape may differ from what the file declares.
            value.type.tensor_type.ClearField("shape")
        for value in model.graph.output:
            value.ClearField("type")
        del model.graph.value_info[:]
        reference, rounded = outputs_of(model, inputs), outputs_of(rounded_to_halves(model), inputs)
    except Exception as error:  # noqa: BLE001 - ONNX Runtime's errors share no narrower class.
        verdict.warnings.append(f"The effect of FP16 is unknown, since ONNX Runtime cannot run the model: {error}")
        return None
    if not all(np.isfinite(values).all() for values in reference.values()):
        verdict.warnings.append("The effect of FP16 is unknown, since random inputs give it no finite outputs.")
        return None
    with np.errstate(over="ignore"):
        rounded = {name: values.astype(np.float16).astype(float) for name, values in rounded.items()}
    if not isfinite(shift := relative_error(rounded, reference)):
        verdict.warnings.append("On random inputs it overflows FP16, which ends at 65,504. Normalise its activations.")
        return reference
    verdict.relative_error = shift
    if shift > _NOTABLE_SHIFT:
        verdict.warnings.append(f"FP16 moves its outputs by {shift:.0%} on random inputs. Test it on real data.")
    return reference


def _is_misread(device: Device, path: Path, inputs: Sequence[Tensor], reference: Outputs) -> bool:
    """The CPU plugin shares the compiler's ONNX reader, and unlike it can show results."""
    try:
        encoded = device.compile_only(path, inputs, ["outputs"])["outputs"]
    except DeviceError:
        return False
    outputs = {
        name: np.frombuffer(base64.b64decode(data), "<f4") for name, data in encoded.items() if name in reference
    }
    return bool(outputs) and relative_error(outputs, reference) > _MISREAD
