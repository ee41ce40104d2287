"""Runs a classifier's ONNX graph on labelled images."""

from pathlib import Path

import numpy as np
import onnx

from hwprof.budget import Progress, no_progress
from hwprof.data.labelled_images.images import Images
from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.runtime import open_session
from hwprof.nas.tasks.classification.scaling import OWN_SCALING, Scaling

_IMAGE_S, _MACS_A_SECOND = 3e-4, 3e10


def logits_of(
    model: onnx.ModelProto | Path, images: Images, scaling: Scaling = OWN_SCALING, progress: Progress = no_progress
) -> np.ndarray:
    try:
        session = open_session(model)
        name, rows = session.get_inputs()[0].name, []
        for index, image in enumerate(images.pixels):
            progress(index / len(images), f"{index} of {len(images)} images")
            rows.append(session.run(None, {name: scaling(image).transpose(2, 0, 1)[None]})[0].ravel())
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        problem = f"ONNX Runtime cannot run the model ({' '.join(str(error).split())})."
        raise InputError(f"{problem} A classifier must take 1×3×H×W in float32.") from error
    return np.array(rows)


def accuracy_of(model: onnx.ModelProto, images: Images) -> float:
    return float(np.mean(logits_of(model, images).argmax(axis=1) == images.labels))


def seconds_an_image(graph: Graph) -> float:
    """On two CPU cores, about."""
    return _IMAGE_S + graph.macs / _MACS_A_SECOND


def overlap_warnings(scored: Images, trained_on: frozenset[str]) -> list[str]:
    count = sum(checksum in trained_on for checksum in scored.own_checksums())
    warning = f"The network has trained on at least {count} of the {len(scored)} images scored, which flatters it."
    return [warning] if count else []
