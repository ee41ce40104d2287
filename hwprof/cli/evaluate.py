"""`hwprof evaluate`: scores a model on labelled data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hwprof
from hwprof.cli import options as shared
from hwprof.cli.options import split_names
from hwprof.cli.output import print_json, print_summary, print_warnings, progress_display


def evaluate(
    model: Annotated[Path, Argument(metavar="MODEL", help="A stereo network or a classifier, as ONNX.")],
    data: shared.DataOption = None,
    frames: shared.FramesOption = None,
    tune_on: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Tune OpenCV on these frames. Default: some that are not scored."),
    ] = None,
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
    plot: Annotated[
        str | None, Option(metavar="FILE.png", help="Plot error against time, for the network and for OpenCV.")
    ] = None,
    threads: shared.StereoThreadsOption = None,
    overwrite: shared.OverwriteOption = False,
    workdir: shared.WorkdirOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Score a classifier, or a stereo network beside OpenCV's best in the same time.

    D1 is KITTI's error: the share of pixels that are off by over 3 pixels and over 5%.

    Example: hwprof evaluate stereo.onnx --data kitti2015 --frames 150,152
    """
    with progress_display("evaluate") as progress:
        result = hwprof.evaluate(
            model,
            data,
            frames=split_names(frames),
            tune_on=split_names(tune_on),
            refine=refine,
            disparities=disparities,
            disparity_scale=disparity_scale,
            threads=threads,
            pictures=pictures,
            plot=plot,
            scaling=scaling,
            overwrite=overwrite,
            workdir=workdir,
            progress=progress,
        )
    if as_json:
        print_json(result)
        return
    print_summary(result.summary())
    print_warnings(result.warnings)
