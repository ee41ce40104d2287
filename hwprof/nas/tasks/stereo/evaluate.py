"""A stereo network's errors, raw and refined, beside those of OpenCV's SGBM."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hwprof.budget import Progress
from hwprof.data.outputs import Outputs
from hwprof.data.stereo.metrics import Errors, Tally
from hwprof.data.stereo.reading import PairFolder
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.nas.tasks.stereo.dataset import DEFAULT_DISPARITIES, Reach, flattery_warnings


@dataclass(frozen=True)
class FrameScore:
    name: str
    d1_raw: float
    d1_refined: float
    d1_sgbm: float


@dataclass(frozen=True)
class Evaluation:
    """D1 is in percent of the pixels that have ground truth, pooled over the frames. Each gives its widest.

    `errors` is by region (`noc`, `occ`), then by method (`raw`, `refined`, `sgbm`). The times are medians for a frame,
    on this machine's CPU with ONNX Runtime. `needs_scores` has the steps that need more than the disparity map.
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


def evaluate_stereo(
    model: PathLike,
    data: PathLike | None,
    progress: Progress,
    *,
    frames: Sequence[str],
    refine: str | None,
    disparities: int | None,
    disparity_scale: float | None,
    pictures: PathLike | None,
    overwrite: bool,
    workdir: Workdir,
) -> Evaluation:
    require_extra("nas", "cv2")
    from hwprof.nas.tasks.stereo.matching import open_matcher
    from hwprof.nas.tasks.stereo.refinement.pipeline import Stopwatch
    from hwprof.nas.tasks.stereo.sgbm import sgbm
    from hwprof.plots.disparity import plot_disparity

    matcher, folder = open_matcher(Path(model), refine, disparities), PairFolder(data, frames, disparity_scale)
    outputs = Outputs("picture of a frame", [model, *folder.paths], workdir, overwrite)
    drawn = {} if pictures is None else _picture_paths(Path(pictures), folder, outputs)
    count = matcher.disparities or DEFAULT_DISPARITIES
    tallies, reach, scores, times = {name: Tally() for name in ("raw", "refined", "sgbm")}, Reach(count), [], []
    seen: list[str] = []
    for index, pair in enumerate(folder):
        progress(index / len(folder.names), pair.name)
        if not pair.has_truth:
            continue
        match, watch = matcher(pair), Stopwatch()
        with watch.timing("opencv"):
            maps = match.raw, match.refined, sgbm(pair, count)
        scores.append(
            FrameScore(pair.name, *(t.add(found, pair) for t, found in zip(tallies.values(), maps, strict=True)))
        )
        times.append({"network": match.network_ms, **watch.milliseconds, **match.steps_ms})
        reach.add([pair])
        seen += [pair.name] * (pair.checksum in matcher.trained_on)
        if pictures is not None:
            with outputs.writing(drawn[pair.name]) as draft:
                plot_disparity(pair, match.refined, draft)
    if not scores:
        raise InputError("The ground truth of these frames is empty. Name other frames.")
    medians = {name: statistics.median(frame[name] for frame in times) for name in times[0]}
    return Evaluation(
        d1_raw=tallies["raw"].d1,
        d1_refined=tallies["refined"].d1,
        d1_sgbm=tallies["sgbm"].d1,
        errors={region: {name: t.regions[region] for name, t in tallies.items()} for region in tallies["raw"].regions},
        frames=scores,
        refine=str(matcher.refinement),
        needs_scores=matcher.refinement.needing_scores,
        disparities=count,
        network_ms=medians.pop("network"),
        sgbm_ms=medians.pop("opencv"),
        refinement_ms=medians,
        warnings=reach.warnings + flattery_warnings(seen),
    )


def _picture_paths(pictures: Path, folder: PairFolder, outputs: Outputs) -> dict[str, Path]:
    """Each frame's picture, by the frame's name."""
    # Even under a new name, a picture there would be taken for a view or for ground truth.
    if pictures.resolve() in {parent.resolve() for parent in {path.parent for path in folder.paths}}:
        raise InputError(f"--pictures {pictures} holds files of the data, which are inputs. Choose another folder.")
    return {name: outputs.check(pictures / f"{name.replace('/', '-')}.png") for name in folder.names}
