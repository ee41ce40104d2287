from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import hwprof
from hwprof.cli import options as shared
from hwprof.cli.disparity import show_times
from hwprof.cli.options import split_names
from hwprof.cli.output import print_json, print_table, print_warnings, progress_display, say
from hwprof.units import milliseconds

if TYPE_CHECKING:
    from hwprof.nas.tasks.stereo.evaluate import Evaluation


def evaluate(
    model: Annotated[Path, Argument(metavar="MODEL", help="A stereo network or a classifier, as ONNX.")],
    data: shared.DataOption = None,
    frames: shared.FramesOption = None,
    refine: shared.RefineOption = None,
    disparities: shared.DisparitiesOption = None,
    disparity_scale: shared.DisparityScaleOption = None,
    scaling: Annotated[
        str | None,
        Option(
            help="The input of a classifier that hwprof did not train: imagenet, 0..1, -1..1, 0..255, caffe, or "
            "MEAN/STD for values from 0 to 1, like 0.5/0.25 or 0.49,0.48,0.45/0.25,0.24,0.26."
        ),
    ] = None,
    pictures: Annotated[Path | None, Option(metavar="DIR", help="Draw each frame's disparity and error there.")] = None,
    overwrite: shared.OverwriteOption = False,
    workdir: shared.WorkdirOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Score a classifier, or a stereo network beside OpenCV's SGBM.

    D1 is KITTI's error: the share of pixels that are off by over 3 pixels and over 5%.

    Example: hwprof evaluate stereo.onnx --data kitti2015 --frames 150,152
    """
    from hwprof.nas.tasks.stereo.evaluate import Evaluation

    with progress_display("evaluate") as progress:
        result = hwprof.evaluate(
            model,
            data,
            frames=split_names(frames),
            refine=refine,
            disparities=disparities,
            disparity_scale=disparity_scale,
            pictures=pictures,
            scaling=scaling,
            overwrite=overwrite,
            workdir=workdir,
            progress=progress,
        )
    if as_json:
        print_json(result)
        return
    if isinstance(result, Evaluation):
        _show_stereo(result)
    else:
        print_table(("class", "accuracy"), [(name, f"{share:.1%}") for name, share in result.by_class.items()], "<>")
        top_5 = f"; top five: {result.top_5:.1%}" * (len(result.by_class) > 5)
        say(f"Accuracy: {result.accuracy:.1%} on {result.images} {result.scored_on}{top_5}.")
    print_warnings(result.warnings)


def _show_stereo(result: "Evaluation") -> None:
    frame_rows = [*map(astuple, result.frames), ("all", result.d1_raw, result.d1_refined, result.d1_sgbm)]
    print_table(("D1", "raw", "refined", "SGBM"), [(name, *map(_percent, rest)) for name, *rest in frame_rows], "<>>>")
    say()
    rows = [
        (region, method.replace("sgbm", "SGBM"), *map(_percent, astuple(errors)[1:]))
        for region, methods in result.errors.items()
        for method, errors in methods.items()
    ]
    print_table(("pixels", "", "D1", ">2 px", ">3 px", ">4 px", ">5 px"), rows, "<<>>>>>")
    say()
    show_times(result.network_ms, result.refinement_ms, result.needs_scores)
    say(f"OpenCV's SGBM took {milliseconds(result.sgbm_ms)} ms a frame, over {result.disparities} disparities.")


def _percent(value: float) -> str:
    return f"{value:.2f}%"
