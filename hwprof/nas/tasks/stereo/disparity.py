"""`disparity`: computes and writes the refined disparity map of one stereo pair."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hwprof.data.outputs import Outputs
from hwprof.data.stereo.images import LARGEST_ENCODED, read_views, write_disparity
from hwprof.data.stereo.pairs import StereoPair
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.graph.loader import model_files
from hwprof.nas.tasks.printed_summary import Summary
from hwprof.nas.tasks.stereo.evaluate import times_table


@dataclass(frozen=True)
class DisparityResult:
    """What `disparity` returns. The times are those of this machine's CPU.

    Attributes:
        out: The path of the written map.
        picture: The path of its colour picture.
        refine: The refinement's steps with commas, or "none".
        needs_scores: Those of the steps that need the scores of all disparities, and not only the map.
        network_ms: The time that the network took in ONNX Runtime.
        refinement_ms: The time that each step took.
        warnings: What may be wrong with the map.
    """

    out: str
    picture: str
    refine: str
    needs_scores: list[str]
    network_ms: float
    refinement_ms: dict[str, float]
    warnings: list[str]

    def summary(self) -> Summary:
        """Returns what `hwprof disparity` prints."""
        return [
            times_table(self.network_ms, self.refinement_ms, self.needs_scores),
            f"Wrote {self.out} and {self.picture}.",
        ]


def disparity(
    model: PathLike,
    left: PathLike,
    right: PathLike,
    *,
    out: PathLike,
    refine: str | None = None,
    disparities: int | None = None,
    force: bool = False,
    overwrite: bool = False,
    workdir: PathLike | None = None,
) -> DisparityResult:
    """Writes the refined disparity map of a pair's left view, and a colour picture of it. This needs the `nas` extra.

    Args:
        model: A stereo network as ONNX. A file of `search` or `train` is rebuilt for the size of the images. Any other
            model from two standardised images to a map runs as it is.
        left: The left camera's rectified image.
        right: The right camera's, of the same size.
        out: The PNG file to write, in KITTI's encoding: 16 bits, with 256 for one pixel and 0 for unknown. The picture
            goes beside it, as NAME-colour.png.
        refine: "none", or refinement steps with commas. The default is the one that the model was made for, or
            "median" for a model from elsewhere.
        disparities: A file of `search` or `train` is rebuilt for the range from 0 to one less than this. The default
            is the model's.
        force: Whether to go on although the views seem to be swapped.
        overwrite: Whether the map and the picture may replace files that are not unedited earlier outputs of
            `disparity`.
        workdir: The work folder, whose stores `out` may not lie in. The default is $HWPROF_WORKDIR, or ./hwprof-work.

    Returns:
        The paths of the two files, and the time of each step.

    Raises:
        InputError: If the model, an image or an option cannot be used, the views seem to be swapped, or the `nas` extra
            is missing.
    """
    require_extra("nas", "cv2")
    from hwprof.nas.tasks.stereo.matching import open_matcher
    from hwprof.nas.tasks.stereo.sgbm import refuse_swapped_views
    from hwprof.plots.disparity import write_colours

    if Path(out).suffix.lower() != ".png":
        raise InputError(f"{out} is not the name of a PNG file. Give --out a name ending in .png.")
    inputs = [*model_files(Path(model)), left, right]
    maps = Outputs("disparity map", inputs, Workdir(workdir), overwrite)
    pictures = Outputs("colour picture of a map", inputs, Workdir(workdir), overwrite)
    map_path = maps.check(out)
    picture_path = pictures.check(map_path.with_stem(f"{map_path.stem}-colour"))

    matcher = open_matcher(Path(model), refine, disparities)
    left_view, right_view = read_views(Path(left), Path(right))
    pair = StereoPair(str(left), left_view, right_view)
    if not force:
        refuse_swapped_views(pair)
    match = matcher(pair)
    with maps.writing(map_path) as draft:
        write_disparity(match.refined, draft)
    with pictures.writing(picture_path) as draft:
        write_colours(match.refined, draft)
    return DisparityResult(
        out=str(map_path),
        picture=str(picture_path),
        refine=str(matcher.refinement),
        needs_scores=matcher.refinement.score_steps,
        network_ms=match.network_ms,
        refinement_ms=match.steps_ms,
        warnings=_map_warnings(pair, match.refined),
    )


def _map_warnings(pair: StereoPair, disparity_map: np.ndarray) -> list[str]:
    warnings = []
    if (pair.left == pair.right).all():
        warnings.append("The two views are the same image, so there is no disparity. Give the right camera's too.")
    beyond_share = (disparity_map > LARGEST_ENCODED).mean()
    if beyond_share > 0:
        warnings.append(f"KITTI's encoding ends at 256 pixels, so {beyond_share:.1%} of the map is marked as unknown.")
    return warnings
