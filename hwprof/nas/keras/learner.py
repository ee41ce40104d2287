"""What every training in Keras shares: seeds, the rate, and the state that a checkpoint holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from hwprof.graph.graph import Graph, Node
from hwprof.graph.keras_io import BATCH_NORM_MOMENTUM, KerasNetwork, keras
from hwprof.graph.weights import Weights
from hwprof.nas.keras.inheritance import Inheritance
from hwprof.nas.keras.schedules import Schedule


class KerasLearner(ABC):
    """A seed fixes the first weights and every batch. Only one learner can be in use at a time."""

    norm: ClassVar[Any] = None
    # Those to use in place of Keras's own, by name.
    optimisers: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        graph: Graph,
        schedule: Schedule,
        seed: int,
        inheritance: Inheritance,
        conv_options: Callable[[Node], dict[str, Any]] | None = None,
    ) -> None:
        keras.backend.clear_session()
        keras.utils.set_random_seed(seed % 2**32)
        self._schedule, self._seed = schedule, seed % 2**32
        self._rate = schedule.rate * (schedule.inherited_share if inheritance.weights else 1)
        self.network = KerasNetwork(graph, conv_options, self.norm)
        self.network.set_weights(inheritance.weights)
        self.network.freeze(inheritance.frozen)
        self._first_statistics = {
            name: values for name, values in self.network.get_weights().items() if name.endswith(("mean", "variance"))
        }
        self.updates = 0

    @abstractmethod
    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]: ...

    def compile(self, model: Any, loss: Any) -> None:
        """`model` is the network, with whatever its training adds."""
        self._model = model
        kind = self.optimisers.get(self._schedule.optimiser) or getattr(keras.optimizers, self._schedule.optimiser)
        optimiser = kind(self._rate, **self._schedule.settings)
        optimiser.build(model.trainable_variables)
        model.compile(optimiser, loss=loss, jit_compile=False)

    def update(self, done: float) -> float:
        """One step of the optimiser, when the share `done` of the training is over. Returns the batch's loss."""
        warmth = min((self.updates + 1) / self._schedule.warm_up_updates, 1)
        self._model.optimizer.learning_rate = self._rate * warmth * self._schedule.decay(done)
        self._model.reset_metrics()
        try:
            loss = self._model.train_on_batch(*self.batch(np.random.default_rng([self._seed, self.updates])))
            self.updates += 1
        except KeyboardInterrupt:
            self.updates = int(self._model.optimizer.iterations)  # A stop mostly arrives when the step is made.
            raise
        return float(loss)

    def train(self, updates: int) -> Weights:
        for done in range(updates):
            self.update(done / updates)
        return self.weights()

    def weights(self) -> Weights:
        """Batch norm's running statistics lose what is left of their first values, which ruins a short training."""
        weights, left = self.network.get_weights(), BATCH_NORM_MOMENTUM ** max(self.updates, 1)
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
        return [*self.network.model.weights, *self._model.optimizer.variables]
