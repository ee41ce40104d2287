"""Trains a Siamese tower in Keras: a softmax over inner products, against the paper's smooth target."""

from typing import Any

import numpy as np

from hwprof.graph.graph import Node
from hwprof.graph.keras_io import band_scores, keras
from hwprof.nas.keras.inheritance import NOTHING, Inheritance
from hwprof.nas.keras.learner import KerasLearner
from hwprof.nas.tasks.stereo.crops import CropSampler
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import LOGIT_SCALE, tower_graph


class Trainer(KerasLearner):
    def __init__(self, genotype: Genotype, crops: CropSampler, seed: int, inheritance: Inheritance = NOTHING) -> None:
        conv_options = _edge_filters_first if crops.recipe.edge_filters else None
        super().__init__(tower_graph(genotype), crops.recipe, seed, inheritance, conv_options)
        self._crops, self._margin = crops, genotype.reach
        # The two views go through the tower as one image, so that batch norm treats them alike, as it will later.
        both = keras.Input((*crops.size(self._margin), 3))
        # Features that `same` convolutions made from a crop's zero padding are unlike those of a frame.
        without_rim = keras.layers.Cropping2D(genotype.reach - genotype.patch // 2)
        features, columns = without_rim(self.network.model(both)), crops.recipe.columns
        left, right = features[:, :, :columns], features[:, :, columns + 2 * self._margin :]
        self.compile(keras.Model(both, band_scores(LOGIT_SCALE * left, right)), _cross_entropy)

    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self._crops.batch(self._margin, rng)


def _edge_filters_first(node: Node) -> dict[str, Any]:
    """Filters on the image start grey and are kept summing to zero, so that brightness cannot swamp the products.

    In a training of some seconds, this nearly halves the error.
    """
    if node.inputs[0].name != "image" or node.layer.weights["weight"][-1] == 1:
        return {}

    def centred(kernel: Any) -> Any:
        return kernel - keras.ops.mean(kernel, axis=(0, 1), keepdims=True)

    def grey(shape: tuple[int, ...], dtype: Any = None) -> Any:
        one_channel = keras.random.normal((*shape[:2], 1, shape[3]), stddev=0.4 / shape[0], dtype=dtype)
        return centred(keras.ops.repeat(one_channel, shape[2], axis=2))

    return {"kernel_initializer": grey, "kernel_constraint": centred}


def _cross_entropy(target: Any, scores: Any) -> Any:
    """Pixels without ground truth have an all-zero target, and add nothing."""
    return -keras.ops.sum(target * keras.ops.log_softmax(scores)) / keras.ops.maximum(keras.ops.sum(target), 1.0)
