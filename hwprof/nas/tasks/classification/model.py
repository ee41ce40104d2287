"""A trained classifier, and how it is written to and read from an ONNX file."""

import json
from dataclasses import dataclass
from pathlib import Path

import onnx

from hwprof.data.labelled_images.images import Frame
from hwprof.graph.onnx_io.network_file import ALTERED, frame_of, read_metadata, read_weights
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import Weights
from hwprof.nas.keras.inheritance import match_parts, pass_on
from hwprof.zoo.rcnet.network import Architecture, rcnet_graph

_METADATA_KEY = "hwprof.classifier"
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Classifier:
    """An RCNet with its weights, and the names of its classes in the order of its output.

    `trained_on` has the checksums, from `Images.marks`, of the images that its weights have seen.
    """

    architecture: Architecture
    classes: list[str]
    frame: Frame
    weights: Weights
    trained_on: frozenset[str] = frozenset()

    def to_onnx(self) -> onnx.ModelProto:
        """Returns the deployable model, with the metadata that `read_classifier` needs."""
        metadata = {
            "version": FORMAT_VERSION,
            "architecture": str(self.architecture),
            "classes": self.classes,
            "trained_on": sorted(self.trained_on),
        }
        graph = rcnet_graph(self.architecture, self.frame, len(self.classes))
        return to_onnx(graph, self.weights, {_METADATA_KEY: json.dumps(metadata)})

    def weights_for(self, child: Architecture, classes: list[str]) -> Weights:
        """Returns the weights that a child inherits: those of the stem, and of equal blocks in the same order.

        The head's are kept if the last blocks are equally wide, and then also the last layer's for the same classes.
        """
        matches = match_parts(parent=self.architecture.blocks(), child=child.blocks(), ties="parent")
        matches["stem"] = "stem"
        if _last_channels(child) == _last_channels(self.architecture):
            matches["head"] = "head"
            if classes == self.classes:
                matches["logits"] = "logits"
        return pass_on(self.weights, matches)


def _last_channels(architecture: Architecture) -> int:
    return list(architecture.blocks().values())[-1].outputs


def read_classes(model: onnx.ModelProto, path: Path) -> tuple[list[str], frozenset[str]] | None:
    """Returns the `classes` and `trained_on` of a file that hwprof wrote, also after it was quantised; else None."""
    try:
        metadata = read_metadata(model, path, _METADATA_KEY, FORMAT_VERSION)
        return [str(name) for name in metadata["classes"]], frozenset(metadata["trained_on"])
    except ALTERED:
        return None


def read_classifier(model: onnx.ModelProto, path: Path) -> Classifier | None:
    """Returns the classifier in a file that hwprof wrote, or None for any other file or for converted weights."""
    stored = read_classes(model, path)
    if stored is None:
        return None
    classes, trained_on = stored
    try:
        metadata = read_metadata(model, path, _METADATA_KEY, FORMAT_VERSION)
        architecture = Architecture.parse(metadata["architecture"])
        frame = frame_of(model)
        weights = read_weights(model, path, rcnet_graph(architecture, frame, len(classes)))
    except ALTERED:
        return None
    return Classifier(architecture=architecture, classes=classes, frame=frame, weights=weights, trained_on=trained_on)
