"""Trains a Siamese tower in Keras: a softmax over inner products, against the paper's smooth target."""

import math
from typing import Any

import numpy as np

from hwprof.budget import Budget
from hwprof.graph.graph import Node
from hwprof.graph.keras_io import KerasNetwork, band_scores, keras
from hwprof.nas.stereo.crops import CropSampler
from hwprof.nas.stereo.genotype import Genotype
from hwprof.nas.stereo.model import TrainedNetwork
from hwprof.nas.stereo.network import tower_graph

_LEARNING_RATE = 0.012
_WARM_UP_STEPS = 5
# Softens the softmax, whose first logits are far too large. A common factor changes no argmax.
_LOGIT_SCALE = 0.2


def train(genotype: Genotype, crops: CropSampler, seconds: float, seed: int) -> tuple[TrainedNetwork, int]:
    """Trains for `seconds`, and returns the network and the steps taken."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    rng, margin = np.random.default_rng(seed), genotype.patch // 2
    tower = KerasNetwork(tower_graph(genotype, genotype.patch, genotype.patch), _edge_filters_first)
    images, target = crops.batch(margin, rng)
    inputs = [keras.Input(side.shape[1:]) for side in images]
    siamese = keras.Model(inputs, band_scores(_LOGIT_SCALE * tower.model(inputs[0]), tower.model(inputs[1])))
    siamese.compile(
        keras.optimizers.Adam(_LEARNING_RATE / _WARM_UP_STEPS, beta_2=0.99), loss=_cross_entropy, jit_compile=False
    )
    siamese.train_on_batch(images, target)  # Traces the step, which is not counted as training.
    clock, steps = Budget(seconds), 1
    while clock.left > 0:
        steps += 1
        decay = (1 + math.cos(math.pi * clock.fraction)) / 2
        siamese.optimizer.learning_rate = _LEARNING_RATE * min(steps / _WARM_UP_STEPS, 1) * decay
        siamese.train_on_batch(*crops.batch(margin, rng))
    return TrainedNetwork(genotype, crops.disparities, tower.get_weights()), steps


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
