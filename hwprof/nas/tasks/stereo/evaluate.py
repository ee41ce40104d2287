"""Evaluates a stereo network: its errors, raw and refined, beside those of OpenCV's SGBM in the same time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hwprof.data.outputs import Outputs
from hwprof.data.stereo.metrics import Errors
from hwprof.data.stereo.pairs import StereoPair
from hwprof.data.stereo.reading import PairFolder
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.nas.tasks.description import EvaluationRequest
from hwprof.nas.tasks.printed_summary import Summary
from hwprof.tables import Table
from hwprof.units import milliseconds

# OpenCV is tuned on at most this many frames, unless the user names them, and on at most about this many pixels.
_MOST_TUNING_FRAMES = 8
_MOST_TUNING_PIXELS = 6_000_000
# The share of the progress bar that tuning takes.
_TUNING_PROGRESS_SHARE = 0.7


@dataclass(frozen=True)
class FrameScore:
    """One frame's D1 errors, in percent of its pixels that have ground truth.

    Attributes:
        name: The frame's name.
        d1_raw: The error of the network's map.
        d1_refined: The error after the refinement.
        d1_sgbm: The error of OpenCV's SGBM, as tuned for all frames.
    """

    name: str
    d1_raw: float
    d1_refined: float
    d1_sgbm: float


@dataclass(frozen=True)
class SgbmScore:
    """One of OpenCV's settings in words, with its time a frame and its D1 on the scored frames."""

    setting: str
    total_ms: float
    d1: float


@dataclass(frozen=True)
class StereoEvaluation:
    """What `evaluate` returns for a stereo network.

    D1 is KITTI's error: the percentage of the pixels with ground truth that are off by over 3 pixels and over 5%. It is
    pooled over the frames, each of which gives its widest ground truth: `occ` if it has that, and else `noc`.
    The times are those of warm calls on the first frame, on this machine.

    Attributes:
        d1_raw: The error of the network's maps.
        d1_refined: The error after the refinement.
        d1_sgbm: The error of OpenCV's SGBM, at its best setting within `total_ms`, or else at its fastest.
        errors: All errors, by region (`noc`, `occ`) and then by method (`raw`, `refined`, `sgbm`).
        frames: The errors of each frame that has ground truth.
        refine: The refinement's steps with commas, or "none".
        needs_scores: Those of the steps that need the scores of all disparities, and not only the map.
        disparities: The size of the range that SGBM searched. It is the network's too, if that is one of hwprof's.
        runtime: What ran the network.
        threads: The threads of the network, the refinement and SGBM.
        total_ms: The time from two images to the refined map.
        network_ms: The part of that which the towers and the correlation took.
        refinement_ms: The part that each step took.
        sgbm_ms: The time that SGBM took, from two images to a map without gaps.
        sgbm_setting: Its setting, in words.
        sgbm_tuned_on: The names of the frames that chose that setting.
        sgbm_front: Its settings that no other beat in both time and error on those frames, fastest first.
        plot: The path of the plot of error against time, if one was asked for.
        warnings: What may make these figures misleading.
    """

    d1_raw: float
    d1_refined: float
    d1_sgbm: float
    errors: dict[str, dict[str, Errors]]
    frames: list[FrameScore]
    refine: str
    needs_scores: list[str]
    disparities: int
    runtime: str
    threads: int
    total_ms: float
    network_ms: float
    refinement_ms: dict[str, float]
    sgbm_ms: float
    sgbm_setting: str
    sgbm_tuned_on: list[str]
    sgbm_front: list[SgbmScore]
    plot: str | None
    warnings: list[str]

    def summary(self) -> Summary:
        """Returns what `hwprof evaluate` prints."""
        return [
            self._frames_table(),
            "",
            self._regions_table(),
            "",
            times_table(self.total_ms, self.network_ms, self.refinement_ms, self.needs_scores),
            runtime_line(self.runtime, self.threads),
            f"OpenCV's SGBM took {milliseconds(self.sgbm_ms)} ms a frame, over {self.disparities} disparities: "
            f"{self.sgbm_setting}.",
            f"That setting was tuned for the network's time on {', '.join(self.sgbm_tuned_on)}.",
            *([f"Wrote {self.plot}."] if self.plot else []),
        ]

    def _frames_table(self) -> Table:
        pooled = FrameScore("all", d1_raw=self.d1_raw, d1_refined=self.d1_refined, d1_sgbm=self.d1_sgbm)
        rows = [
            [score.name, *_percentages(score.d1_raw, score.d1_refined, score.d1_sgbm)]
            for score in (*self.frames, pooled)
        ]
        return Table(("D1", "raw", "refined", "SGBM"), rows, align="<>>>")

    def _regions_table(self) -> Table:
        rows = []
        for region, by_method in self.errors.items():
            for method, errors in by_method.items():
                figures = _percentages(errors.d1, errors.over_2px, errors.over_3px, errors.over_4px, errors.over_5px)
                rows.append([region, method.replace("sgbm", "SGBM"), *figures])
        return Table(("pixels", "", "D1", ">2 px", ">3 px", ">4 px", ">5 px"), rows, align="<<>>>>>")


