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
CALL_ERROR = 0.25
_UNSEEN_KIND_ERROR = 0.5
_ERROR_PER_OCTAVE = 0.08
_MOST_OCTAVES = 6


@dataclass(frozen=True)
class Uncertainty:
    """`errors` has each kind's mean held-out error, and `largest` the largest of its sizes in the table.

    `scale` turns a network's mix of those errors into half a 90% interval; `drift` is the like for the machine.
    """

    errors: dict[str, float]
    largest: dict[str, dict[str, float]]
    scale: float
    drift: float

    def excess(self, kind: str, rows: np.ndarray) -> np.ndarray:
        """For each row and each of the `WATCHED`, how far it lies beyond the table."""
        limits = [self.largest.get(kind, {}).get(name, np.inf) + slack for name, (_, slack) in WATCHED.items()]
        return (rows[:, columns(list(WATCHED))] - limits).clip(0, _MOST_OCTAVES)

    def log_spread(
        self, kinds: Sequence[str], shares: Sequence[float], excess: Sequence[float], call_share: float
    ) -> float:
        mix = np.dot(shares, [self.errors.get(kind, _UNSEEN_KIND_ERROR) for kind in kinds]) + CALL_ERROR * call_share
        return hypot(self.scale * mix, self.drift) + _ERROR_PER_OCTAVE * float(np.dot(shares, excess))
