"""Makes training batches of crops from stereo pairs.

Crops supervise far more pixels a second than the paper's patches, which are crops of 1×1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hwprof.data.stereo.pairs import StereoPair
from hwprof.errors import InputError
from hwprof.nas.tasks.stereo.recipes import StereoRecipe

# The paper's smooth target, by distance from the true disparity. The last value is for all greater distances too.
_TARGET = np.array([0.5, 0.2, 0.05, 0], np.float32)
# Stands for a pixel's disparity where it has no match. It is so far from all real ones that its target is all zero.
_NO_MATCH = -len(_TARGET)
# Keeps a view of one colour from being divided by zero.
_LEAST_DEVIATION = 1e-3

# The augmentation of standardised crops.
_GREY_SHARE = 0.15
_GAIN_RANGE = (0.9, 1.1)
_OFFSET_RANGE = (-0.1, 0.1)


class _Window(NamedTuple):
    """A rectangle of pixels, which may reach past the edges of an image."""

    top: int
    left: int
    height: int
    width: int

    def grown(self, margin: int, extra_left: int = 0) -> "_Window":
        """Returns it with `margin` more pixels on each side, and `extra_left` further columns on its left."""
        return _Window(
            top=self.top - margin,
            left=self.left - extra_left - margin,
            height=self.height + 2 * margin,
            width=self.width + extra_left + 2 * margin,
        )

    def cut_from(self, image: np.ndarray, outside: float) -> np.ndarray:
        """Returns an image's pixels in it as float32, with the value `outside` past the edges."""
        pixels = np.full((self.height, self.width, *image.shape[2:]), outside, np.float32)
        inside = image[max(self.top, 0) : self.top + self.height, max(self.left, 0) : self.left + self.width]
        first_row = max(-self.top, 0)
        first_column = max(-self.left, 0)
        pixels[first_row : first_row + inside.shape[0], first_column : first_column + inside.shape[1]] = inside
        return pixels


class _View:
    """One camera's image, with the mean and the deviation that standardise it."""

    def __init__(self, image: np.ndarray) -> None:
        self._image = image
        self._mean = image.mean()
        self._deviation = max(image.std(), _LEAST_DEVIATION)

    def standardised(self, window: _Window) -> np.ndarray:
        """Returns the standardised pixels in a window, with zeros past the image's edges."""
        return (window.cut_from(self._image, outside=self._mean) - self._mean) / self._deviation


class CropSampler:
    """Draws crops around random pixels whose true disparity is within the range.

    A `margin` is the number of pixels that the tower needs on each side of those that get a target.
    """

    def __init__(self, pairs: Sequence[StereoPair], disparities: int, recipe: StereoRecipe) -> None:
        self.disparities = disparities
        self.recipe = recipe
        self._pairs = [pair for pair in pairs if (np.rint(pair.truth) < disparities).any()]
        if not self._pairs:
            raise InputError(f"No true disparity is below {disparities}. Raise --disparities.")
        # For each pair, the flat indices of the pixels that a crop may be drawn around.
        self._centres = [np.flatnonzero(np.rint(pair.truth) < disparities).astype(np.int32) for pair in self._pairs]
        self._views = [(_View(pair.left), _View(pair.right)) for pair in self._pairs]

    def size(self, margin: int) -> tuple[int, int]:
        """Returns the height and width of one training image: a left crop and a wider right one, side by side."""
        height = self.recipe.rows + 2 * margin
        left_width = self.recipe.columns + 2 * margin
        right_width = left_width + self.disparities - 1
        return height, left_width + right_width

    def batch(self, margin: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns training images, and each pixel's target over the disparities.

        The same `rng` gives the same places, whatever the margin.
        """
        crops = [self._crop(margin, rng) for _ in range(self.recipe.batch)]
        images = np.stack([image for image, _ in crops])
        truths = np.stack([truth for _, truth in crops])
        distance = np.abs(np.arange(self.disparities, dtype=np.int16) - truths[..., None])
        return images, _TARGET[np.minimum(distance, len(_TARGET) - 1)]

    def _crop(self, margin: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns one training image, and the whole true disparities of its pixels."""
        index = int(rng.integers(len(self._pairs)))
        pair = self._pairs[index]
        window = self._window_around(int(rng.choice(self._centres[index])), pair)
        truth = np.rint(window.cut_from(pair.truth, outside=np.nan))
        # A pixel's match must be within the range, and within the right view.
        has_match = (truth < self.disparities) & (truth <= window.left + np.arange(window.width))
        truth = np.where(has_match, truth, _NO_MATCH).astype(np.int16)
        left, right = self._views[index]
        crops = [
            left.standardised(window.grown(margin)),
            right.standardised(window.grown(margin, extra_left=self.disparities - 1)),
        ]
        row_step = 1
        if self.recipe.augments:
            row_step = rng.choice((1, -1))  # Half of the crops are upside down.
            crops = _with_random_lighting(crops, rng)
        image = np.hstack(crops).astype(np.float32)
        return image[::row_step], truth[::row_step]

    def _window_around(self, flat_index: int, pair: StereoPair) -> _Window:
        """Returns the pixels that get a target: centred on one, but moved to lie inside the frame if they fit."""
        height, width = pair.frame
        row, column = divmod(flat_index, width)
        return _Window(
            top=max(min(row - self.recipe.rows // 2, height - self.recipe.rows), 0),
            left=max(min(column - self.recipe.columns // 2, width - self.recipe.columns), 0),
            height=self.recipe.rows,
            width=self.recipe.columns,
        )


def _with_random_lighting(crops: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Gives each view a separate gain and offset, as two cameras have. Some pairs lose their colour."""
    if rng.random() < _GREY_SHARE:
        crops = [crop.mean(axis=2, keepdims=True).repeat(3, axis=2) for crop in crops]
    return [crop * rng.uniform(*_GAIN_RANGE) + rng.uniform(*_OFFSET_RANGE) for crop in crops]
