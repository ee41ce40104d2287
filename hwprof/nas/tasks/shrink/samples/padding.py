"""Tells the real tokens of a text model's inputs from their padding, which nobody reads."""

import re

import numpy as np

from hwprof.nas.tasks.shrink.surgery.model import Arrays

_MASK_NAME = re.compile(r"(attention|input)_?mask", re.IGNORECASE)


def real_tokens(inputs: Arrays, values: np.ndarray) -> np.ndarray | None:
    """Returns which vectors of a calls × batch × tokens × features array are not padding, if an input says so."""
    for name, mask in inputs.items():
        if _MASK_NAME.fullmatch(name) and mask.ndim == 3 and mask.shape == values.shape[:-1] and mask.any():
            return mask != 0
    return None
