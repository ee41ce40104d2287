from dataclasses import astuple
from pathlib import Path
from typing import Annotated

from typer import Option

import hwprof
from hwprof.cli import options as shared
from hwprof.cli.disparity import show_times
from hwprof.cli.options import split_names
from hwprof.cli.output import milliseconds, print_json, print_table, print_warnings, progress_display, say


def evaluate(
    model: shared.StereoModelArgument,
    data: shared.DataOption = None,
    frames: shared.FramesOption = None,
    refine: shared.RefineOption = None,
    disparities: shared.DisparitiesOption = None,
    disparity_scale: shared.DisparityScaleOption = None,
    pictures: Annotated[Path | None, Option(metavar="DIR", help="Draw each frame's disparity and error there.")] = None,
    workdir: shared.WorkdirOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Score a stereo network, raw and refined, beside OpenCV's SGBM.

    D1 is KITTI's error: the share of pixels that are off by over 3 pixels and over 5%.

    Example: hwprof evaluate stereo.onnx --data kitti2015 --frames 150,152
    """
    with progress_display("evaluate") as progress:
        result = hwprof.evaluate(
            model,
            data,
            frames=split_names(frames),
            refine=refine,
            disparities=disparities,
            disparity_scale=disparity_scale,
            pictures=pictures,
            progress=progress,
        )
    if as_json:
        print_json(result)
        return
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
    print_warnings(result.warnings)


def _percent(value: float) -> str:
    return f"{value:.2f}%"
