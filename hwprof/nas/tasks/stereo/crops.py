"""Training batches. Crops supervise far more pixels a second than the paper's patches, which are crops of 1×1."""

from collections.abc import Sequence

import numpy as np

from hwprof.data.stereo.pairs import StereoPair
from hwprof.errors import InputError
from hwprof.nas.tasks.stereo.recipes import Recipe

# The paper's smooth target, by distance from the true disparity.
_TARGET = np.array([0.5, 0.2, 0.05, 0], np.float32)
_GREY_SHARE = 0.15


class CropSampler:
    def __init__(self, pairs: Sequence[StereoPair], disparities: int, recipe: Recipe) -> None:
        self.disparities, self.recipe = disparities, recipe
        self._pairs = [pair for pair in pairs if (np.rint(pair.truth) < disparities).any()]
        if not self._pairs:
            raise InputError(f"No true disparity is below {disparities}. Raise --disparities.")
        self._known = [np.flatnonzero(np.rint(pair.truth) < disparities).astype(np.int32) for pair in self._pairs]
        self._statistics = [[(view.mean(), max(view.std(), 1e-3)) for view in (p.left, p.right)] for p in self._pairs]

    def size(self, margin: int) -> tuple[int, int]:
        """Of a left crop and a right one side by side, for a tower that takes `margin` from each side."""
        return self.recipe.rows + 2 * margin, 2 * (self.recipe.columns + 2 * margin) + self.disparities - 1

    def batch(self, margin: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The crops, and each pixel's target. The same `rng` gives the same places, whatever the margin."""
        images, truth = map(np.stack, zip(*(self._crop(margin, rng) for _ in range(self.recipe.batch)), strict=True))
        distance = np.abs(np.arange(self.disparities, dtype=np.int16) - truth[..., None])
        return images, _TARGET[np.minimum(distance, len(_TARGET) - 1)]

    def _crop(self, margin: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index, rows, columns = int(rng.integers(len(self._pairs))), self.recipe.rows, self.recipe.columns
        pair = self._pairs[index]
        row, column = divmod(int(rng.choice(self._known[index])), pair.frame[1])
        top = max(min(row - rows // 2, pair.frame[0] - rows), 0)
        start = max(min(column - columns // 2, pair.frame[1] - columns), 0)
        truth = np.rint(_window(pair.truth, top, start, rows, columns, np.nan))
        matchable = (truth < self.disparities) & (truth <= start + np.arange(columns))
        crops = []
        views = zip((pair.left, pair.right), self._statistics[index], (0, self.disparities - 1), strict=True)
        for view, (mean, deviation), reach in views:
            size = rows + 2 * margin, columns + reach + 2 * margin
            crops.append((_window(view, top - margin, start - reach - margin, *size, mean) - mean) / deviation)
        flip = slice(None, None, rng.choice((1, -1)) if self.recipe.augments else 1)
        image = np.hstack(_relit(crops, rng) if self.recipe.augments else crops).astype(np.float32)
        return image[flip], np.where(matchable, truth, -len(_TARGET)).astype(np.int16)[flip]


def _relit(crops: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Each view gets a gain and an offset of its own, as two cameras have. Some pairs lose their colour."""
    if rng.random() < _GREY_SHARE:
        crops = [crop.mean(axis=2, keepdims=True).repeat(3, axis=2) for crop in crops]
    return [crop * rng.uniform(0.9, 1.1) + rng.uniform(-0.1, 0.1) for crop in crops]


def _window(image: np.ndarray, top: int, left: int, height: int, width: int, outside: float) -> np.ndarray:
    window = np.full((height, width, *image.shape[2:]), outside, np.float32)
    inside = image[max(top, 0) : top + height, max(left, 0) : left + width]
    down, across = max(-top, 0), max(-left, 0)
    window[down : down + inside.shape[0], across : across + inside.shape[1]] = inside
    return window
