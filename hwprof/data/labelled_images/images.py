"""Labelled images in memory, and their split into training and held-out ones."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageOps

from hwprof.errors import InputError

# A height and a width.
Frame = tuple[int, int]
# The most that one set of images may take in memory.
MOST_BYTES = 4 << 30
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 5000
# A trained network stores the checksums of this many single images of each set that it trained on.
_STORED_CHECKSUMS = 200


@dataclass(frozen=True, eq=False)
class Images:
    """A set of images of one size. `pixels` are N×H×W×3 RGB bytes, and `labels` index the names of the classes."""

    pixels: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Images":
        return Images(self.pixels[chosen], self.labels[chosen])

    @property
    def frame(self) -> Frame:
        return self.pixels.shape[1], self.pixels.shape[2]

    @property
    def checksum(self) -> str:
        """The checksum of the whole set, with its labels."""
        of_labels = zlib.crc32(self.labels.astype("<i8").data)
        return f"{zlib.crc32(np.ascontiguousarray(self.pixels).data, of_labels):08x}"

    def image_checksums(self) -> list[str]:
        """Returns the checksum of each image."""
        return [f"{zlib.crc32(image.tobytes()):08x}" for image in self.pixels]

    @cached_property
    def stored_checksums(self) -> frozenset[str]:
        """The checksums that a network stores of the images it trained on: the set's, and those of a sample.

        The sample is still recognised after the set has changed.
        """
        return frozenset([self.checksum, *sorted(self.image_checksums())[:_STORED_CHECKSUMS]])

    def at(self, frame: Frame) -> "Images":
        """Returns the images scaled and cropped to this size."""
        if frame == self.frame:
            return self
        require_room(len(self), frame)
        return Images(np.stack([fit_to_frame(Image.fromarray(image), frame) for image in self.pixels]), self.labels)

    def split(self) -> tuple["Images", "Images"]:
        """Returns the images to train on and the held-out ones, both shuffled.

        The same share of each class is held out, and the split is the same in every command.
        """
        order = np.random.RandomState(0).permutation(len(self))
        share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(self))
        is_held_out = np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            members = np.flatnonzero(self.labels[order] == label)
            # At least one is held out, provided that one is left to train on.
            count = min(max(round(share * len(members)), 1), len(members) - 1)
            is_held_out[members[:count]] = True
        if not is_held_out.any():
            raise InputError("Each class has one image, so none can be held out. Give more images.")
        return self[order[~is_held_out]], self[order[is_held_out]]


@dataclass(frozen=True, eq=False)
class Labelled:
    """A data set for classification. `test` is the test set that came with it, which no search sees."""

    classes: Sequence[str]
    training: Images
    test: Images | None = None
    warnings: Sequence[str] = ()


def fit_to_frame(image: Image.Image, frame: Frame) -> np.ndarray:
    """Returns the image's pixels, scaled to cover the frame and cropped to the centre."""
    height, width = frame
    return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR))


def require_room(count: int, frame: Frame) -> None:
    """Refuses to hold this many RGB images of this size if they are over the memory limit."""
    if 3 * count * frame[0] * frame[1] > MOST_BYTES:
        raise InputError(
            f"{count:,} images of {frame[0]}x{frame[1]} are over the limit of {MOST_BYTES >> 30} GB in memory. "
            "Give a smaller --frame, or fewer images."
        )