def _percentages(*values: float) -> list[str]:
    return [f"{value:.2f}%" for value in values]


def times_table(
    total_ms: float, network_ms: float, refinement_ms: Mapping[str, float], needs_scores: Sequence[str]
) -> Table:
    """Returns a table of the time of each part of the path, with what a refinement step needs."""
    images_ms = max(total_ms - network_ms - sum(refinement_ms.values()), 0)
    rows = [("preparing and enlarging", milliseconds(images_ms), ""), ("network", milliseconds(network_ms), "")]
    for step, step_ms in refinement_ms.items():
        needs = "the scores of all disparities" if step in needs_scores else "the map"
        rows.append((step, milliseconds(step_ms), needs))
    rows.append(("total", milliseconds(total_ms), ""))
    return Table(("step", "ms", "needs from the device"), rows, align="<><")


def runtime_line(runtime: str, threads: int) -> str:
    """Returns the line that says where those times were taken."""
    return f"The network ran with {runtime}. The path had {threads} thread{'s' if threads > 1 else ''}."


def evaluate_stereo(
    request: EvaluationRequest,
    *,
    frames: Sequence[str],
    tune_on: Sequence[str],
    refine: str | None,
    disparities: int | None,
    disparity_scale: float | None,
    threads: int | None,
    pictures: PathLike | None,
    plot: PathLike | None,
) -> StereoEvaluation:
    """Scores a stereo network and SGBM on each frame that has ground truth, and draws what it is asked to."""
    workdir = Workdir(request.workdir)
    require_extra("nas", "cv2", "numba")
    from hwprof.nas.tasks.stereo.matching.opening import open_matcher
    from hwprof.nas.tasks.stereo.opencv.comparison import Comparison, draw_comparison
    from hwprof.plots.disparity import plot_disparity

    folder = PairFolder(request.data, frames, disparity_scale)
    inputs = [request.path, *folder.paths]
    picture_outputs = Outputs("picture of a frame", inputs, workdir, request.overwrite)
    picture_paths = {} if pictures is None else _picture_paths(Path(pictures), folder, picture_outputs)
    plot_outputs = Outputs("plot of error against time", inputs, workdir, request.overwrite)
    if plot is not None:
        if Path(plot).suffix.lower() != ".png":
            raise InputError(f"{plot} is not the name of a PNG file. Give --plot a name ending in .png.")
        if plot_outputs.check(plot).resolve() in {path.resolve() for path in picture_paths.values()}:
            raise InputError(f"--plot {plot} is also one of the --pictures. Choose another name.")

    first = next((pair for pair in folder if pair.has_truth), None)
    if first is None:
        raise InputError("The ground truth of these frames is empty. Name other frames.")
    tuning = _tuning_pairs(request.data, folder, tune_on, disparity_scale) or [first]
    with open_matcher(request.path, refine, disparities, threads) as matcher:
        comparison = Comparison(
            matcher, tuning, first, lambda done, status: request.progress(_TUNING_PROGRESS_SHARE * done, status)
        )
        for index, pair in enumerate(folder):
            request.progress(
                _TUNING_PROGRESS_SHARE + (1 - _TUNING_PROGRESS_SHARE) * index / len(folder.names), pair.name
            )
            if pair.has_truth:
                disparity_map = comparison.add(pair)
                if pictures is not None:
                    with picture_outputs.writing(picture_paths[pair.name]) as draft:
                        plot_disparity(pair, disparity_map, draft)
    result = comparison.result(plot=None if plot is None else str(plot))
    if plot is not None:
        with plot_outputs.writing(plot) as draft:
            draw_comparison(result, draft)
    return result


def _tuning_pairs(
    data: PathLike | None, scored: PairFolder, named: Sequence[str], disparity_scale: float | None
) -> list[StereoPair]:
    """Returns the named frames, or else some that are not scored, or else some that are."""
    if named:
        return [pair for pair in PairFolder(data, named, disparity_scale) if pair.has_truth]
    names = [name for name in PairFolder(data).names if name not in scored.names] or scored.names
    count = min(len(names), _MOST_TUNING_FRAMES)
    pairs: list[StereoPair] = []
    for index in range(count):
        # A frame that the user has left out may be a damaged one.
        with suppress(InputError):
            folder = PairFolder(data, [names[len(names) * index // count]], disparity_scale)
            pairs += [pair for pair in folder if pair.has_truth]
        if sum(pair.truth.size for pair in pairs) >= _MOST_TUNING_PIXELS:
            break
    return pairs


def _picture_paths(pictures: Path, folder: PairFolder, outputs: Outputs) -> dict[str, Path]:
    """Returns the path of each frame's picture by the frame's name, having checked that it may be written."""
    # Even under a new name, a picture among the data would be taken for a view or for ground truth.
    data_folders = {path.parent for path in folder.paths}
    if pictures.resolve() in {data_folder.resolve() for data_folder in data_folders}:
        raise InputError(f"--pictures {pictures} holds files of the data, which are inputs. Choose another folder.")
    return {name: outputs.check(pictures / f"{name.replace('/', '-')}.png") for name in folder.names}
