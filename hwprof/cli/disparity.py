"""`hwprof disparity`: computes the disparity maps of stereo pairs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hwprof
from hwprof.cli.options import (
    DisparitiesOption,
    JsonOption,
    OverwriteOption,
    RefineOption,
    StereoModelArgument,
    StereoThreadsOption,
    WorkdirOption,
)
from hwprof.cli.output import print_json, print_summary, print_warnings, progress_display


def disparity(
    model: StereoModelArgument,
    left: Annotated[Path, Argument(help="The left camera's rectified image, a folder of them, or a folder of pairs.")],
    out: Annotated[
        str, Option(metavar="PATH", help="The map to write, as a 16-bit PNG with 256 for each pixel; or their folder.")
    ],
    right: Annotated[Path | None, Argument(help="The right camera's image, or a folder of them.")] = None,
    refine: RefineOption = None,
    disparities: DisparitiesOption = None,
    threads: StereoThreadsOption = None,
    force: Annotated[bool, Option("--force", help="Go on although the views seem swapped.")] = False,
    overwrite: OverwriteOption = False,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compute the refined disparity map of a stereo pair, or of each in a folder, with a colour picture.

    Example: hwprof disparity stereo.onnx left.png right.png --out disparity.png
    """
    with progress_display("disparity") as progress:
        result = hwprof.disparity(
            model,
            left,
            right,
            out=out,
            refine=refine,
            disparities=disparities,
            threads=threads,
            force=force,
            overwrite=overwrite,
            workdir=workdir,
            progress=progress,
        )
    if as_json:
        print_json(result)
        return
    print_summary(result.summary())
    print_warnings(result.warnings)
