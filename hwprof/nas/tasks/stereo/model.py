"""A trained stereo network, and its ONNX file."""

import json
from dataclasses import dataclass
from pathlib import Path

import onnx

from hwprof.data.stereo.pairs import Frame
from hwprof.graph.onnx_io.network_file import ALTERED, frame_of, read_metadata, read_weights, save_model
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import Weights
from hwprof.nas.tasks.stereo.refinement.steps import DEFAULT, Refinement
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import deployed_graph
from hwprof.zoo.stereo.resizing import FORMAT_VERSION, METADATA_KEY

_USUAL_REFINEMENT = Refinement.parse(DEFAULT)


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """`refinement` is the one that it is meant to be deployed with. `with_scores` gives the scores as an output too.

    `trained_on` has the checksums of the frames that its weights have seen.
    """

    genotype: Genotype
    disparities: int
    weights: Weights
    frame: Frame
    refinement: Refinement = _USUAL_REFINEMENT
    with_scores: bool = False
    trained_on: frozenset[str] = frozenset()

    def to_onnx(self) -> onnx.ModelProto:
        about = {"version": FORMAT_VERSION, "genotype": str(self.genotype), "disparities": self.disparities}
        graph = deployed_graph(self.genotype, self.frame, self.disparities, self.with_scores)
        about |= {"refine": str(self.refinement), "trained_on": sorted(self.trained_on)}
        return to_onnx(graph, self.weights, {METADATA_KEY: json.dumps(about)})

    def save(self, path: Path) -> None:
        save_model(self.to_onnx(), path)


def own_network(model: onnx.ModelProto, path: Path) -> TrainedNetwork | None:
    """None unless hwprof wrote the file and no other tool has converted its weights, as quantising does."""
    try:
        about, frame = read_metadata(model, path, METADATA_KEY, FORMAT_VERSION), frame_of(model)
        genotype, disparities = Genotype.parse(about["genotype"]), about["disparities"]
        weights = read_weights(model, path, deployed_graph(genotype, frame, disparities))
        deployment = Refinement.parse(about["refine"]), len(model.graph.output) > 1
        return TrainedNetwork(genotype, disparities, weights, frame, *deployment, frozenset(about["trained_on"]))
    except ALTERED:
        return None
