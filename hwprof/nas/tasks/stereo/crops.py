"""Makes training batches of crops from stereo pairs.

Crops supervise far more pixels a second than the paper's patches, which are crops of 1×1. All sizes and disparities
here are in pixels of the size that the network matches at.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hwprof.data.stereo.pairs import StereoPair
from hwprof.errors import InputError
from hwprof.nas.tasks.stereo.matching.images import moments, shrunken, toned
from hwprof.nas.tasks.stereo.recipes import StereoRecipe
from hwprof.zoo.stereo.genotype import Genotype, Preparation

# The paper's smooth target, by distance from the true disparity. The last value is for all greater distances too.
_PAPER_TARGET = np.array([0.5, 0.2, 0.05, 0], np.float32)
# Stands for a pixel's disparity where it has no match. It is so far from all real ones that its target is all zero.
_NO_MATCH = -len(_PAPER_TARGET)

# The augmentation of prepared crops.
_GREY_SHARE = 0.15
_GAIN_RANGE = (0.9, 1.1)
_OFFSET_RANGE = (-0.1, 0.1)
_PASTED_SHARE = 0.25
_PASTED_OBJECTS = 2
_NARROWEST_OBJECT = 4
# An object's disparity is at least 2 above the crop's greatest, and at most this share of the range.
_FARTHEST_AHEAD_SHARE = 0.2
# Its outline is where smooth noise with this many knots along each side exceeds the level.
_OUTLINE_KNOTS = 3
_OUTLINE_LEVEL = -0.5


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

    def inside(self, image: np.ndarray, preparation: Preparation) -> np.ndarray:
        """Returns the part of a full-size image that shrinks to this window."""
        rows = slice(max(self.top, 0) * preparation.rows, (self.top + self.height) * preparation.rows)
        columns = slice(max(self.left, 0) * preparation.columns, (self.left + self.width) * preparation.columns)
        return image[rows, columns]

    def overhang(self, inside_size: tuple[int, ...]) -> tuple[tuple[int, int], tuple[int, int]]:
        """Returns the rows and the columns to add on each side of the part inside the image, to fill the window."""
        above = max(-self.top, 0)
        before = max(-self.left, 0)
        return (above, self.height - above - inside_size[0]), (before, self.width - before - inside_size[1])


class _View:
    """One camera's image, of which any window can be prepared as the whole would be."""

    def __init__(self, image: np.ndarray) -> None:
        self._image = image
        self._moments = moments(image)
        self._darkest: dict[Preparation, float] = {}

    def prepared(self, window: _Window, preparation: Preparation) -> np.ndarray:
        """Returns the tower's input in a window, with its channels last."""
        if preparation not in self._darkest:
            self._darkest[preparation] = float(shrunken(self._image, preparation).min())
        means = shrunken(window.inside(self._image, preparation), preparation)
        values = toned(means, preparation, *self._moments, self._darkest[preparation]).transpose(1, 2, 0)
        overhang = (*window.overhang(values.shape), (0, 0))
        return np.pad(values, overhang, "edge") if preparation.repeats_edges else np.pad(values, overhang)


def crop_size(recipe: StereoRecipe, genotype: Genotype, disparities: int) -> tuple[int, int]:
    """Returns the height and width of one training image: a left crop and a wider right one, side by side."""
    left_width = recipe.columns + 2 * genotype.reach
    right_width = left_width + genotype.preparation.matched_disparities(disparities) - 1
    return recipe.rows + 2 * genotype.reach, left_width + right_width


