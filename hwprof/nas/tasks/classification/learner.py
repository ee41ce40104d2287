"""Trains a classifier in Keras."""

from typing import Any, ClassVar

import numpy as np

from hwprof.data.labelled_images.images import Images
from hwprof.graph.keras_io import keras
from hwprof.graph.weights import Weights
from hwprof.nas.keras.fused import FlatAdamW, FusedNorm
from hwprof.nas.keras.inheritance import Inheritance
from hwprof.nas.keras.learner import KerasLearner
from hwprof.nas.tasks.classification.recipes import ClassifierRecipe
from hwprof.nas.tasks.classification.scaling import HWPROF_SCALING
from hwprof.zoo.rcnet.network import Architecture, rcnet_graph

# An image is shifted by at most this share of its side.
_SHIFT_SHARE = 1 / 8
_MIRRORED_SHARE = 0.5


class ClassifierLearner(KerasLearner):
    """Trains an RCNet on labelled images, with a cross-entropy loss."""

    norm = FusedNorm
    optimisers: ClassVar[dict[str, Any]] = {"AdamW": FlatAdamW}

    def __init__(
        self,
        architecture: Architecture,
        images: Images,
        *,
        class_count: int,
        recipe: ClassifierRecipe,
        seed: int,
        inherited: Weights,
    ) -> None:
        graph = rcnet_graph(architecture, images.frame, class_count)
        super().__init__(graph, schedule=recipe, seed=seed, inheritance=Inheritance(inherited))
        self._images = images
        self._class_count = class_count
        self._recipe = recipe
        # With a zero scale in its last batch norm, a new residual block starts by passing its input on. So it loses
        # nothing of what the network has learned.
        zero_scales = {
            f"{name}.project.norm.scale": np.zeros(block.outputs, np.float32)
            for name, block in architecture.blocks().items()
            if block.stride == 1 and block.inputs == block.outputs
        }
        self.network.set_weights({name: values for name, values in zero_scales.items() if name not in inherited})
        loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=recipe.smoothing)
        self.compile(self.network.model, loss)

    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns random images, shifted and perhaps mirrored, and their one-hot labels."""
        count = self._recipe.batch
        chosen = rng.choice(len(self._images), count, replace=count > len(self._images))
        height, width = self._images.frame
        rows = _shifted_indices(height, count, rng)
        columns = _shifted_indices(width, count, rng)
        if self._recipe.mirrors:
            columns = np.where(rng.random((count, 1)) < _MIRRORED_SHARE, columns[:, ::-1], columns)
        pixels = self._images.pixels[chosen[:, None, None], rows[:, :, None], columns[:, None, :]]
        one_hot = self._images.labels[chosen, None] == np.arange(self._class_count)
        return HWPROF_SCALING(pixels), one_hot.astype(np.float32)


def _shifted_indices(side: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns `count` rows of the indices along one side, each with a random shift that repeats the border."""
    most = int(side * _SHIFT_SHARE)
    shifts = rng.integers(-most, most + 1, (count, 1))
    return (np.arange(side) + shifts).clip(0, side - 1)
