"""`disparity`: the refined map of one pair."""

from dataclasses import dataclass
from pathlib import Path

from hwprof.data.outputs import Outputs
from hwprof.data.stereo.images import LARGEST_ENCODED, read_views, write_disparity
from hwprof.data.stereo.pairs import StereoPair
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.graph.loader import model_files


@dataclass(frozen=True)
class DisparityFiles:
    """The times are those of this machine's CPU. `needs_scores` has the steps that need more than the disparity map."""

    out: str
    picture: str
    refine: str
    needs_scores: list[str]
    network_ms: float
    refinement_ms: dict[str, float]
    warnings: list[str]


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
) -> DisparityFiles:
    """Writes the left view's map to `out` in KITTI's 16-bit encoding, and a colour picture beside it.

    Views that seem to be swapped are refused, unless `force`.
    """
    require_extra("nas", "cv2")
    from hwprof.nas.tasks.stereo.matching import open_matcher
    from hwprof.nas.tasks.stereo.sgbm import check_order
    from hwprof.plots.disparity import write_colours

    if Path(out).suffix.lower() != ".png":
        raise InputError(f"{out} is not the name of a PNG file. Give --out a name ending in .png.")
    inputs = [*model_files(Path(model)), left, right]
    maps = Outputs("disparity map", inputs, Workdir(workdir), overwrite)
    pictures = Outputs("colour picture of a map", inputs, Workdir(workdir), overwrite)
    out = maps.check(out)
    picture = pictures.check(out.with_stem(f"{out.stem}-colour"))
    matcher = open_matcher(Path(model), refine, disparities)
    pair = StereoPair(str(left), *read_views(Path(left), Path(right)))
    if not force:
        check_order(pair)
    match, warnings = matcher(pair), []
    with maps.writing(out) as draft:
        write_disparity(match.refined, draft)
    with pictures.writing(picture) as draft:
        write_colours(match.refined, draft)
    if (pair.left == pair.right).all():
        warnings.append("The two views are the same image, so there is no disparity. Give the right camera's too.")
    if (beyond := (match.refined > LARGEST_ENCODED).mean()) > 0:
        warnings.append(f"KITTI's encoding ends at 256 pixels, so {beyond:.1%} of the map is marked as unknown.")
    times = match.network_ms, match.steps_ms
    return DisparityFiles(
        str(out), str(picture), str(matcher.refinement), matcher.refinement.needing_scores, *times, warnings
    )