class CropSampler:
    """Draws crops around random pixels whose true disparity is within the range."""

    def __init__(self, pairs: Sequence[StereoPair], disparities: int, recipe: StereoRecipe) -> None:
        self.disparities = disparities
        self.recipe = recipe
        self._pairs = [pair for pair in pairs if (np.rint(pair.truth) < disparities).any()]
        if not self._pairs:
            raise InputError(f"No true disparity is below {disparities}. Raise --disparities.")
        # For each pair, the flat indices of the pixels that a crop may be drawn around.
        self._centres = [np.flatnonzero(np.rint(pair.truth) < disparities).astype(np.int32) for pair in self._pairs]
        self._views = [(_View(pair.left), _View(pair.right)) for pair in self._pairs]

    def batch(self, genotype: Genotype, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns training images, and each pixel's target over the disparities.

        The same `rng` gives the same places, whatever the network.
        """
        crops = [self._crop(genotype, crop_rng) for crop_rng in rng.spawn(self.recipe.batch)]
        images = np.stack([image for image, _ in crops])
        truths = np.stack([truth for _, truth in crops])[..., None]
        disparities = np.arange(genotype.preparation.matched_disparities(self.disparities), dtype=np.float32)
        if self.recipe.sharp_target:
            return images, np.maximum(1 - np.abs(disparities - truths), 0)
        distance = np.abs(disparities - np.rint(truths)).astype(np.int16)
        return images, _PAPER_TARGET[np.minimum(distance, len(_PAPER_TARGET) - 1)]

    def _crop(self, genotype: Genotype, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns one training image, and the true disparities of its pixels."""
        preparation = genotype.preparation
        disparities = preparation.matched_disparities(self.disparities)
        index, window = self._random_window(preparation, rng)
        truth = _matched_truth(self._pairs[index].truth, window, preparation)
        # A pixel's match must be within the range, and within the right view.
        has_match = np.rint(truth) <= np.minimum(disparities - 1, window.left + np.arange(window.width))
        truth = np.where(has_match, truth, np.float32(_NO_MATCH))
        left_view, right_view = self._views[index]
        left = left_view.prepared(window.grown(genotype.reach), preparation)
        right = right_view.prepared(window.grown(genotype.reach, extra_left=disparities - 1), preparation)
        if not self.recipe.augments:
            return np.hstack([left, right]), truth

        if rng.random() < _PASTED_SHARE:
            index, window = self._random_window(preparation, rng)
            texture = self._views[index][0].prepared(window.grown(genotype.reach), preparation)
            for _ in range(_PASTED_OBJECTS):
                _paste_object(left, right, truth, texture, rng)
        return np.hstack(_with_random_lighting([left, right], rng)), truth

    def _random_window(self, preparation: Preparation, rng: np.random.Generator) -> tuple[int, _Window]:
        """Returns a pair's index, and pixels around a known one, moved to lie inside the frame if they fit."""
        index = int(rng.integers(len(self._pairs)))
        frame = self._pairs[index].frame
        row, column = divmod(int(rng.choice(self._centres[index])), frame[1])
        height, width = preparation.matched_frame(frame)
        return index, _Window(
            top=max(min(row // preparation.rows - self.recipe.rows // 2, height - self.recipe.rows), 0),
            left=max(min(column // preparation.columns - self.recipe.columns // 2, width - self.recipe.columns), 0),
            height=self.recipe.rows,
            width=self.recipe.columns,
        )


def _matched_truth(truth: np.ndarray, window: _Window, preparation: Preparation) -> np.ndarray:
    """Returns the mean of the known disparities in each block of a window, and NaN where a block has none."""
    inside = window.inside(truth, preparation)
    blocks = np.full((window.height * preparation.rows, window.width * preparation.columns), np.nan, np.float32)
    blocks[: inside.shape[0], : inside.shape[1]] = inside
    known = np.isfinite(blocks)
    size = window.width, window.height
    sums = cv2.resize(np.where(known, blocks, 0), size, interpolation=cv2.INTER_AREA)
    counts = cv2.resize(known.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    return sums / np.where(counts > 0, counts * preparation.columns, np.nan)


def _paste_object(
    left: np.ndarray, right: np.ndarray, truth: np.ndarray, texture: np.ndarray, rng: np.random.Generator
) -> None:
    """Puts a piece of `texture` with a random outline in front of both crops, and corrects their ground truth.

    A laser's ground truth has few points at the edges of objects. A tower that sees none lets objects spread.
    """
    rows, columns = truth.shape
    margin = (left.shape[1] - columns) // 2
    greatest = right.shape[1] - left.shape[1]
    ahead = rng.uniform(2, max(_FARTHEST_AHEAD_SHARE * greatest, 2))
    disparity = min(int(max(truth.max(), 0) + ahead), greatest)
    width = int(rng.integers(_NARROWEST_OBJECT, columns // 3))
    start, texture_start = rng.integers(left.shape[1] - width, size=2)
    noise = rng.normal(size=(_OUTLINE_KNOTS, _OUTLINE_KNOTS))
    outline = cv2.resize(noise, (width, len(left)), interpolation=cv2.INTER_CUBIC) > _OUTLINE_LEVEL

    def paste(crop: np.ndarray, first_column: int) -> np.ndarray:
        """Returns which pixels it covers, in the rows that have a target."""
        covered = np.zeros(crop.shape[:2], bool)
        covered[:, first_column : first_column + width] = outline
        crop[covered] = texture[:, texture_start : texture_start + width][outline]
        return covered[margin : margin + rows]

    in_left = paste(left, start)[:, margin : margin + columns]
    in_right = paste(right, start + greatest - disparity)
    # The object is known as densely as the rest, so that it does not outweigh it.
    is_known = rng.random(truth.shape) < (truth >= 0).mean()
    matches = margin + greatest + np.arange(columns) - np.rint(truth.clip(0)).astype(int)
    truth[np.take_along_axis(in_right, matches, axis=1) | in_left] = _NO_MATCH
    truth[in_left & is_known] = disparity


def _with_random_lighting(crops: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Gives each view a separate gain and offset, as two cameras have. Some pairs lose their colour."""
    if rng.random() < _GREY_SHARE:
        crops = [crop.mean(axis=2, keepdims=True).repeat(crop.shape[2], axis=2) for crop in crops]
    return [crop * np.float32(rng.uniform(*_GAIN_RANGE)) + np.float32(rng.uniform(*_OFFSET_RANGE)) for crop in crops]
