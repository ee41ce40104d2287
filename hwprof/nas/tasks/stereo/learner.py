"""Trains a Siamese tower in Keras: a softmax over inner products, against a smooth target."""

from typing import Any

import numpy as np

from hwprof.graph.graph import Node
from hwprof.graph.keras_io import band_scores, keras
from hwprof.nas.keras.inheritance import Inheritance
from hwprof.nas.keras.learner import KerasLearner
from hwprof.nas.tasks.stereo.crops import CropSampler, crop_size
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import LOGIT_SCALE, tower_graph

# The deviation of an edge filter's first weights is this, divided by the side of its kernel.
_EDGE_FILTER_SCALE = 0.4


class StereoLearner(KerasLearner):
    """Trains the tower that both views share, on a sampler's crops and with that sampler's recipe."""

    def __init__(self, genotype: Genotype, crops: CropSampler, *, seed: int, inheritance: Inheritance) -> None:
        super().__init__(
            tower_graph(genotype),
            schedule=crops.recipe,
            seed=seed,
            inheritance=inheritance,
            conv_options=_edge_filter_options if crops.recipe.edge_filters else None,
        )
        self._crops = crops
        self._genotype = genotype
        # The two views go through the tower as one image, so that batch norm treats them alike, as it will later.
        height, width = crop_size(crops.recipe, genotype, crops.disparities)
        both_views = keras.Input((height, width, genotype.preparation.channels))
        # Features that `same` convolutions made from a crop's zero padding are unlike those of a frame.
        without_border = keras.layers.Cropping2D(genotype.reach - genotype.patch // 2)
        features = without_border(self.network.model(both_views))
        left = features[:, :, : crops.recipe.columns]
        right = features[:, :, crops.recipe.columns + 2 * genotype.reach :]
        self.compile(keras.Model(both_views, band_scores(LOGIT_SCALE * left, right)), _cross_entropy)

    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self._crops.batch(self._genotype, rng)


def _edge_filter_options(node: Node) -> dict[str, Any]:
    """Returns the options that make a convolution's filters edge filters, if it reads the image and is not 1×1.

    They start grey and are kept summing to zero, so that brightness cannot swamp the inner products. In a training of
    some seconds, this nearly halves the error.
    """
    if node.inputs[0].name != "image" or node.layer.weights["weight"][-1] == 1:
        return {}

    def summing_to_zero(kernel: Any) -> Any:
        return kernel - keras.ops.mean(kernel, axis=(0, 1), keepdims=True)

    def random_grey(shape: tuple[int, ...], dtype: Any = None) -> Any:
        height, width, channels, filters = shape
        one_channel = keras.random.normal((height, width, 1, filters), stddev=_EDGE_FILTER_SCALE / height, dtype=dtype)
        return summing_to_zero(keras.ops.repeat(one_channel, channels, axis=2))

    return {"kernel_initializer": random_grey, "kernel_constraint": summing_to_zero}


def _cross_entropy(target: Any, scores: Any) -> Any:
    """Returns the mean loss of the pixels with ground truth. The others have an all-zero target, and add nothing."""
    return -keras.ops.sum(target * keras.ops.log_softmax(scores)) / keras.ops.maximum(keras.ops.sum(target), 1.0)
