"""The base class of every task's Keras training: its seeds, its learning rate, and its state for a checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from hwprof.graph.graph import Graph, Node
from hwprof.graph.keras_io import BATCH_NORM_MOMENTUM, KerasNetwork, keras
from hwprof.graph.weights import Weights
from hwprof.nas.keras.inheritance import Inheritance
from hwprof.nas.keras.schedules import Schedule

# NumPy's global generator, which Keras seeds, takes no larger seed.
_SEED_LIMIT = 2**32


class KerasLearner(ABC):
    """Trains one network, an update at a time. A subclass supplies `batch`, and calls `compile` when it is made.

    The seed fixes the first weights and every batch. Only one learner can be in use at a time.
    """

    # A layer class to use in place of Keras's batch norm.
    norm: ClassVar[Any] = None
    # Optimiser classes to use in place of Keras's, by name.
    optimisers: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        graph: Graph,
        schedule: Schedule,
        seed: int,
        inheritance: Inheritance,
        conv_options: Callable[[Node], dict[str, Any]] | None = None,
    ) -> None:
        """Builds the graph in Keras, with the inherited weights. `conv_options` is as for `KerasNetwork`."""
        self._schedule = schedule
        self._seed = seed % _SEED_LIMIT
        self._rate = schedule.rate * schedule.inherited_share if inheritance.weights else schedule.rate
        keras.backend.clear_session()
        keras.utils.set_random_seed(self._seed)
        self.network = KerasNetwork(graph, conv_options, self.norm)
        self.network.set_weights(inheritance.weights)
        self.network.freeze(inheritance.frozen)
        self._first_statistics = {
            name: values for name, values in self.network.get_weights().items() if name.endswith(("mean", "variance"))
        }
        self.updates = 0

    @abstractmethod
    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns the inputs and the targets of one update, drawn with `rng` alone."""

    def compile(self, model: Any, loss: Any) -> None:
        """Gives `model` the schedule's optimiser. It is the network's Keras model, with whatever training adds."""
        self._model = model
        name = self._schedule.optimiser
        optimiser_class = self.optimisers.get(name) or getattr(keras.optimizers, name)
        optimiser = optimiser_class(self._rate, **self._schedule.settings)
        optimiser.build(model.trainable_variables)
        model.compile(optimiser, loss=loss, jit_compile=False)

    def update(self, done: float) -> float:
        """Makes one step of the optimiser, when the share `done` of the training is over. Returns the batch's loss."""
        warm_up = min((self.updates + 1) / self._schedule.warm_up_updates, 1)
        self._model.optimizer.learning_rate = self._rate * warm_up * self._schedule.decay(done)
        self._model.reset_metrics()
        try:
            inputs, targets = self.batch(np.random.default_rng([self._seed, self.updates]))
            loss = self._model.train_on_batch(inputs, targets)
            self.updates += 1
        except KeyboardInterrupt:
            # A stop mostly arrives when the step is already made, so the optimiser's count is the true one.
            self.updates = int(self._model.optimizer.iterations)
            raise
        return float(loss)

    def train(self, updates: int) -> Weights:
        """Goes through the whole schedule in this many updates, and returns the trained weights."""
        for index in range(updates):
            self.update(index / updates)
        return self.weights()

    def weights(self) -> Weights:
        """Returns the weights so far, in ONNX's layout.

        What is left of their first values is taken out of batch norm's running statistics, since it would ruin a short
        training.
        """
        weights = self.network.get_weights()
        first_share = BATCH_NORM_MOMENTUM ** max(self.updates, 1)
        for name, first in self._first_statistics.items():
            weights[name] = weights[name] + (weights[name] - first) * (first_share / (1 - first_share))
        return weights

    def state(self) -> list[np.ndarray]:
        """Returns the values of the network's and the optimiser's variables, for a checkpoint."""
        return [keras.ops.convert_to_numpy(variable) for variable in self._variables()]

    def restore(self, state: Sequence[np.ndarray], updates: int) -> None:
        """Goes back to a `state` that was taken after this many updates."""
        for variable, values in zip(self._variables(), state, strict=True):
            variable.assign(values)
        self.updates = updates

    def _variables(self) -> list[Any]:
        return [*self.network.model.weights, *self._model.optimizer.variables]
