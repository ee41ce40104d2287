"""Labelled images in memory, and their split."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageOps

from hwprof.errors import InputError

Frame = tuple[int, int]
MOST_BYTES = 4 << 30
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 5000
_REMEMBERED = 200


@dataclass(frozen=True, eq=False)
class Images:
    """`pixels` are N×H×W×3 RGB bytes, and `labels` index the names of the classes."""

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
        return f"{zlib.crc32(np.ascontiguousarray(self.pixels).data, zlib.crc32(self.labels.astype('<i8').data)):08x}"

    def own_checksums(self) -> list[str]:
        return [f"{zlib.crc32(image.tobytes()):08x}" for image in self.pixels]

    @cached_property
    def marks(self) -> frozenset[str]:
        """What a network remembers of them. A sample of single images is still recognised after the set has changed."""
        return frozenset([self.checksum, *sorted(self.own_checksums())[:_REMEMBERED]])

    def at(self, frame: Frame) -> "Images":
        if frame == self.frame:
            return self
        require_room(len(self), frame)
        return Images(np.stack([fitted(Image.fromarray(image), frame) for image in self.pixels]), self.labels)

    def split(self) -> tuple["Images", "Images"]:
        """To train on, and held out: the same share of each class, shuffled, and the same in every command."""
        order = np.random.RandomState(0).permutation(len(self))
        share, held = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(self)), np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            places = np.flatnonzero(self.labels[order] == label)
            held[places[: min(max(round(share * len(places)), 1), len(places) - 1)]] = True
        if not held.any():
            raise InputError("Each class has one image, so none can be held out. Give more images.")
        return self[order[~held]], self[order[held]]


@dataclass(frozen=True, eq=False)
class Labelled:
    """`test` is the data's own test set, which no search sees."""

    classes: Sequence[str]
    training: Images
    test: Images | None = None
    warnings: Sequence[str] = ()


def fitted(image: Image.Image, frame: Frame) -> np.ndarray:
    """Scaled to cover the frame, and cropped to the centre."""
    return np.asarray(ImageOps.fit(image, frame[::-1], Image.Resampling.BILINEAR))


def require_room(count: int, frame: Frame) -> None:
    if 3 * count * frame[0] * frame[1] > MOST_BYTES:
        raise InputError(
            f"{count:,} images of {frame[0]}x{frame[1]} are over the limit of {MOST_BYTES >> 30} GB in memory. "
            "Give a smaller --frame, or fewer images."
        )
