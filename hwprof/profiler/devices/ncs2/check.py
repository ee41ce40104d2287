"""`check --device ncs2`: whether the compiler takes a model, whether it fits, and what FP16 does to it."""

import base64
from math import isfinite
from pathlib import Path

import numpy as np
import onnx

from hwprof.errors import DeviceError
from hwprof.graph.loader import open_with_weights
from hwprof.graph.onnx_io.quantisers import has_quantisers
from hwprof.profiler.devices.base import Verdict
from hwprof.profiler.devices.device import Device
from hwprof.profiler.devices.ncs2.fp16 import OutputValues, outputs_of, relative_error, rounded_to_fp16
from hwprof.profiler.devices.ncs2.memory import memory_problem
from hwprof.profiler.devices.ncs2.refusals import explain_refusal
from hwprof.profiler.devices.process import RefusalError
from hwprof.profiler.user_model import UserModel

_NEWEST_OPSET = 13
# If the old OpenVINO's results differ from ONNX Runtime's by more than this, it has misread the model.
_MISREAD_ERROR = 0.01
# FP16's relative error gets a warning above this.
_NOTABLE_FP16_ERROR = 0.02


def check_for_stick(device: Device, model: UserModel, keep_blob: bool) -> Verdict:
    """Returns everything that can be found out about a model without a stick. `device` is the offline compiler."""
    if has_quantisers(model.proto):
        return Verdict(["It is quantised to int8, and the stick computes in FP16 only. Check the float model instead."])
    verdict = _compile(device, model, keep_blob)
    reference = None if verdict.problems else _add_fp16_error(verdict, model)
    opset = _opset_of(model.proto)
    if opset > _NEWEST_OPSET:
        advice = f"Export it at opset {_NEWEST_OPSET}."
        if reference and _is_misread(device, model, reference):
            verdict.problems.append(f"The compiler misreads its opset {opset}: the results would be wrong. {advice}")
        else:
            verdict.warnings.append(
                f"It has opset {opset}, which the compiler reads as if it were {_NEWEST_OPSET}. {advice}"
            )
    return verdict


def _compile(device: Device, model: UserModel, keep_blob: bool) -> Verdict:
    try:
        compiled = device.compile_only(model.path, model.inputs, wanted=["blob"] if keep_blob else [])
    except RefusalError as error:
        return Verdict(explain_refusal(device, model.path, model.inputs, error))
    problem = memory_problem(compiled)
    return Verdict(
        problems=[problem] if problem else [],
        memory_bytes=sum(compiled["memory"].values()),
        blob=base64.b64decode(compiled["blob"]) if keep_blob else None,
    )


def _opset_of(proto: onnx.ModelProto) -> int:
    return max((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def _add_fp16_error(verdict: Verdict, model: UserModel) -> OutputValues | None:
    """Adds the estimate of FP16's effect to the verdict. It returns the float outputs, if there are finite ones."""
    try:
        proto = _open_without_shapes(model.path)
        reference = outputs_of(proto, model.inputs)
        rounded = outputs_of(rounded_to_fp16(proto), model.inputs)
    except Exception as error:  # noqa: BLE001 - ONNX Runtime's errors share no narrower class.
        verdict.warnings.append(f"The effect of FP16 is unknown, since ONNX Runtime cannot run the model: {error}")
        return None
    if not all(np.isfinite(values).all() for values in reference.values()):
        verdict.warnings.append("The effect of FP16 is unknown, since random inputs give it no finite outputs.")
        return None
    with np.errstate(over="ignore"):
        rounded = {name: values.astype(np.float16).astype(float) for name, values in rounded.items()}
    fp16_error = relative_error(rounded, reference)
    if not isfinite(fp16_error):
        verdict.warnings.append("On random inputs it overflows FP16, which ends at 65,504. Normalise its activations.")
        return reference
    verdict.relative_error = fp16_error
    if fp16_error > _NOTABLE_FP16_ERROR:
        verdict.warnings.append(f"FP16 moves its outputs by {fp16_error:.0%} on random inputs. Test it on real data.")
    return reference


def _open_without_shapes(path: Path) -> onnx.ModelProto:
    """Opens a model and clears the shapes that it declares, since --shape may differ from them."""
    proto = open_with_weights(path)
    for value in proto.graph.input:
        value.type.tensor_type.ClearField("shape")
    for value in proto.graph.output:
        value.ClearField("type")
    del proto.graph.value_info[:]
    return proto


def _is_misread(device: Device, model: UserModel, reference: OutputValues) -> bool:
    """Compares the CPU plugin's outputs with `reference`. It shares the compiler's ONNX reader, and gives results."""
    try:
        encoded = device.compile_only(model.path, model.inputs, wanted=["outputs"])["outputs"]
    except DeviceError:
        return False
    outputs = {
        name: np.frombuffer(base64.b64decode(data), "<f4") for name, data in encoded.items() if name in reference
    }
    return bool(outputs) and relative_error(outputs, reference) > _MISREAD_ERROR
