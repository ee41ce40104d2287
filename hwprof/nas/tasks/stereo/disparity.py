"""`disparity`: computes and writes the refined disparity maps of a stereo pair, or of a folder of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hwprof.budget import Progress, no_progress
from hwprof.data.outputs import Outputs
from hwprof.data.stereo.images import LARGEST_ENCODED, read_views, write_disparity
from hwprof.data.stereo.layouts import PairFiles, find_pairs, find_views, would_join_the_data
from hwprof.data.stereo.pairs import StereoPair
from hwprof.data.workdir import PathLike, Workdir, as_path
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.graph.loader import model_files
from hwprof.nas.tasks.printed_summary import Summary
from hwprof.nas.tasks.stereo.evaluate import runtime_line, times_table


@dataclass(frozen=True)
class DisparityResult:
    """What `disparity` returns. The times are those of a warm call on the first pair, on this machine.

    Attributes:
        out: The path of the written map, or of the folder of maps.
        picture: The path of the first map's colour picture.
        maps: The path of every map.
        refine: The refinement's steps with commas, or "none".
        needs_scores: Those of the steps that need the scores of all disparities, and not only the map.
        runtime: What ran the network.
        threads: The threads of the network and of the refinement.
        total_ms: The time from two images to the refined map, without reading or writing files.
        network_ms: The part of that which the towers and the correlation took.
        refinement_ms: The part that each step took.
        warnings: What may be wrong with the maps, or misleading about the times.
    """

    out: str
    picture: str
    maps: list[str]
    refine: str
    needs_scores: list[str]
    runtime: str
    threads: int
    total_ms: float
    network_ms: float
    refinement_ms: dict[str, float]
    warnings: list[str]

    def summary(self) -> Summary:
        """Returns what `hwprof disparity` prints."""
        several = f"Wrote {len(self.maps)} maps and their pictures into {self.out}."
        return [
            times_table(self.total_ms, self.network_ms, self.refinement_ms, self.needs_scores),
            runtime_line(self.runtime, self.threads),
            several if len(self.maps) > 1 else f"Wrote {self.maps[0]} and {self.picture}.",
        ]


def disparity(
    model: PathLike,
    left: PathLike,
    right: PathLike | None = None,
    *,
    out: PathLike,
    refine: str | None = None,
    disparities: int | None = None,
    threads: int | None = None,
    force: bool = False,
    overwrite: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> DisparityResult:
    """Writes the refined disparity map of each pair's left view, and a colour picture of it. It needs the `nas` extra.

    Args:
        model: A stereo network as ONNX. A file of `search` or `train` is rebuilt for the size of the images. Any other
            model from two standardised images to a map runs as it is.
        left: The left camera's rectified image, or a folder of them. Without `right`, a folder of pairs.
        right: The right camera's image of the same size, or a folder of them with the same names.
        out: The PNG file to write, or for folders the folder to write NAME.png into. A map is in KITTI's encoding: 16
            bits, with 256 for one pixel and 0 for unknown. Its picture goes beside it, as NAME-colour.png.
        refine: "none", or refinement steps with commas. The default is the one that the model was made for, or
            "median" for a model from elsewhere.
        disparities: A file of `search` or `train` is rebuilt for the range from 0 to one less than this. The default
            is the model's.
        threads: The threads of the network and of the refinement. The default is what the model was searched for, or
            else one for each core.
        force: Whether to go on although the first pair's views seem to be swapped.
        overwrite: Whether a map or a picture may replace a file that is not an unedited earlier output of `disparity`.
        workdir: The work folder, whose stores `out` may not lie in. The default is $HWPROF_WORKDIR, or ./hwprof-work.
        progress: Called with the fraction done and a line of status.

    Returns:
        The paths of the files, and the time of each step.

    Raises:
        InputError: If the model, an image or an option cannot be used, the views seem to be swapped, or the `nas` extra
            is missing.
    """
    require_extra("nas", "cv2", "numba")
    from hwprof.nas.tasks.stereo.matching.opening import open_matcher
    from hwprof.nas.tasks.stereo.opencv.sgbm import refuse_swapped_views
    from hwprof.plots.disparity import write_colours

    pairs, wanted_paths = _pairs_and_maps(Path(left), None if right is None else Path(right), out)
    inputs = [*model_files(as_path(model))]
    for files in pairs:
        inputs += [files.left, files.right, *files.truths.values()]
    maps = Outputs("disparity map", inputs, Workdir(workdir), overwrite)
    pictures = Outputs("colour picture of a map", inputs, Workdir(workdir), overwrite)
    map_paths = [maps.check(path) for path in wanted_paths]
    picture_paths = [pictures.check(path.with_stem(f"{path.stem}-colour")) for path in map_paths]
    if len({*map_paths, *picture_paths}) < 2 * len(pairs):
        raise InputError(f"Two of the pairs in {left} would get files of one name. Rename one of them.")

    with open_matcher(as_path(model), refine, disparities, threads) as matcher:
        warnings = []
        for index, (files, map_path, picture_path) in enumerate(zip(pairs, map_paths, picture_paths, strict=True)):
            progress(index / len(pairs), files.name)
            pair = StereoPair(files.name, *read_views(files.left, files.right))
            if index == 0 and not force:
                refuse_swapped_views(pair)
            refined = matcher(pair).refined
            with maps.writing(map_path) as draft:
                write_disparity(refined, draft)
            with pictures.writing(picture_path) as draft:
                write_colours(refined, draft)
            subject = f"{files.name}: " if len(pairs) > 1 else ""
            warnings += [subject + warning for warning in _map_warnings(pair, refined)]
            if index == 0:
                total_ms, match = matcher.timed(pair)
    return DisparityResult(
        out=str(Path(out)),
        picture=str(picture_paths[0]),
        maps=[str(path) for path in map_paths],
        refine=str(matcher.refinement),
        needs_scores=matcher.refinement.score_steps,
        runtime=matcher.ran_with,
        threads=matcher.runtime.threads,
        total_ms=total_ms,
        network_ms=match.network_ms,
        refinement_ms=match.steps_ms,
        warnings=[*matcher.warnings, *warnings],
    )


def _pairs_and_maps(left: Path, right: Path | None, out: PathLike) -> tuple[list[PairFiles], Sequence[PathLike]]:
    """Returns the pairs that the arguments name, and the path of each one's map."""
    if not left.is_dir():
        if right is None:
            raise InputError(f"{left} is not a folder of pairs. Give a left and a right image, or such a folder.")
        if Path(out).suffix.lower() != ".png":
            raise InputError(f"{out} is not the name of a PNG file. Give --out a name ending in .png.")
        return [PairFiles(str(left), left, right, truths={})], [out]
    folder = Path(out)
    if folder.is_file() or folder.suffix.lower() == ".png":
        raise InputError(f"{left} is a folder, so there is a map for each pair. Give --out the name of a folder.")
    pairs = find_pairs(left, needs_truth=False) if right is None else find_views(left, right)
    if would_join_the_data(folder, pairs):
        raise InputError(f"Maps in {out} would be taken for views or for ground truth. Give --out another folder.")
    return pairs, [folder / f"{files.name.replace('/', '-')}.png" for files in pairs]


def _map_warnings(pair: StereoPair, disparity_map: np.ndarray) -> list[str]:
    warnings = []
    if (pair.left == pair.right).all():
        warnings.append("The two views are the same image, so there is no disparity. Give the right camera's too.")
    beyond_share = (disparity_map > LARGEST_ENCODED).mean()
    if beyond_share > 0:
        warnings.append(f"KITTI's encoding ends at 256 pixels, so {beyond_share:.1%} of the map is marked as unknown.")
    return warnings
