from collections.abc import Mapping, Sequence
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
from hwprof.cli.output import print_json, print_table, print_warnings, say
from hwprof.units import milliseconds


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
    show_times(result.network_ms, result.refinement_ms, result.needs_scores)
    say(f"Wrote {result.out} and {result.picture}.")
    print_warnings(result.warnings)


def show_times(network_ms: float, refinement_ms: Mapping[str, float], needs_scores: Sequence[str]) -> None:
    rows = [("network", milliseconds(network_ms), "")]
    for step, time in refinement_ms.items():
        rows.append((step, milliseconds(time), "the scores of all disparities" if step in needs_scores else "the map"))
    print_table(("step", "ms on this CPU", "needs from the device"), rows, "<><")
