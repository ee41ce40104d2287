"""`hwprof disparity`: computes the disparity map of one stereo pair."""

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
    WorkdirOption,
)
from hwprof.cli.output import print_json, print_summary, print_warnings


def disparity(
    model: StereoModelArgument,
    left: Annotated[Path, Argument(help="The left camera's rectified image.")],
    right: Annotated[Path, Argument(help="The right camera's.")],
    out: Annotated[str, Option(metavar="FILE.png", help="The map to write: 16 bits, 256 for each pixel.")],
    refine: RefineOption = None,
    disparities: DisparitiesOption = None,
    force: Annotated[bool, Option("--force", help="Go on although the views seem swapped.")] = False,
    overwrite: OverwriteOption = False,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compute the refined disparity map of a stereo pair, and a colour picture of it.

    Example: hwprof disparity stereo.onnx left.png right.png --out disparity.png
    """
    result = hwprof.disparity(
        model,
        left,
        right,
        out=out,
        refine=refine,
        disparities=disparities,
        force=force,
        overwrite=overwrite,
        workdir=workdir,
    )
    if as_json:
        print_json(result)
        return
    print_summary(result.summary())
    print_warnings(result.warnings)
