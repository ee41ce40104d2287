"""Int8 as one more choice: finds the device's int8 predictor, and quantises with ONNX Runtime."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hwprof.data.workdir import Workdir
from hwprof.errors import InputError
from hwprof.nas.tasks.base import CandidateError
from hwprof.nas.tasks.quantising import QuantisingError, quantise
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Form
from hwprof.nas.tasks.shrink.samples.reading import Samples
from hwprof.nas.tasks.shrink.surgery.model import EditableModel
from hwprof.predictors.file import read_predictor
from hwprof.profile import Profile

_CALIBRATION_CALLS = 64


def float_and_int8_predictors(chosen: Path, work: Workdir) -> tuple[Path, Path | None]:
    """Returns the chosen device's predictor for floats, and its int8 one if the work folder has that."""
    profile = read_predictor(chosen).profile
    if profile.precision != "int8":
        return chosen, _predictor_in("int8", profile, work) if profile.precision == "float32" else None
    if in_floats := _predictor_in("float32", profile, work):
        return in_floats, chosen
    raise InputError(
        f"Profile {profile.name!r} is int8, and the original needs one for floats beside it. "
        f"Run `hwprof collect --device {profile.kind}`, and fit that profile."
    )


def _predictor_in(precision: str, profile: Profile, work: Workdir) -> Path | None:
    for name in work.fitted():
        with suppress(InputError):
            if not read_predictor(work.predictor(name)).profile.differences(replace(profile, precision=precision)):
                return work.predictor(name)
    return None


def quantised(model: EditableModel, samples: Samples, original: Original, form: Form) -> EditableModel:
    """Returns a cut model after static quantisation, with the ranges that the first samples give."""
    calls = (original.fed(samples[call:].first_call, form) for call in range(min(len(samples), _CALIBRATION_CALLS)))
    # What follows the compared tensors is not scored. One scale for boxes and scores together would ruin those.
    scored = {node.name for node in model.needed_for(original.compared)}
    last_steps = [node.name for node in model.nodes if node.name not in scored]
    try:
        return EditableModel.of(quantise(model.to_onnx(), calls, last_steps))
    except QuantisingError as error:
        raise CandidateError(str(error)) from error
