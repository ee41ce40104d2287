"""Training batches: crops, which supervise far more pixels a second than the paper's single patches."""

from collections.abc import Sequence

import numpy as np

from hwprof.data.stereo import StereoPair

HEIGHT, WIDTH, BATCH = 12, 160, 3
# The paper's smooth target, by distance from the true disparity.
_TARGET = np.array([0.5, 0.2, 0.05, 0], np.float32)


class CropSampler:
    def __init__(self, pairs: Sequence[StereoPair], disparities: int) -> None:
        self._pairs, self.disparities = pairs, disparities
        self._known = [np.flatnonzero(np.isfinite(pair.truth)).astype(np.int32) for pair in pairs]
        self._statistics = [[(image.mean(), max(image.std(), 1e-3)) for image in (p.left, p.right)] for p in pairs]

    def batch(self, margin: int, rng: np.random.Generator) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """Left and right crops for a tower that takes `margin` from each side, and each pixel's target."""
        left, right, truth = map(np.stack, zip(*(self._crop(margin, rng) for _ in range(BATCH)), strict=True))
        distance = np.abs(np.arange(self.disparities, dtype=np.int16) - truth[..., None])
        return (left, right), _TARGET[np.minimum(distance, len(_TARGET) - 1)]

    def _crop(self, margin: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        index = int(rng.integers(len(self._pairs)))
        pair = self._pairs[index]
        row, column = divmod(int(rng.choice(self._known[index])), pair.frame[1])
        top = max(min(row - HEIGHT // 2, pair.frame[0] - HEIGHT), 0)
        start = max(min(column - WIDTH // 2, pair.frame[1] - WIDTH), 0)
        truth = np.rint(_window(pair.truth, top, start, HEIGHT, WIDTH, np.nan))
        matchable = (truth < self.disparities) & (truth <= start + np.arange(WIDTH))
        crops = []
        views = zip((pair.left, pair.right), self._statistics[index], (0, self.disparities - 1), strict=True)
        for image, (mean, deviation), reach in views:
            size = HEIGHT + 2 * margin, WIDTH + reach + 2 * margin
            crop = (_window(image, top - margin, start - reach - margin, *size, mean) - mean) / deviation
            crops.append((crop * rng.uniform(0.9, 1.1) + rng.uniform(-0.1, 0.1)).astype(np.float32))
        flip = slice(None, None, rng.choice((1, -1)))
        return crops[0][flip], crops[1][flip], np.where(matchable, truth, -len(_TARGET)).astype(np.int16)[flip]


def _window(image: np.ndarray, top: int, left: int, height: int, width: int, outside: float) -> np.ndarray:
    window = np.full((height, width, *image.shape[2:]), outside, np.float32)
    inside = image[max(top, 0) : top + height, max(left, 0) : left + width]
    down, across = max(-top, 0), max(-left, 0)
    window[down : down + inside.shape[0], across : across + inside.shape[1]] = inside
    return window
