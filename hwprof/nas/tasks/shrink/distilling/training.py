"""Distillation: trains a repaired model on the original's outputs and last features, with no labels."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hwprof.budget import Budget
from hwprof.errors import InputError
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.keras.schedules import cosine_decay
from hwprof.nas.tasks.shrink.agreement import unexplained_shares, varies
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Form
from hwprof.nas.tasks.shrink.repair.activations import Activations, Runner
from hwprof.nas.tasks.shrink.repair.algebra import one_blas_thread
from hwprof.nas.tasks.shrink.samples.images import ImageInput
from hwprof.nas.tasks.shrink.samples.padding import real_tokens
from hwprof.nas.tasks.shrink.samples.reading import Samples
from hwprof.nas.tasks.shrink.surgery.model import Arrays, EditableModel
from hwprof.nas.tasks.shrink.surgery.trace import trace

_BATCH_CALLS = 8
_MOST_BATCH_BYTES = 2 << 30
# A weight's step, as a share of its layer's typical weight.
_RATE = 2e-3
_WARM_UP_UPDATES = 10
# The weight of the features in the loss, beside that of the outputs.
_FEATURES_WEIGHT = 1.0
_MOST_EPOCHS = 100
# Training is left out if there is no time for this many updates, each of which takes this many runs of the original
# for each call, after this long to load and trace the model.
_FEWEST_UPDATES = 40
_TRAINING_COST = 4
_STARTING_S = 15
# Keras's results may differ from ONNX Runtime's by this share of their variance.
_MOST_MISMATCH = 1e-3
_MOST_SHIFT_SHARE = 1 / 8


class NotTrainableError(Exception):
    """A model cannot be distilled. The message says why."""


def require_trainable(original: Original) -> None:
    """Raises `NotTrainableError` if Keras is missing, or lacks one of the model's operators."""
    try:
        choose_backend()
    except InputError as error:
        raise NotTrainableError(str(error)) from error
    from hwprof.nas.tasks.shrink.distilling.student import TrainedPart

    if unsupported := TrainedPart(original.model, original.traced, original.compared).unsupported:
        raise NotTrainableError(f"hwprof cannot train {', '.join(unsupported)}.")


def require_time(seconds: float, call_s: float) -> None:
    """Raises `NotTrainableError` if training for so long could not help a model that takes `call_s` to run."""
    if seconds < _STARTING_S + _FEWEST_UPDATES * _BATCH_CALLS * _TRAINING_COST * call_s:
        raise NotTrainableError("That needs a longer --budget.")


