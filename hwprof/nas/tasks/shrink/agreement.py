"""How closely a candidate follows the original, on inputs that its repair did not see."""

from collections.abc import Sequence

import numpy as np

from hwprof.errors import InputError
from hwprof.nas.tasks.base import Score
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Form
from hwprof.nas.tasks.shrink.repair.activations import Activations
from hwprof.nas.tasks.shrink.samples.padding import real_tokens
from hwprof.nas.tasks.shrink.samples.reading import Samples
from hwprof.nas.tasks.shrink.surgery.model import Arrays, EditableModel

# A tensor whose variance over the inputs is below this share of its mean square varies by rounding alone.
_LEAST_VARIANCE_SHARE = 1e-11
# An original is suspect if it is less than this share of the way from guessing to being always right.
_LEAST_SKILL = 0.15


class Reference:
    """The original's results on the held-out inputs."""

    def __init__(self, original: Original, held_out: Samples) -> None:
        self._original = original
        self._held_out = held_out
        self._results = Activations(held_out.inputs).get(original.model, original.compared)
        if not all(np.isfinite(values).all() for values in self._results):
            raise InputError("The model's outputs on --data are not finite. Check how the inputs are prepared.")
        if not any(map(varies, self._results)):
            raise InputError(
                "The model gives the same outputs for all of --data, so no candidate can be compared with it. "
                "Give a trained model, and real inputs prepared as it takes them."
            )

    def score(self, model: EditableModel, form: Form, most_calls: int | None = None) -> Score:
        """Returns the agreement of a candidate's worst tensor, with the numbers of a classifier among the details."""
        held_out = self._held_out[:most_calls]
        results = Activations(self._original.fed(held_out.inputs, form)).get(model, self._original.compared)
        expected = [values[:most_calls] for values in self._results]
        agreement = 1 - min(max(unexplained_shares(expected, results, held_out.inputs)), 1)
        details = {"held_out_calls": float(len(held_out))}
        if self._classes:
            answers, expected_answers = (
                values[0].reshape(-1, self._classes).argmax(axis=1) for values in (results, expected)
            )
            details["same_class"] = float(np.mean(answers == expected_answers))
            if self.has_labels and held_out.labels is not None:
                details["labelled_accuracy"] = float(np.mean(answers == held_out.labels.ravel()))
                details["baseline_accuracy"] = float(np.mean(expected_answers == held_out.labels.ravel()))
        return Score(float(agreement), details)

    def label_warnings(self) -> list[str]:
        """Says why the data's labels give no accuracy, or that they show the inputs to be wrongly prepared."""
        labels = self._held_out.labels
        if self._held_out.has_other_labels and self._classes:
            return ["The labels of --data are not one class number for each input, so there is no accuracy."]
        if labels is None:
            return []
        if not self._classes:
            return ["The model's first output is not one score for each class, so there is no accuracy."]
        if not self.has_labels:
            return ["The classes of --data are not those of the model's output, so there is no accuracy."]
        accuracy = np.mean(self._results[0].reshape(-1, self._classes).argmax(axis=1) == labels.ravel())
        chance = 1 / self._classes
        if accuracy >= chance + _LEAST_SKILL * (1 - chance):
            return []
        warning = (
            f"The original's accuracy on the held-out inputs is {accuracy:.0%}, and guessing gives {chance:.0%}. "
            "Check their scaling and labels: a model that is shrunk on wrongly scaled inputs fails on real ones."
        )
        return [warning]

    @property
    def has_labels(self) -> bool:
        """Whether the data has labels, and they fit the model's classes."""
        labels = self._held_out.labels
        if labels is None or not self._classes or labels.size * self._classes != self._results[0].size:
            return False
        return self._held_out.classes in (None, self._classes) and 0 <= labels.min() <= labels.max() < self._classes

    @property
    def _classes(self) -> int:
        """The length of the first output if that is a list of scores, and otherwise 0."""
        shape = self._results[0].shape[2:]
        return max(shape) if shape and self._original.is_vector(self._original.compared[0]) and max(shape) > 1 else 0


def unexplained_shares(
    expected: Sequence[np.ndarray], found: Sequence[np.ndarray], inputs: Arrays, rescaled: bool = False
) -> list[float]:
    """Returns for each tensor that varies its squared error, as a share of its variance over the inputs.

    If `rescaled`, the error is what a common gain and an offset for each element leave, since a repair mends those.
    """
    shares = []
    for target, values in zip(expected, found, strict=True):
        if not varies(target):
            continue
        if (is_real := real_tokens(inputs, target)) is not None:
            target, values = target[is_real], values[is_real]
        mean = target.mean(axis=0)
        target = target - mean
        with np.errstate(all="ignore"):
            values = values - (values.mean(axis=0) if rescaled else mean)
            if rescaled:
                values *= max(np.vdot(values, target), 0) / (_squares(values) or 1)
            shares.append(float(np.nan_to_num(_squares(values - target) / _squares(target), nan=1, posinf=1)))
    return shares or [0.0]


def varies(values: np.ndarray) -> bool:
    """Returns whether a tensor depends on the input. The first axis counts calls."""
    return bool(_squares(values - values[0]) > _LEAST_VARIANCE_SHARE * _squares(values))


def _squares(values: np.ndarray) -> np.floating:
    return np.square(values).sum(dtype=np.float64)
