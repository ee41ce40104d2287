"""The scaling of pixels to a classifier's input, which is the only pre-processing besides resizing."""

import math
from dataclasses import dataclass

import numpy as np

from hwprof.errors import InputError


@dataclass(frozen=True)
class Scaling:
    """The scaling (byte / 255 − `mean`) / `deviation`, with one number for all channels or one for each of R, G and B.

    With `bgr`, the channels are then reversed.
    """

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    bgr: bool = False

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the float32 input for RGB bytes. The channels are last in both."""
        mean = np.array(self.mean, np.float32)
        deviation = np.array(self.deviation, np.float32)
        values = (pixels.astype(np.float32) / 255 - mean) / deviation
        return values[..., ::-1] if self.bgr else values


# That of the networks that hwprof trains.
HWPROF_SCALING = Scaling(mean=(0.5,), deviation=(0.25,))
_NAMED = {
    "imagenet": Scaling(mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)),
    "0..1": Scaling(mean=(0,), deviation=(1,)),
    "-1..1": Scaling(mean=(0.5,), deviation=(0.5,)),
    "0..255": Scaling(mean=(0,), deviation=(1 / 255,)),
    "caffe": Scaling(mean=(123.68 / 255, 116.779 / 255, 103.939 / 255), deviation=(1 / 255,), bgr=True),
}
SCALING_CHOICES = (
    f"{', '.join(_NAMED)}, or MEAN/STD for values from 0 to 1, like 0.5/0.25 or 0.49,0.48,0.45/0.25,0.24,0.26"
)


def parse_scaling(text: str) -> Scaling:
    """Returns the scaling that --scaling gives, as a name or as MEAN/STD."""
    if named := _NAMED.get(text.strip().lower()):
        return named
    unknown = InputError(f"Unknown --scaling {text!r}. Choose from: {SCALING_CHOICES}.")
    try:
        mean_text, deviation_text = text.split("/")
        mean = _parse_channels(mean_text)
        deviation = _parse_channels(deviation_text)
    except ValueError as error:
        raise unknown from error
    if min(deviation) <= 0:
        raise unknown
    if max(mean + deviation) > 1:
        raise InputError(f"--scaling {text} seems to be for values from 0 to 255. Divide its numbers by 255.")
    return Scaling(mean, deviation)


def _parse_channels(text: str) -> tuple[float, ...]:
    numbers = tuple(float(number) for number in text.split(","))
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{text!r} is not one or three finite numbers.")
    return numbers
