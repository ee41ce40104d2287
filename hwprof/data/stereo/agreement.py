"""Checks that a pair's ground truth fits its images, which finds swapped views and wrong scales."""

import numpy as np

from hwprof.data.stereo.pairs import StereoPair
from hwprof.errors import InputError

_SAMPLES = 4000
_FEWEST_KNOWN_PIXELS = 200
# The factors by which stored disparities are commonly off.
_FACTORS = (1 / 256, 1 / 16, 1 / 8, 1 / 4, 1 / 3, 1 / 2, 2, 3, 4, 8, 16, 32, 64, 128, 256)
# Swapped views or another scale are believed only if they bring the mismatch under this share of the given one.
_CLEARLY_BETTER = 0.6
# Disparities that lead fewer of the samples than this into the other view cannot be right.
_LEAST_INSIDE_SHARE = 0.25


def check_agreement(pair: StereoPair) -> None:
    """Refuses a pair whose ground truth fits clearly better with the views swapped, or at another scale."""
    known = np.flatnonzero(np.isfinite(pair.truth))
    if len(known) < _FEWEST_KNOWN_PIXELS:
        return
    rows, columns = np.divmod(np.random.default_rng(0).choice(known, _SAMPLES), pair.frame[1])
    shifts = pair.truth[rows, columns]

    def mismatch(reference: np.ndarray, other: np.ndarray, factor: float = 1) -> float:
        """Returns the mean difference in grey level between the sampled pixels and those that they shift to."""
        matched = np.rint((columns - shifts * factor).clip(-1)).astype(int)
        inside = matched >= 0
        if inside.mean() < _LEAST_INSIDE_SHARE:
            return np.inf
        grey = reference[rows[inside], columns[inside]].mean(axis=1)
        other_grey = other[rows[inside], matched[inside]].mean(axis=1)
        # Cameras differ in gain and offset.
        other_adjusted = (other_grey - other_grey.mean()) * grey.std() / (other_grey.std() + 1e-3)
        # Nothing matches better than the rounding to one grey level.
        return float(np.abs(grey - grey.mean() - other_adjusted).mean()) + 1

    given = mismatch(pair.left, pair.right)
    swapped = mismatch(pair.right, pair.left)
    scaled, factor = min((mismatch(pair.left, pair.right, factor), factor) for factor in _FACTORS)
    if swapped < min(_CLEARLY_BETTER * given, scaled):
        raise InputError(
            f"The views of frame {pair.name} are swapped: its ground truth fits the right image. "
            "Exchange the left and right files."
        )
    if scaled < _CLEARLY_BETTER * given:
        wrong = f"{1 / factor:.0f} times too large" if factor < 1 else f"{factor:.0f} times too small"
        raise InputError(
            f"The ground truth of frame {pair.name} does not fit its images: it seems about {wrong}. Give "
            "--disparity-scale, the stored value of one pixel of disparity. It is 256 for 16-bit files, unless given."
        )
