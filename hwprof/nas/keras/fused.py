"""Keras's batch norm and AdamW, with the same results in half the time on networks of many thin layers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hwprof.graph.keras_io import keras


class FusedNorm(keras.layers.BatchNormalization):
    """On TensorFlow, Keras builds it from a dozen passes over the activations, which cost as much as all the rest."""

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if not (training and self.trainable and keras.backend.backend() == "tensorflow"):
            return super().call(inputs, training, mask)
        import tensorflow as tf

        outputs, *seen = tf.compat.v1.nn.fused_batch_norm(inputs, self.gamma, self.beta, epsilon=self.epsilon)
        for running, latest in zip((self.moving_mean, self.moving_variance), seen, strict=True):
            running.assign(self.momentum * running + (1 - self.momentum) * latest)
        return outputs


class FlatAdamW(keras.optimizers.Optimizer):
    """Steps all weights as one vector. Tracing a step for each takes longer than a search's candidate trains."""

    _FIRST_MEMORY, _EPSILON = 0.9, 1e-7

    def __init__(self, learning_rate: float, beta_2: float, weight_decay: float) -> None:
        super().__init__(learning_rate=learning_rate)
        self._second_memory, self._decay = beta_2, weight_decay

    def build(self, variables: Sequence[Any]) -> None:
        super().build(variables)
        self._ends = np.cumsum([math.prod(variable.shape) for variable in variables]).tolist()
        self._first, self._second = (self.add_variable((self._ends[-1],)) for _ in range(2))

    def _backend_update_step(self, grads: Sequence[Any], variables: Sequence[Any], rate: Any) -> None:
        ops = keras.ops
        gradient, weights = (ops.concatenate([ops.reshape(x, (-1,)) for x in part]) for part in (grads, variables))
        count, first, second = ops.cast(self.iterations + 1, "float32"), self._FIRST_MEMORY, self._second_memory
        self._first.assign(first * self._first + (1 - first) * gradient)
        self._second.assign(second * self._second + (1 - second) * ops.square(gradient))
        unbiased = ops.sqrt(1 - ops.power(second, count)) / (1 - ops.power(first, count))
        step = unbiased * self._first / (ops.sqrt(self._second) + self._EPSILON) + self._decay * weights
        for variable, values in zip(variables, ops.split(weights - rate * step, self._ends[:-1]), strict=True):
            variable.assign(ops.reshape(values, variable.shape))
