"""How far a prediction may be off, given what the table covers and how well held-out networks were predicted."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot

import numpy as np

from hwprof.predictors.features import columns
from hwprof.predictors.model.correction import KIND, group_keys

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
# Kernels that agree in these have one shape.
SHAPE = (
    KIND, "log_batch", "log_rows", "log_width", "log_depth", "log_channels", "log_groups", "log_window",
    "log_window_width", "stride", "dilation", "variant", "log_read",
)  # fmt: skip
_UNSEEN_KIND_ERROR = 0.5
# Sums of kernels that were timed alone have missed networks by a fifth and more.
_UNCHECKED_SUM_ERROR = 0.35
_UNFAMILIAR_ERROR = 0.8
_SHARE_SLACK = 0.15
_ERROR_PER_OCTAVE = 0.08
_WIDEST = 50.0  # Such an interval says nothing, but its ends are still numbers.
_MOST_OCTAVES = 6


def combined_error(errors: np.ndarray) -> float:
    """Errors of different kernels partly cancel, but those of a repeated kernel add up."""
    distinct, repeats = np.unique(errors, return_counts=True)
    return float(np.linalg.norm(distinct * repeats))


@dataclass(frozen=True)
class Familiar:
    """What the networks were like whose sums gave the prices. Those hold only for networks like them.

    `usual_new_share` is the part of a held-out network's time in other shapes than the rest had.
    `most_shares` has each kind's largest part of any network's time.
    """

    shapes: np.ndarray
    usual_new_share: float
    most_shares: dict[str, float]

    def strange_share(self, kinds: np.ndarray, rows: np.ndarray, shares: np.ndarray) -> float:
        new = shares[~np.isin(group_keys(SHAPE, kinds, rows), self.shapes)].sum() - self.usual_new_share
        surplus = max(shares[kinds == kind].sum() - self.most_shares.get(kind, 0) for kind in set(kinds.tolist()))
        return max(float(new), float(surplus) - _SHARE_SLACK, 0)


@dataclass(frozen=True)
class Uncertainty:
    """`errors` has each kind's mean held-out error, and `largest` the largest of its sizes in the table.

    The scales turn the kernels' combined error, and the call's share of the time, into half a 90% interval.
    `common` is the like for what is the same in every network, such as the fast state's wandering. `sum_checked`
    says whether any whole network was held out.
    """

    errors: dict[str, float]
    largest: dict[str, dict[str, float]]
    kernel_scale: float
    call_scale: float
    common: float
    sum_checked: bool = True
    familiar: Familiar | None = None

    def excess(self, kind: str, rows: np.ndarray) -> np.ndarray:
        """For each row and each of the `WATCHED`, how far it lies beyond the table."""
        limits = [self.largest.get(kind, {}).get(name, np.inf) + slack for name, (_, slack) in WATCHED.items()]
        return (rows[:, columns(list(WATCHED))] - limits).clip(0, _MOST_OCTAVES)

    def log_spread(
        self,
        kinds: Sequence[str],
        shares: Sequence[float],
        excess: Sequence[float],
        call_share: float,
        strange_share: float = 0,
    ) -> float:
        combined = combined_error(np.multiply(shares, [self.errors.get(kind, _UNSEEN_KIND_ERROR) for kind in kinds]))
        unchecked = 0 if self.sum_checked else _UNCHECKED_SUM_ERROR * min(2 * (1 - max(shares)), 1)
        inside = hypot(self.kernel_scale * combined, self.call_scale * call_share, self.common, unchecked)
        outside = _ERROR_PER_OCTAVE * float(np.dot(shares, excess)) + _UNFAMILIAR_ERROR * strange_share
        return min(inside + outside, _WIDEST)
