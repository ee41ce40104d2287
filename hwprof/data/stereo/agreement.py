"""Checks that a pair's ground truth fits its images, which finds swapped views and wrong scales."""

import numpy as np

from hwprof.data.stereo.pairs import StereoPair
from hwprof.errors import InputError

_SAMPLES, _FEWEST_SAMPLES = 4000, 200
_FACTORS = (1 / 256, 1 / 16, 1 / 8, 1 / 4, 1 / 3, 1 / 2, 2, 3, 4, 8, 16, 32, 64, 128, 256)
# Another reading must match this much better than the given one to be believed.
_CLEARLY = 0.6


def check_agreement(pair: StereoPair) -> None:
    known = np.flatnonzero(np.isfinite(pair.truth))
    if len(known) < _FEWEST_SAMPLES:
        return
    rows, columns = np.divmod(np.random.default_rng(0).choice(known, _SAMPLES), pair.frame[1])
    shifts = pair.truth[rows, columns]

    def mismatch(own: np.ndarray, other: np.ndarray, factor: float = 1) -> float:
        matched = np.rint((columns - shifts * factor).clip(-1)).astype(int)
        if (inside := matched >= 0).mean() < 0.25:
            return np.inf
        ours, theirs = (view[rows[inside], at[inside]].mean(axis=1) for view, at in ((own, columns), (other, matched)))
        # Cameras differ in gain and offset, and nothing matches better than a grey level's rounding.
        return (
            float(np.abs(ours - ours.mean() - (theirs - theirs.mean()) * ours.std() / (theirs.std() + 1e-3)).mean()) + 1
        )

    given, swapped = mismatch(pair.left, pair.right), mismatch(pair.right, pair.left)
    scaled, factor = min((mismatch(pair.left, pair.right, factor), factor) for factor in _FACTORS)
    if swapped < min(_CLEARLY * given, scaled):
        raise InputError(
            f"The views of frame {pair.name} are swapped: its ground truth fits the right image. "
            "Exchange the left and right files."
        )
    if scaled < _CLEARLY * given:
        wrong = f"{1 / factor:.0f} times too large" if factor < 1 else f"{factor:.0f} times too small"
        raise InputError(
            f"The ground truth of frame {pair.name} does not fit its images: it seems about {wrong}. Give "
            "--disparity-scale, the stored value of one pixel of disparity. It is 256 for 16-bit files, unless given."
        )
