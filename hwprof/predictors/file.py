"""The predictor file: versioned JSON, with arrays as base64. Reading one runs none of its content."""

import base64
import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hwprof.documents import DAMAGE, Decoders, decode
from hwprof.errors import InputError, require_known_version
from hwprof.git_lfs import refuse_lfs_pointer
from hwprof.predictors.features import COLUMNS
from hwprof.predictors.model.call import CALL_TERMS
from hwprof.predictors.model.curves import CURVES, Curve
from hwprof.predictors.model.kernel_model import KernelModel, physical_ms
from hwprof.predictors.model.parameters import FittedParameters
from hwprof.profile import Profile
from hwprof.writing import replacing

FORMAT = "hwprof-predictor"
FORMAT_VERSION = 2


def write_predictor(parameters: FittedParameters, path: Path) -> None:
    """Writes a predictor file, which replaces any earlier one at `path` in a single step."""
    document = {"format": FORMAT, "version": FORMAT_VERSION, **asdict(parameters)}
    _add_curve_types(document["models"], parameters.models)
    if parameters.launches:
        _add_curve_types(document["launches"]["models"], parameters.launches.models)
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=1, default=_encode_array), encoding="utf-8")


def read_predictor(path: Path) -> FittedParameters:
    """Returns what a predictor file of this or an earlier version holds.

    Raises:
        InputError: If the file cannot be read, is damaged, or is from a newer hwprof.
    """
    cure = "Run `hwprof fit` to make it again."
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise ValueError("it has another format")
        require_known_version(document["version"], FORMAT_VERSION, path)
        parameters = _decode_parameters(_migrated_fields(document))
        _require_usable(parameters)
    except OSError as error:
        raise InputError(f"Cannot read the predictor {path}: {error.strerror}. {cure}") from error
    except DAMAGE as error:
        refuse_lfs_pointer(path)
        raise InputError(f"{path} is damaged, or is not a predictor file. {cure}") from error
    return parameters


def _add_curve_types(stored_models: dict[str, Any], models: Mapping[str, KernelModel]) -> None:
    """Names the class of each model's curve, which `asdict` leaves out."""
    for kind, model in models.items():
        stored_models[kind]["curve_type"] = type(model.curve).__name__


def _migrated_fields(document: dict[str, Any]) -> dict[str, Any]:
    """Returns the stored fields of `FittedParameters`, with those that an older file lacks filled in."""
    # These were added without a new version, so a file of either version may lack them.
    fields: dict[str, Any] = {"newest_record": None, "adapted": None, "dropped_runs": []}
    fields |= {key: value for key, value in document.items() if key not in ("format", "version")}
    if document["version"] > 1:
        return fields
    # Version 1 knew no fast state: where hwprof did the timing, it was fitted to the median of all visits.
    return fields | {"fast_level_ms": None, "disturbance": None, "of_fast_state": document["source"] != "measured"}


def _decode_parameters(fields: dict[str, Any]) -> FittedParameters:
    decoders: Decoders = {
        np.ndarray: _decode_array,
        KernelModel: _decode_kernel_model,
        # Here, as in a table, a profile may lack the settings that have defaults.
        Profile: partial(decode, Profile),
    }
    return decode(FittedParameters, fields, decoders, require_all_fields=True)


def _decode_kernel_model(stored: dict[str, Any]) -> KernelModel:
    """Decodes one kind's model, whose key "curve_type" says how to decode its curve."""

    def decode_curve(curve: Any) -> Curve:
        return decode(CURVES[stored["curve_type"]], curve, {np.ndarray: _decode_array})

    fields = {key: value for key, value in stored.items() if key != "curve_type"}
    model = decode(KernelModel, fields, {np.ndarray: _decode_array, Curve: decode_curve}, require_all_fields=True)
    if model.curve is None and model.rates is None:
        raise ValueError("a model has neither rates nor a curve")
    if model.curve is not None and model.scaling is None:
        raise ValueError("a curve has no scaling")
    return model


def _encode_array(array: np.ndarray) -> dict[str, Any]:
    little_endian = array.astype(array.dtype.newbyteorder("<"))
    return {
        "dtype": little_endian.dtype.str,
        "shape": array.shape,
        "base64": base64.b64encode(little_endian.tobytes()).decode(),
    }


def _decode_array(stored: dict[str, Any]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(stored["base64"]), stored["dtype"]).reshape(stored["shape"])


def _require_usable(parameters: FittedParameters) -> None:
    """Tries every part of a predictor on a made-up kernel, to find damage now, while the file can still be named."""
    if not parameters.call.keys() <= set(CALL_TERMS):
        raise ValueError("its call has an unknown term")
    row = np.ones((1, len(COLUMNS)))
    kinds = sorted(parameters.known_kinds)
    # Each result is an array of one number.
    results = [physical_ms(parameters.roofline, row)]
    results += [model(row) for model in parameters.models.values()]
    if parameters.launches:
        results += [model(row) for model in parameters.launches.models.values()]
    for kind in (*kinds, "any other"):
        results += [correction(np.array([kind]), row, np.ones(1)) for correction in parameters.corrections]
    results += [np.array([_trial_log_spread(parameters, kind, row)]) for kind in kinds]
    results += [np.array([rate]) for rate in parameters.call.values()]
    if parameters.disturbance:
        results.append(np.array([parameters.disturbance.slowdown]))
    if not np.isfinite(results).all():
        raise ValueError("it predicts no number")


def _trial_log_spread(parameters: FittedParameters, kind: str, row: np.ndarray) -> float:
    """Returns the half-width of the interval for a network of one kernel."""
    uncertainty = parameters.uncertainty
    unfamiliar_share = 0.0
    if uncertainty.familiar:
        unfamiliar_share = uncertainty.familiar.unfamiliar_share(np.array([kind]), row, np.ones(1))
    return uncertainty.log_spread(
        kinds=[kind],
        shares=[1.0],
        excess=[uncertainty.excess(kind, row)[0].max()],
        call_share=1,
        unfamiliar_share=unfamiliar_share,
    )
