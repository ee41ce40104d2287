"""The width of a prediction's interval, from how well held-out networks were predicted and what the table covers.

Every error here is the size of a natural logarithm of measured over predicted time, so 0.1 is about 10%.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot
from typing import NamedTuple

import numpy as np

from hwprof.predictors.features import columns
from hwprof.predictors.model.correction import KIND, group_keys


class WatchedSize(NamedTuple):
    """A column in which a kernel may lie beyond the table.

    Attributes:
        label: Its name in a warning.
        slack: How far past the largest row it may go unremarked, in the column's own units.
    """

    label: str
    slack: float


WATCHED_SIZES = {
    "log_macs": WatchedSize("MACs", slack=1.0),
    "log_read": WatchedSize("input", slack=1.0),
    "log_written": WatchedSize("output", slack=1.0),
    "log_weights": WatchedSize("weights", slack=1.0),
    "log_batch": WatchedSize("batch", slack=1.0),
    "log_window": WatchedSize("window", slack=0.5),
    "stride": WatchedSize("stride", slack=0.5),
    "dilation": WatchedSize("dilation", slack=0.5),
    # This feature is 1 for a window with other than two axes, and otherwise 0.
    "not_planar": WatchedSize("number of axes", slack=0.0),
}
# Kernels that agree in these have one shape.
SHAPE_FEATURES = (
    KIND, "log_batch", "log_rows", "log_width", "log_depth", "log_channels", "log_groups", "log_window",
    "log_window_width", "stride", "dilation", "variant", "log_read",
)  # fmt: skip

_UNSEEN_KIND_ERROR = 0.5
# Sums of kernels that were timed alone have missed networks by a fifth and more.
_UNCHECKED_SUM_ERROR = 0.35
_UNFAMILIAR_ERROR = 0.8
# A kind may take this much more of a network's time than it did in any fitted network, and still be familiar.
_KIND_SHARE_SLACK = 0.15
_ERROR_PER_OCTAVE = 0.08
_MOST_OCTAVES = 6
# Caps the logarithm of an interval's half-width, so that its ends cannot overflow.
_MOST_LOG_SPREAD = 50.0


def combined_error(errors: np.ndarray) -> float:
    """Returns the error of a sum of kernels, given each kernel's error times its share of that sum.

    The errors of different kernels partly cancel, so they add in quadrature. Those of a repeated kernel, which are
    equal, add up in full.
    """
    distinct, repeats = np.unique(errors, return_counts=True)
    return float(np.linalg.norm(distinct * repeats))


def largest_sizes(rows: np.ndarray) -> dict[str, float]:
    """Returns the largest value of each of the `WATCHED_SIZES` in these rows."""
    sizes = rows[:, columns(list(WATCHED_SIZES))].max(axis=0)
    return dict(zip(WATCHED_SIZES, sizes.tolist(), strict=True))


@dataclass(frozen=True)
class FamiliarNetworks:
    """A summary of the networks to whose sums a predictor was fitted. It holds only for networks like them.

    Attributes:
        shapes: The distinct `group_keys` of their kernels' `SHAPE_FEATURES`.
        usual_new_share: How much of its time even a network like them may spend in other shapes, as held-out ones did.
        most_shares: Each kind's largest share of any one network's time.
    """

    shapes: np.ndarray
    usual_new_share: float
    most_shares: dict[str, float]

    def unfamiliar_share(self, kinds: np.ndarray, rows: np.ndarray, shares: np.ndarray) -> float:
        """Returns the share of a network's time that is unlike these networks, in its shapes or in its mix of kinds."""
        has_new_shape = ~np.isin(group_keys(SHAPE_FEATURES, kinds, rows), self.shapes)
        shape_surplus = shares[has_new_shape].sum() - self.usual_new_share
        kind_surplus = max(shares[kinds == kind].sum() - self.most_shares.get(kind, 0) for kind in set(kinds.tolist()))
        return max(float(shape_surplus), float(kind_surplus) - _KIND_SHARE_SLACK, 0)


@dataclass(frozen=True)
class Uncertainty:
    """The fitted parameters of the 90% interval. `fit/kernels/intervals.py` explains how they are calibrated.

    Attributes:
        errors: Each kind's mean error on held-out kernels.
        largest: For each kind, the largest value in the table of each of the `WATCHED_SIZES`.
        kernel_scale: Turns the kernels' combined error into its part of the interval's half-width.
        call_scale: Does the same for the share of the time that is the call's overhead.
        common: The part of the half-width that is the same for every network, such as that from the drift of the
            device's undisturbed speed.
        sum_checked: Whether any whole network was held out.
        familiar: The fitted networks, if the predictor was fitted to their sums.
    """

    errors: dict[str, float]
    largest: dict[str, dict[str, float]]
    kernel_scale: float
    call_scale: float
    common: float
    sum_checked: bool = True
    familiar: FamiliarNetworks | None = None

    def excess(self, kind: str, rows: np.ndarray) -> np.ndarray:
        """Returns how far kernels of one kind lie beyond the table, in shape (kernels, len(WATCHED_SIZES))."""
        largest = self.largest.get(kind, {})
        limits = [largest.get(name, np.inf) + size.slack for name, size in WATCHED_SIZES.items()]
        return (rows[:, columns(list(WATCHED_SIZES))] - limits).clip(0, _MOST_OCTAVES)

    def log_spread(
        self,
        kinds: Sequence[str],
        shares: Sequence[float],
        excess: Sequence[float],
        call_share: float,
        unfamiliar_share: float = 0,
    ) -> float:
        """Returns the half-width of one network's interval, as the logarithm of a factor.

        The calibrated errors are independent, so they add in quadrature. Allowances for what lies outside the table
        come on top.

        Args:
            kinds: Each kernel's kind.
            shares: Each kernel's share of the time.
            excess: The doublings by which each kernel lies beyond the table.
            call_share: The share of the time that is in no kernel.
            unfamiliar_share: The share that is unlike the fitted networks.
        """
        kernel_errors = [self.errors.get(kind, _UNSEEN_KIND_ERROR) for kind in kinds]
        combined = combined_error(np.multiply(shares, kernel_errors))
        # A network that is nearly all one kernel is hardly a sum, so the error fades once a kernel takes over half.
        unchecked = 0 if self.sum_checked else _UNCHECKED_SUM_ERROR * min(2 * (1 - max(shares)), 1)
        inside_table = hypot(self.kernel_scale * combined, self.call_scale * call_share, self.common, unchecked)
        outside_table = _ERROR_PER_OCTAVE * float(np.dot(shares, excess)) + _UNFAMILIAR_ERROR * unfamiliar_share
        return min(inside_table + outside_table, _MOST_LOG_SPREAD)
