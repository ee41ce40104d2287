"""Evaluates a stereo network: its errors, raw and refined, beside those of OpenCV's SGBM."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hwprof.data.outputs import Outputs
from hwprof.data.stereo.metrics import Errors, Tally
from hwprof.data.stereo.reading import PairFolder
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.nas.tasks.description import EvaluationRequest
from hwprof.nas.tasks.printed_summary import Summary, Table
from hwprof.nas.tasks.stereo.dataset import DEFAULT_DISPARITIES, RangeCheck, leakage_warnings
from hwprof.units import milliseconds


@dataclass(frozen=True)
class FrameScore:
    """One frame's D1 errors, in percent of its pixels that have ground truth.

    Attributes:
        name: The frame's name.
        d1_raw: The error of the network's map.
        d1_refined: The error after the refinement.
        d1_sgbm: The error of OpenCV's SGBM.
    """

    name: str
    d1_raw: float
    d1_refined: float
    d1_sgbm: float


@dataclass(frozen=True)
class StereoEvaluation:
    """What `evaluate` returns for a stereo network.

    D1 is KITTI's error: the percentage of the pixels with ground truth that are off by over 3 pixels and over 5%. It is
    pooled over the frames, each of which gives its widest ground truth: `occ` if it has that, and else `noc`.
    The times are medians for a frame, on this machine's CPU.

    Attributes:
        d1_raw: The error of the network's maps.
        d1_refined: The error after the refinement.
        d1_sgbm: The error of OpenCV's SGBM.
        errors: All errors, by region (`noc`, `occ`) and then by method (`raw`, `refined`, `sgbm`).
        frames: The errors of each frame that has ground truth.
        refine: The refinement's steps with commas, or "none".
        needs_scores: Those of the steps that need the scores of all disparities, and not only the map.
        disparities: The size of the range that SGBM searched. It is the network's too, if that is one of hwprof's.
        network_ms: The time that the network took in ONNX Runtime.
        refinement_ms: The time that each step took.
        sgbm_ms: The time that SGBM took.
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
    network_ms: float
    refinement_ms: dict[str, float]
    sgbm_ms: float
    warnings: list[str]

    def summary(self) -> Summary:
        """Returns what `hwprof evaluate` prints."""
        return [
            self._frames_table(),
            "",
            self._regions_table(),
            "",
            times_table(self.network_ms, self.refinement_ms, self.needs_scores),
            f"OpenCV's SGBM took {milliseconds(self.sgbm_ms)} ms a frame, over {self.disparities} disparities.",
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


def times_table(network_ms: float, refinement_ms: Mapping[str, float], needs_scores: Sequence[str]) -> Table:
    """Returns a table of the time of the network and of each refinement step, with what the step needs."""
    rows = [("network", milliseconds(network_ms), "")]
    for step, step_ms in refinement_ms.items():
        needs = "the scores of all disparities" if step in needs_scores else "the map"
        rows.append((step, milliseconds(step_ms), needs))
    return Table(("step", "ms on this CPU", "needs from the device"), rows, align="<><")


def evaluate_stereo(
    request: EvaluationRequest,
    *,
    frames: Sequence[str],
    refine: str | None,
    disparities: int | None,
    disparity_scale: float | None,
    pictures: PathLike | None,
) -> StereoEvaluation:
    """Scores a stereo network and SGBM on each frame that has ground truth, and draws the frames if asked to."""
    workdir = Workdir(request.workdir)
    require_extra("nas", "cv2")
    from hwprof.nas.tasks.stereo.matching import open_matcher
    from hwprof.nas.tasks.stereo.refinement.pipeline import Stopwatch
    from hwprof.nas.tasks.stereo.sgbm import sgbm
    from hwprof.plots.disparity import plot_disparity

    matcher = open_matcher(request.path, refine, disparities)
    folder = PairFolder(request.data, frames, disparity_scale)
    outputs = Outputs("picture of a frame", [request.path, *folder.paths], workdir, request.overwrite)
    picture_paths = {} if pictures is None else _picture_paths(Path(pictures), folder, outputs)
    disparities = matcher.disparities or DEFAULT_DISPARITIES

    tallies = {"raw": Tally(), "refined": Tally(), "sgbm": Tally()}
    range_check = RangeCheck(disparities)
    scores = []
    times = []
    seen_in_training = []
    for index, pair in enumerate(folder):
        request.progress(index / len(folder.names), pair.name)
        if not pair.has_truth:
            continue
        match = matcher(pair)
        watch = Stopwatch()
        with watch.timing("sgbm"):
            sgbm_map = sgbm(pair, disparities)
        scores.append(
            FrameScore(
                name=pair.name,
                d1_raw=tallies["raw"].add(match.raw, pair),
                d1_refined=tallies["refined"].add(match.refined, pair),
                d1_sgbm=tallies["sgbm"].add(sgbm_map, pair),
            )
        )
        times.append({"network": match.network_ms, **watch.milliseconds, **match.steps_ms})
        range_check.add([pair])
        if pair.checksum in matcher.trained_on:
            seen_in_training.append(pair.name)
        if pictures is not None:
            with outputs.writing(picture_paths[pair.name]) as draft:
                plot_disparity(pair, match.refined, draft)
    if not scores:
        raise InputError("The ground truth of these frames is empty. Name other frames.")

    median_ms = {name: statistics.median(frame_ms[name] for frame_ms in times) for name in times[0]}
    network_ms = median_ms.pop("network")
    sgbm_ms = median_ms.pop("sgbm")
    return StereoEvaluation(
        d1_raw=tallies["raw"].d1,
        d1_refined=tallies["refined"].d1,
        d1_sgbm=tallies["sgbm"].d1,
        errors=_errors_by_region(tallies),
        frames=scores,
        refine=str(matcher.refinement),
        needs_scores=matcher.refinement.score_steps,
        disparities=disparities,
        network_ms=network_ms,
        refinement_ms=median_ms,
        sgbm_ms=sgbm_ms,
        warnings=range_check.warnings + leakage_warnings(seen_in_training),
    )


def _errors_by_region(tallies: Mapping[str, Tally]) -> dict[str, dict[str, Errors]]:
    return {
        region: {method: tally.regions[region] for method, tally in tallies.items()}
        for region in tallies["raw"].regions
    }


def _picture_paths(pictures: Path, folder: PairFolder, outputs: Outputs) -> dict[str, Path]:
    """Returns the path of each frame's picture by the frame's name, having checked that it may be written."""
    # Even under a new name, a picture among the data would be taken for a view or for ground truth.
    data_folders = {path.parent for path in folder.paths}
    if pictures.resolve() in {data_folder.resolve() for data_folder in data_folders}:
        raise InputError(f"--pictures {pictures} holds files of the data, which are inputs. Choose another folder.")
    return {name: outputs.check(pictures / f"{name.replace('/', '-')}.png") for name in folder.names}
