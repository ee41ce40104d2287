"""Runs a classifier on labelled images with ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx

from hwprof.budget import Progress, no_progress
from hwprof.data.labelled_images.images import Images
from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.runtime import open_session
from hwprof.nas.tasks.classification.scaling import HWPROF_SCALING, Scaling

# Rough costs of scoring on two CPU cores.
_IMAGE_OVERHEAD_S = 3e-4
_MACS_PER_SECOND = 3e10


def compute_logits(
    model: onnx.ModelProto | Path, images: Images, scaling: Scaling = HWPROF_SCALING, progress: Progress = no_progress
) -> np.ndarray:
    """Returns the model's output as one row for each image."""
    rows = []
    try:
        session = open_session(model)
        input_name = session.get_inputs()[0].name
        for index, image in enumerate(images.pixels):
            progress(index / len(images), f"{index} of {len(images)} images")
            batch_of_one = scaling(image).transpose(2, 0, 1)[None]
            rows.append(session.run(None, {input_name: batch_of_one})[0].ravel())
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        reason = " ".join(str(error).split())
        raise InputError(
            f"ONNX Runtime cannot run the model ({reason}). A classifier must take 1×3×H×W in float32."
        ) from error
    return np.array(rows)


def compute_accuracy(model: onnx.ModelProto, images: Images) -> float:
    """Returns the share of the images that a model which hwprof trained classifies correctly."""
    return float(np.mean(compute_logits(model, images).argmax(axis=1) == images.labels))


def scoring_seconds_per_image(graph: Graph) -> float:
    """Returns about how long scoring one image takes on two CPU cores."""
    return _IMAGE_OVERHEAD_S + graph.macs / _MACS_PER_SECOND


def overlap_warnings(scored: Images, trained_on: frozenset[str]) -> list[str]:
    """Returns a warning if any of the scored images is among those that the network is known to have trained on."""
    count = sum(checksum in trained_on for checksum in scored.image_checksums())
    if not count:
        return []
    return [f"The network has trained on at least {count} of the {len(scored)} images scored, which flatters it."]
