"""How a classifier wants its pixels: the one pre-processing step besides resizing."""

import math
from dataclasses import dataclass

import numpy as np

from hwprof.errors import InputError


@dataclass(frozen=True)
class Scaling:
    """A network's input is (byte / 255 − `mean`) / `deviation`, for all channels or for each of R, G and B."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    bgr: bool = False

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """`pixels` are RGB bytes, with the channels last."""
        mean, deviation = np.array(self.mean, np.float32), np.array(self.deviation, np.float32)
        values = (pixels.astype(np.float32) / 255 - mean) / deviation
        return values[..., ::-1] if self.bgr else values


# That of the networks that hwprof trains.
OWN_SCALING = Scaling((0.5,), (0.25,))
_NAMED = {
    "imagenet": Scaling((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "0..1": Scaling((0,), (1,)),
    "-1..1": Scaling((0.5,), (0.5,)),
    "0..255": Scaling((0,), (1 / 255,)),
    "caffe": Scaling((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,), bgr=True),
}
CHOICES = f"{', '.join(_NAMED)}, or MEAN/STD for values from 0 to 1, like 0.5/0.25 or 0.49,0.48,0.45/0.25,0.24,0.26"


def parse_scaling(text: str) -> Scaling:
    if named := _NAMED.get(text.strip().lower()):
        return named
    problem = InputError(f"Unknown --scaling {text!r}. Choose from: {CHOICES}.")
    try:
        mean, deviation = (tuple(map(float, side.split(","))) for side in text.split("/"))
    except ValueError as error:
        raise problem from error
    if (
        not {len(mean), len(deviation)} <= {1, 3}
        or not all(map(math.isfinite, mean + deviation))
        or min(deviation) <= 0
    ):
        raise problem
    if max(mean + deviation) > 1:
        raise InputError(f"--scaling {text} seems to be for values from 0 to 255. Divide its numbers by 255.")
    return Scaling(mean, deviation)
