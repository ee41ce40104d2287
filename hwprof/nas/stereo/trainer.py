"""Trains a Siamese tower in Keras: a softmax over inner products, against the paper's smooth target."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hwprof.graph.graph import Node
from hwprof.graph.keras_io import BATCH_NORM_MOMENTUM, KerasNetwork, band_scores, keras
from hwprof.graph.weights import Weights
from hwprof.nas.inheritance import NOTHING, Inheritance
from hwprof.nas.stereo.crops import CropSampler
from hwprof.nas.stereo.genotype import Genotype
from hwprof.nas.stereo.network import LOGIT_SCALE, tower_graph


class Trainer:
    """A seed fixes the first weights and every batch. Only one trainer can be in use at a time."""

    def __init__(self, genotype: Genotype, crops: CropSampler, seed: int, inheritance: Inheritance = NOTHING) -> None:
        keras.backend.clear_session()
        keras.utils.set_random_seed(seed % 2**32)
        self._crops, self._recipe, self._seed, self._margin = crops, crops.recipe, seed % 2**32, genotype.reach
        self._rate = self._recipe.rate * (self._recipe.inherited_share if inheritance.weights else 1)
        self._tower = KerasNetwork(tower_graph(genotype), _edge_filters_first if self._recipe.edge_filters else None)
        self._tower.set_weights(inheritance.weights)
        self._tower.freeze(inheritance.frozen)
        self._first_statistics = {
            name: values for name, values in self._tower.get_weights().items() if name.endswith(("mean", "variance"))
        }
        # The two views go through the tower as one image, so that batch norm treats them alike, as it will later.
        both = keras.Input((*crops.size(self._margin), 3))
        # Features that `same` convolutions made from a crop's zero padding are unlike those of a frame.
        without_rim = keras.layers.Cropping2D(genotype.reach - genotype.patch // 2)
        features, columns = without_rim(self._tower.model(both)), self._recipe.columns
        left, right = features[:, :, :columns], features[:, :, columns + 2 * self._margin :]
        self._model = keras.Model(both, band_scores(LOGIT_SCALE * left, right))
        optimiser = getattr(keras.optimizers, self._recipe.optimiser)(self._rate, **self._recipe.settings)
        optimiser.build(self._model.trainable_variables)
        self._model.compile(optimiser, loss=_cross_entropy, jit_compile=False)
        self.updates = 0

    def update(self, done: float) -> float:
        """One step of the optimiser, when the share `done` of the training is over. Returns the batch's loss."""
        warmth = min((self.updates + 1) / self._recipe.warm_up_updates, 1)
        self._model.optimizer.learning_rate = self._rate * warmth * self._recipe.decay(done)
        self._model.reset_metrics()
        loss = self._model.train_on_batch(
            *self._crops.batch(self._margin, np.random.default_rng([self._seed, self.updates]))
        )
        self.updates += 1
        return float(loss)

    def weights(self) -> Weights:
        """Batch norm's running statistics lose what is left of their first values, which ruins a short training."""
        weights, left = self._tower.get_weights(), BATCH_NORM_MOMENTUM ** max(self.updates, 1)
        for name, first in self._first_statistics.items():
            weights[name] = weights[name] + (weights[name] - first) * (left / (1 - left))
        return weights

    def state(self) -> list[np.ndarray]:
        """The weights and the optimiser's memory."""
        return [keras.ops.convert_to_numpy(variable) for variable in self._variables()]

    def restore(self, state: Sequence[np.ndarray], updates: int) -> None:
        for variable, values in zip(self._variables(), state, strict=True):
            variable.assign(values)
        self.updates = updates

    def _variables(self) -> list[Any]:
        return [*self._tower.model.weights, *self._model.optimizer.variables]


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