class Distillation:
    """Trains a `model` that was cut from the original. `is_kept` marks its units."""

    def __init__(
        self, original: Original, model: EditableModel, form: Form, is_kept: np.ndarray, samples: Samples
    ) -> None:
        from hwprof.nas.tasks.shrink.distilling.student import TrainedPart

        self._original = original
        self._model = model
        self._form = form
        self._is_kept = is_kept
        self._samples = samples
        traced = trace(model, original.fed(samples.first_call, form))
        self._tensors = [*original.compared, *_last_features(original, form)]
        self._part = TrainedPart(model, traced, self._tensors)
        fitting = _MOST_BATCH_BYTES // original.graph(original.uncut).activation_bytes
        self._calls = min(max(fitting, 2), _BATCH_CALLS, len(samples))
        first = samples[: self._calls].inputs
        self._teacher = Runner(original.model, first, self._tensors)
        self._first_nodes = Runner(model, original.fed(first, form), self._part.inputs)
        targets = self._targets(first)
        shares = [1 / len(original.compared)] * len(original.compared)
        shares += [_FEATURES_WEIGHT / max(len(targets) - len(shares), 1)] * (len(targets) - len(shares))
        # Each tensor's error counts as a share of its variance.
        self._loss_weights = [
            share / float(target.var(axis=0).sum()) if varies(target) else 0.0
            for share, target in zip(shares, targets, strict=True)
        ]

    @one_blas_thread()
    def run(self, clock: Budget, seed: int) -> tuple[EditableModel, int]:
        """Trains until the time is up. Returns the trained model and the number of updates."""
        from hwprof.graph.keras_io import keras
        from hwprof.nas.keras.fused import FlatAdamW
        from hwprof.nas.tasks.shrink.distilling.student import Student

        if self.mismatch() > _MOST_MISMATCH:
            raise NotTrainableError("Keras gives other results for it than ONNX Runtime.")
        keras.backend.clear_session()
        student = Student(self._part, self._calls)
        optimiser = FlatAdamW(_RATE, beta_2=0.99, weight_decay=0)
        optimiser.build(student.trainable_variables)

        def loss(targets: Any, found: Any) -> Any:
            return keras.ops.sum(targets[:, 1] * keras.ops.square(found - targets[:, 0]), axis=1)

        student.compile(optimiser, loss=loss, jit_compile=False)
        rng = np.random.default_rng(seed % 2**32)
        batches = len(self._samples) // self._calls
        updates = 0
        done = 0.0
        while done < 1:
            if updates % batches == 0:
                order = rng.permutation(len(self._samples))
            chosen = order[updates % batches * self._calls :][: self._calls]
            inputs = {name: values[chosen] for name, values in self._samples.inputs.items()}
            if self._original.image:
                _augment(inputs, self._original.image, rng)
            optimiser.learning_rate = _RATE * min((updates + 1) / _WARM_UP_UPDATES, 1) * cosine_decay(done)
            batch = self._student_inputs(inputs), self._loss_targets(inputs)
            with _explaining_keras_failure():
                batch_loss = student.train_on_batch(*batch)
            if not math.isfinite(batch_loss):
                raise NotTrainableError("Its training diverged.")
            updates += 1
            if updates == 1:
                clock = Budget(clock.left)  # The first update traces the model.
            done = max(clock.fraction, updates / (_MOST_EPOCHS * batches))
        return self._model.with_constants(student.trained_weights()), updates

    def mismatch(self) -> float:
        """Returns how far Keras's results for the untrained model are from ONNX Runtime's, over their variance."""
        from hwprof.graph.keras_io import keras

        inputs = self._samples[: self._calls].inputs
        expected = Activations(self._original.fed(inputs, self._form)).get(self._model, self._tensors)
        with _explaining_keras_failure():
            outputs = self._part.run([keras.ops.convert_to_tensor(one) for one in self._student_inputs(inputs)], {})
            found = [
                keras.ops.convert_to_numpy(output).reshape(like.shape)
                for output, like in zip(outputs, expected, strict=True)
            ]
        return max(unexplained_shares(expected, found, inputs))

    def _student_inputs(self, inputs: Arrays) -> list[np.ndarray]:
        return [
            values.reshape(-1, *values.shape[2:])
            for values in self._first_nodes(self._original.fed(inputs, self._form))
        ]

    def _targets(self, inputs: Arrays) -> list[np.ndarray]:
        results = zip(self._tensors, self._teacher(inputs), strict=True)
        return [self._original.channels.kept_part(name, values, self._is_kept) for name, values in results]

    def _loss_targets(self, inputs: Arrays) -> np.ndarray:
        """Returns calls × 2 × elements: what the student should give, and the weight of each element's error."""
        parts = []
        for target, weight in zip(self._targets(inputs), self._loss_weights, strict=True):
            weights = np.full_like(target, weight)
            if (is_real := real_tokens(inputs, target)) is not None:
                weights *= is_real[..., None] / is_real.mean()
            parts.append(np.stack([target, weights], axis=1).reshape(len(target), 2, -1))
        return np.concatenate(parts, axis=2)


@contextmanager
def _explaining_keras_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each back end has errors of its own.
        raise NotTrainableError(f"Keras cannot train it on a batch ({type(error).__name__}).") from error


def _last_features(original: Original, form: Form) -> Sequence[str]:
    """Returns what a model's head works from. It teaches far more than a few class scores do.

    That is the last map, or with a smaller input what the head's first layer reads.
    """
    head = [layer for layer in original.layers if layer.name in original.head]
    if not head or form.frame:
        return [layer.source for layer in head[:1]]
    tensor = head[0].source
    while original.is_vector(tensor) and tensor in original.model.producers:
        tensor = original.model.producers[tensor].input[0]
    return [tensor] if tensor in original.model.producers and tensor not in original.traced.fixed else []


def _augment(inputs: Arrays, image: ImageInput, rng: np.random.Generator) -> None:
    """Shifts the images, and mirrors half of them. The original sees the same ones, so no target can be wrong."""
    for call in inputs[image.name]:
        moved = call
        for axis, side in zip(image.axes, image.frame, strict=True):
            most = round(_MOST_SHIFT_SHARE * side)
            indices = np.pad(np.arange(side), most, "reflect")[rng.integers(2 * most + 1) :][:side]
            is_mirrored = axis == image.axes[1] and rng.random() < 0.5
            moved = moved.take(indices[::-1] if is_mirrored else indices, axis)
        call[...] = moved
