"""Stereo pairs with ground truth: KITTI 2015, and the Middlebury scene in scikit-image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from hwprof.errors import InputError
from hwprof.extras import require_extra

_MOST_HELD_OUT = 8
_HELD_OUT_BAND = (0.4, 0.65)
# The leaderboard's ground truth comes first.
_KITTI_TRUTHS = ("disp_occ_0", "disp_noc_0")


@dataclass(frozen=True)
class StereoPair:
    """Images are height × width × RGB bytes. `truth` is the left view's disparity in pixels, NaN where unknown."""

    name: str
    left: np.ndarray
    right: np.ndarray
    truth: np.ndarray

    @property
    def frame(self) -> tuple[int, int]:
        return self.left.shape[0], self.left.shape[1]

    def rows(self, start: int, stop: int) -> "StereoPair":
        band = slice(start, stop)
        return StereoPair(f"{self.name} rows {start}-{stop - 1}", self.left[band], self.right[band], self.truth[band])


def read_pairs(folder: Path | None, names: Sequence[str] = ()) -> list[StereoPair]:
    """The named pairs of a KITTI 2015 folder, or all of them. Without a folder, Middlebury's Motorcycle."""
    if folder is None:
        require_extra("nas", "skimage")
        from skimage.data import stereo_motorcycle

        _choose(["motorcycle"], names)
        left, right, truth = stereo_motorcycle()
        return [StereoPair("motorcycle", left, right, np.where(np.isfinite(truth), truth, np.nan))]
    root = folder / "training" if (folder / "training").is_dir() else folder
    truths = {path.stem: path for kind in reversed(_KITTI_TRUTHS) for path in (root / kind).glob("[!.]*.png")}
    if not truths:
        problem = "has no ground truth" if folder.is_dir() else "is not a folder"
        raise InputError(
            f"{folder} {problem}. Give a KITTI 2015 folder that holds training/image_2, training/image_3, "
            "and training/disp_occ_0 or training/disp_noc_0."
        )
    return [_read_kitti_pair(root, truths[name]) for name in _choose(sorted(truths), names)]


def split_pairs(pairs: Sequence[StereoPair], names: Sequence[str] = ()) -> tuple[list[StereoPair], list[StereoPair]]:
    """Training and held-out pairs: those named, else the last quarter, since neighbouring frames show one street."""
    if len(pairs) == 1 and not names:
        pair = pairs[0]
        top, bottom = (round(share * pair.frame[0]) for share in _HELD_OUT_BAND)
        training, held_out = [pair.rows(0, top), pair.rows(bottom, pair.frame[0])], [pair.rows(top, bottom)]
    else:
        known = [pair.name for pair in pairs]
        chosen = _choose(known, names) if names else known[-min(-(-len(pairs) // 4), _MOST_HELD_OUT) :]
        training, held_out = ([pair for pair in pairs if (pair.name in chosen) == out] for out in (False, True))
    training, held_out = ([pair for pair in side if np.isfinite(pair.truth).any()] for side in (training, held_out))
    if not training or not held_out:
        raise InputError("Both training and scoring need ground truth. Add frames, or hold out other ones.")
    return training, held_out


def _choose(known: Sequence[str], names: Sequence[str]) -> list[str]:
    """KITTI's frame 000150_10 also answers to its file name, and to 000150 and 150."""
    spellings = {name.partition("_")[0].lstrip("0"): name for name in known} | {n.lstrip("0"): n for n in known}
    chosen = []
    for name in names:
        spelling = name.strip().removesuffix(".png").lstrip("0")
        if spelling not in spellings or not name.strip():
            raise InputError(f"There is no frame {name!r} with ground truth. Choose from {known[0]} to {known[-1]}.")
        chosen.append(spellings[spelling])
    return list(dict.fromkeys(chosen or known))


def _read_kitti_pair(root: Path, truth_path: Path) -> StereoPair:
    left, right = (_read_image(root / side / truth_path.name, "RGB") for side in ("image_2", "image_3"))
    stored = _read_image(truth_path, None)
    if stored.ndim != 2 or stored.dtype.itemsize < 2:
        raise InputError(f"{truth_path} is not a 16-bit grey PNG. Use KITTI's encoding: disparity times 256.")
    if not left.shape == right.shape == (*stored.shape, 3):
        raise InputError(f"The images and ground truth of frame {truth_path.stem} differ in size. Copy them again.")
    return StereoPair(truth_path.stem, left, right, np.where(stored > 0, stored / 256, np.nan).astype(np.float32))


def _read_image(path: Path, mode: str | None) -> np.ndarray:
    try:
        with Image.open(path) as image:
            return np.asarray(image.convert(mode) if mode else image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}). Copy it again, or remove its frame.") from error
