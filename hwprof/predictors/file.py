"""The predictor file: versioned JSON, with arrays as base64. Reading one runs none of its content."""

import base64
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hwprof.data.fast_state import Disturbance
from hwprof.documents import decode
from hwprof.errors import InputError, require_known_version
from hwprof.git_lfs import refuse_lfs_pointer
from hwprof.graph.fusion import FusionRules
from hwprof.predictors.features import COLUMNS
from hwprof.predictors.model.correction import Correction, Level
from hwprof.predictors.model.curves import CURVES
from hwprof.predictors.model.kernel_model import KernelModel, Scaling, physical_ms
from hwprof.predictors.model.latency import CALL_TERMS, FittedParameters, Launches
from hwprof.predictors.model.uncertainty import Familiar, Uncertainty
from hwprof.profile import Profile
from hwprof.writing import replacing

FORMAT = "hwprof-predictor"
FORMAT_VERSION = 2


def write_predictor(parameters: FittedParameters, path: Path) -> None:
    document = {"format": FORMAT, "version": FORMAT_VERSION, **asdict(parameters)}
    for part, entry in ((parameters, document), (parameters.launches, document["launches"])):
        for kind, model in part.models.items() if part else ():
            entry["models"][kind]["curve_type"] = type(model.curve).__name__
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=1, default=_encode_array), encoding="utf-8")


def read_predictor(path: Path) -> FittedParameters:
    cure = "Run `hwprof fit` to make it again."
    try:
        document = json.loads(path.read_bytes(), object_hook=_decode_array)
        if document["format"] != FORMAT:
            raise ValueError("it has another format")
        require_known_version(document["version"], FORMAT_VERSION, path)
        return _checked(_parameters(_migrated(document)))
    except OSError as error:
        raise InputError(f"Cannot read the predictor {path}: {error.strerror}. {cure}") from error
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        refuse_lfs_pointer(path)
        raise InputError(f"{path} is damaged, or is not a predictor file. {cure}") from error


def _migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Version 1 knew no fast state: where hwprof did the timing, it was fitted to the median of all visits."""
    if document["version"] > 1:
        return document
    return document | {"fast_level_ms": None, "disturbance": None, "of_fast_state": document["source"] != "measured"}


def _models(entries: dict[str, Any]) -> dict[str, KernelModel]:
    return {
        kind: KernelModel(model["rates"], Scaling(**model["scaling"]), CURVES[model["curve_type"]](**model["curve"]))
        if model["curve"]
        else KernelModel(dict(model["rates"]))
        for kind, model in entries.items()
    }


def _numbers(entries: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in entries.items()}


def _parameters(document: dict[str, Any]) -> FittedParameters:
    rules, launches, unsure = document["rules"], document["launches"], document["uncertainty"]
    slow = document["disturbance"]
    return FittedParameters(
        decode(Profile, document["profile"]),
        str(document["source"]),
        str(document["regressor"]),
        FusionRules(dict(rules["observed"]), bool(rules["drops_dead_nodes"])),
        _models(document["models"]),
        document["roofline"],
        {CALL_TERMS[CALL_TERMS.index(term)]: float(rate) for term, rate in document["call"].items()},
        Uncertainty(
            **unsure
            | {"errors": _numbers(unsure["errors"]), "familiar": unsure["familiar"] and Familiar(**unsure["familiar"])}
        ),
        None if launches is None else Launches(_models(launches["models"]), float(launches["usual_ms"])),
        [
            Correction(**entry | {"levels": [Level(**level) for level in entry["levels"]]})
            for entry in document["corrections"]
        ],
        bool(document["device_only"]),
        {str(key): str(text) for key, text in document["about"].items()},
        None if (newest := document.get("newest_record")) is None else int(newest),
        fast_level_ms=None if document["fast_level_ms"] is None else float(document["fast_level_ms"]),
        disturbance=slow and Disturbance(float(slow["slowdown"]), float(slow["share"]), bool(slow["throttles"])),
        of_fast_state=bool(document["of_fast_state"]),
        adapted=None if (adapted := document.get("adapted")) is None else bool(adapted),
        dropped_runs=list(map(int, document.get("dropped_runs", ()))),
    )


def _checked(parameters: FittedParameters) -> FittedParameters:
    """A trial prediction finds damage now, while the file can still be named."""
    row = np.ones((1, len(COLUMNS)))
    results = [physical_ms(parameters.roofline, row), *(model(row) for model in parameters.models.values())]
    results += [model(row) for model in parameters.launches.models.values()] if parameters.launches else []
    kinds, unsure = sorted(parameters.known_kinds), parameters.uncertainty
    for kind in (*kinds, "any other"):
        results += [correction(np.array([kind]), row, np.ones(1)) for correction in parameters.corrections]
    for kind in kinds:
        strange = unsure.familiar.strange_share(np.array([kind]), row, row[0, :1]) if unsure.familiar else 0
        spread = unsure.log_spread([kind], [1.0], [unsure.excess(kind, row)[0].max()], 1, strange)
        results.append(np.array([spread]))
    results += [np.array([rate]) for rate in parameters.call.values()]
    results += [np.array([parameters.disturbance.slowdown])] if parameters.disturbance else []
    if not np.isfinite(results).all():
        raise ValueError("it predicts no number")
    return parameters


def _encode_array(array: np.ndarray) -> dict[str, Any]:
    little = array.astype(array.dtype.newbyteorder("<"))
    return {"dtype": little.dtype.str, "shape": array.shape, "base64": base64.b64encode(little.tobytes()).decode()}


def _decode_array(entry: dict[str, Any]) -> Any:
    if "base64" not in entry:
        return entry
    return np.frombuffer(base64.b64decode(entry["base64"]), entry["dtype"]).reshape(entry["shape"])
