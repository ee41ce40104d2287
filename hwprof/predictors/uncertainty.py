"""How far a prediction may be off, given what the table covers and how well held-out networks were predicted."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot

import numpy as np

from hwprof.predictors.features import columns

# For each size that is watched: its name in a warning, and how far past the largest row it may go unremarked.
WATCHED = {
    "log_macs": ("MACs", 1.0),
    "log_read": ("input", 1.0),
    "log_written": ("output", 1.0),
    "log_weights": ("weights", 1.0),
    "log_batch": ("batch", 1.0),
    "log_window": ("window", 0.5),
    "stride": ("stride", 0.5),
    "dilation": ("dilation", 0.5),
    "not_planar": ("number of axes", 0.0),
}
_UNSEEN_KIND_ERROR = 0.5
_ERROR_PER_OCTAVE = 0.08
_MOST_OCTAVES = 6


def combined_error(errors: np.ndarray) -> float:
    """Errors of different kernels partly cancel, but those of a repeated kernel add up."""
    distinct, repeats = np.unique(errors, return_counts=True)
    return float(np.linalg.norm(distinct * repeats))


@dataclass(frozen=True)
class Uncertainty:
    """`errors` has each kind's mean held-out error, and `largest` the largest of its sizes in the table.

    The scales turn the kernels' combined error, and the call's share of the time, into half a 90% interval.
    `drift` is the like for the machine.
    """

    errors: dict[str, float]
    largest: dict[str, dict[str, float]]
    kernel_scale: float
    call_scale: float
    drift: float

    def excess(self, kind: str, rows: np.ndarray) -> np.ndarray:
        """For each row and each of the `WATCHED`, how far it lies beyond the table."""
        limits = [self.largest.get(kind, {}).get(name, np.inf) + slack for name, (_, slack) in WATCHED.items()]
        return (rows[:, columns(list(WATCHED))] - limits).clip(0, _MOST_OCTAVES)

    def log_spread(
        self, kinds: Sequence[str], shares: Sequence[float], excess: Sequence[float], call_share: float
    ) -> float:
        combined = combined_error(np.multiply(shares, [self.errors.get(kind, _UNSEEN_KIND_ERROR) for kind in kinds]))
        inside = hypot(self.kernel_scale * combined, self.call_scale * call_share, self.drift)
        return inside + _ERROR_PER_OCTAVE * float(np.dot(shares, excess))
