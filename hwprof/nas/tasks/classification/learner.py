"""Trains a classifier in Keras."""

from typing import Any, ClassVar

import numpy as np

from hwprof.data.labelled_images.images import Images
from hwprof.graph.keras_io import keras
from hwprof.graph.weights import Weights
from hwprof.nas.keras.fused import FlatAdamW, FusedNorm
from hwprof.nas.keras.inheritance import Inheritance
from hwprof.nas.keras.learner import KerasLearner
from hwprof.nas.tasks.classification.recipes import Recipe
from hwprof.nas.tasks.classification.scaling import OWN_SCALING
from hwprof.zoo.rcnet.network import Architecture, rcnet_graph

_SHIFT_SHARE = 1 / 8


class Trainer(KerasLearner):
    norm = FusedNorm
    optimisers: ClassVar[dict[str, Any]] = {"AdamW": FlatAdamW}

    def __init__(
        self, architecture: Architecture, images: Images, classes: int, recipe: Recipe, seed: int, inherited: Weights
    ) -> None:
        super().__init__(rcnet_graph(architecture, images.frame, classes), recipe, seed, Inheritance(inherited))
        self._images, self._classes, self._recipe = images, classes, recipe
        # A new block starts by passing its input on, so it loses nothing of what the network has learned.
        silent = {
            f"{name}.project.norm.scale": np.zeros(block.outputs, np.float32)
            for name, block in architecture.blocks().items()
            if block.stride == 1 and block.inputs == block.outputs
        }
        self.network.set_weights({name: values for name, values in silent.items() if name not in inherited})
        loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=recipe.smoothing)
        self.compile(self.network.model, loss)

    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Shifted by up to an eighth, with the border repeated, and mirrored half of the time."""
        count = self._recipe.batch
        chosen = rng.choice(len(self._images), count, replace=count > len(self._images))
        rows, columns = (
            (np.arange(side) + rng.integers(-most, most + 1, (count, 1))).clip(0, side - 1)
            for side in self._images.frame
            for most in [int(side * _SHIFT_SHARE)]
        )
        columns = np.where(rng.random((count, 1)) < 0.5 * self._recipe.mirrors, columns[:, ::-1], columns)
        pixels = self._images.pixels[chosen[:, None, None], rows[:, :, None], columns[:, None, :]]
        return OWN_SCALING(pixels), (self._images.labels[chosen, None] == np.arange(self._classes)).astype(np.float32)
