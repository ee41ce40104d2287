"""A model's image input: filling it from pictures, and resizing it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from hwprof.data.image_file import SUFFIXES, as_rgb_bytes, read_header, read_image, white_level
from hwprof.data.labelled_images.images import Frame, fit_to_frame
from hwprof.graph.ops import Shape
from hwprof.nas.tasks.classification.scaling import Scaling
from hwprof.nas.tasks.shrink.surgery.model import Arrays

_CHANNEL_COUNTS = (1, 3)
_SHORTEST_SIDE = 16


@dataclass(frozen=True)
class ImageInput:
    """An input that is a batch of grey or RGB images. `axes` are those of their height and width."""

    name: str
    shape: Shape
    axes: tuple[int, int]

    @classmethod
    def among(cls, shapes: Mapping[str, Shape]) -> "ImageInput | None":
        """Returns the input of a model that takes one batch of images and nothing else."""
        for name, shape in shapes.items():
            if len(shapes) == 1 and len(shape) == 4:
                for channel_axis, axes in ((1, (2, 3)), (3, (1, 2))):
                    if shape[channel_axis] in _CHANNEL_COUNTS and min(shape[axis] for axis in axes) >= _SHORTEST_SIDE:
                        return cls(name, shape, axes)
        return None

    @property
    def frame(self) -> Frame:
        return self.shape[self.axes[0]], self.shape[self.axes[1]]

    def shape_at(self, frame: Frame) -> Shape:
        """Returns the input's shape for images of another size."""
        sides = dict(zip(self.axes, frame, strict=True))
        return tuple(sides.get(axis, size) for axis, size in enumerate(self.shape))

    def resized(self, inputs: Arrays, frame: Frame) -> Arrays:
        """Returns the inputs with the images at another size, by Pillow's bilinear filter."""
        images = inputs[self.name]
        first_axis, second_axis = self.axes[0] - 1, self.axes[1] - 1
        down, across = (_bilinear_weights(old, new) for old, new in zip(self.frame, frame, strict=True))
        entry_shape = self.shape_at(frame)[1:]
        resized = np.empty((*images.shape[: -len(entry_shape)], *entry_shape), images.dtype)
        for index in np.ndindex(images.shape[: -len(entry_shape)]):
            planes = down.T @ np.moveaxis(images[index], (first_axis, second_axis), (1, 2)) @ across
            planes = planes if images.dtype.kind == "f" else np.rint(planes)
            resized[index] = np.moveaxis(planes, (1, 2), (first_axis, second_axis))
        return {self.name: resized}

    def from_pixels(self, pixels: np.ndarray, scaling: Scaling) -> np.ndarray:
        """Returns one entry of the batch for each of N×H×W×3 images of bytes, which have the input's size."""
        channels_first = self.axes == (2, 3)
        entries = np.empty((len(pixels), *self.shape[1:]), np.float32)
        for entry, image in zip(entries, pixels, strict=True):
            values = scaling(image)
            if self.shape[1 if channels_first else 3] == 1:
                values = values @ np.array([[0.299], [0.587], [0.114]])  # The luma of ITU-R 601, as Pillow has it.
            entry[...] = values.transpose(2, 0, 1) if channels_first else values
        return entries


def _bilinear_weights(old: int, new: int) -> np.ndarray:
    """Returns what each of `old` pixels in a line gives to each of `new` ones."""
    return np.asarray(Image.fromarray(np.eye(old, dtype=np.float32)).resize((new, old), Image.Resampling.BILINEAR))


def image_files(folder: Path) -> list[Path]:
    """Returns the images in a folder and below it, without hidden ones."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in SUFFIXES and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


def read_pixels(paths: list[Path], frame: Frame) -> np.ndarray:
    """Returns the images as N×H×W×3 bytes, each scaled to cover the frame and cropped to its centre."""
    deep = [path for path in paths if read_header(path)[1]]
    white = white_level(max((float(read_image(path).max()) for path in deep), default=255))
    return np.stack([fit_to_frame(Image.fromarray(as_rgb_bytes(read_image(path), white)), frame) for path in paths])
