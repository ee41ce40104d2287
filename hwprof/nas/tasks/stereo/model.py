"""A trained stereo network, and how it is written to and read from an ONNX file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import onnx

from hwprof.data.stereo.pairs import Frame
from hwprof.documents import decode
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.network_file import (
    ALTERED,
    changed_since_search,
    frame_of,
    read_metadata,
    read_weights,
    save_model,
)
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import Weights
from hwprof.nas.tasks.stereo.matching.runtimes import Runtime
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import deployed_graph
from hwprof.zoo.stereo.refinement import DEFAULT_REFINEMENT, Refinement
from hwprof.zoo.stereo.resizing import FORMAT_VERSION, METADATA_KEY

_DEFAULT_REFINEMENT = Refinement.parse(DEFAULT_REFINEMENT)


@dataclass(frozen=True, eq=False)
class StereoNetwork:
    """A stereo network with its weights, and the settings that it is deployed with.

    Attributes:
        genotype: Its preparation and its tower.
        disparities: Its range is from 0 to one less than this.
        weights: Those of the tower.
        frame: The height and width of its input images.
        refinement: The one that it is meant to be used with.
        with_scores: Whether the scores of all disparities are a second output.
        trained_on: The checksums of the frames that its weights have seen.
        searched_for: The device that a search chose it for, if one did.
    """

    genotype: Genotype
    disparities: int
    weights: Weights
    frame: Frame
    refinement: Refinement = _DEFAULT_REFINEMENT
    with_scores: bool = False
    trained_on: frozenset[str] = frozenset()
    searched_for: Runtime | None = None

    def to_onnx(self) -> onnx.ModelProto:
        """Returns the deployable model, with the metadata that `read_stereo_network` needs."""
        metadata = {
            "version": FORMAT_VERSION,
            "genotype": str(self.genotype._replace(refinement=None)),
            "disparities": self.disparities,
            "refine": str(self.refinement),
            "trained_on": sorted(self.trained_on),
            "searched_for": asdict(self.searched_for) if self.searched_for else None,
        }
        graph = deployed_graph(self.genotype, self.frame, self.disparities, self.with_scores)
        return to_onnx(graph, self.weights, {METADATA_KEY: json.dumps(metadata)})

    def save(self, path: Path) -> None:
        """Writes the network as an ONNX file."""
        save_model(self.to_onnx(), path)


def read_stereo_network(model: onnx.ModelProto, path: Path) -> StereoNetwork | None:
    """Returns the stereo network in a file that hwprof wrote.

    It returns None for any other file, and if another tool has converted the weights, as quantising does.
    """
    try:
        metadata = read_metadata(model, path, METADATA_KEY, FORMAT_VERSION)
        frame = frame_of(model)
        genotype = Genotype.parse(metadata["genotype"])
        disparities = metadata["disparities"]
        searched_for = metadata.get("searched_for")
        return StereoNetwork(
            genotype=genotype,
            disparities=disparities,
            weights=read_weights(model, path, deployed_graph(genotype, frame, disparities)),
            frame=frame,
            refinement=Refinement.parse(metadata["refine"]),
            with_scores=len(model.graph.output) > 1,
            trained_on=frozenset(metadata["trained_on"]),
            searched_for=decode(Runtime, searched_for) if searched_for else None,
        )
    except ALTERED:
        return None


def read_trial(path: Path) -> StereoNetwork:
    """Reads a network that the running search wrote."""
    network = read_stereo_network(open_model(path), path)
    if network is None:
        raise changed_since_search(path)
    return network
