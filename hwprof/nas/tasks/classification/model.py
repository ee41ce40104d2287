"""A trained classifier, and its ONNX file."""

import json
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

import onnx

from hwprof.data.labelled_images.images import Frame
from hwprof.graph.onnx_io.network_file import ALTERED, frame_of, read_metadata, read_weights
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import Weights
from hwprof.zoo.rcnet.network import Architecture, rcnet_graph

_METADATA_KEY = "hwprof.classifier"
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Classifier:
    """`trained_on` has the `marks` of the images that its weights have seen."""

    architecture: Architecture
    classes: list[str]
    frame: Frame
    weights: Weights
    trained_on: frozenset[str] = frozenset()

    def to_onnx(self) -> onnx.ModelProto:
        about = {"version": FORMAT_VERSION, "architecture": str(self.architecture), "classes": self.classes}
        graph = rcnet_graph(self.architecture, self.frame, len(self.classes))
        return to_onnx(
            graph, self.weights, {_METADATA_KEY: json.dumps(about | {"trained_on": sorted(self.trained_on)})}
        )

    def weights_for(self, child: Architecture, classes: list[str]) -> Weights:
        """Equal blocks, in the same order, keep their weights. Other classes need a new last layer."""
        ours, theirs = child.blocks(), self.architecture.blocks()
        alike = SequenceMatcher(None, list(theirs.values()), list(ours.values()), autojunk=False).get_matching_blocks()
        twins = {list(theirs)[i + k]: list(ours)[j + k] for i, j, size in alike for k in range(size)} | {"stem": "stem"}
        if list(ours.values())[-1].outputs == list(theirs.values())[-1].outputs:
            twins |= {"head": "head"} | ({"logits": "logits"} if classes == self.classes else {})
        parts = [name.partition(".") for name in self.weights]
        return {f"{twins[block]}.{rest}": self.weights[f"{block}.{rest}"] for block, _, rest in parts if block in twins}


def described_classes(model: onnx.ModelProto, path: Path) -> tuple[list[str], frozenset[str]] | None:
    """The classes and `trained_on` of a file that hwprof wrote, also after it was quantised."""
    try:
        about = read_metadata(model, path, _METADATA_KEY, FORMAT_VERSION)
        return list(map(str, about["classes"])), frozenset(about["trained_on"])
    except ALTERED:
        return None


def own_classifier(model: onnx.ModelProto, path: Path) -> Classifier | None:
    """None unless hwprof wrote the file and no other tool has converted its weights."""
    if (described := described_classes(model, path)) is None:
        return None
    try:
        architecture = Architecture.parse(read_metadata(model, path, _METADATA_KEY, FORMAT_VERSION)["architecture"])
        (classes, trained_on), frame = described, frame_of(model)
        weights = read_weights(model, path, rcnet_graph(architecture, frame, len(classes)))
    except ALTERED:
        return None
    return Classifier(architecture, classes, frame, weights, trained_on)
