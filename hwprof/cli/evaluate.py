from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hwprof
from hwprof.cli.options import DataOption, JsonOption, WorkdirOption, split_names
from hwprof.cli.output import print_json, print_table


def evaluate(
    model: Annotated[Path, Argument(help="A stereo network, as ONNX.")],
    data: DataOption = None,
    frames: Annotated[list[str] | None, Option(help="Frames to score on, like 150,152. Default: all.")] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a stereo network by KITTI's D1: the share of pixels that are off by over 3 pixels and over 5%.

    Example: hwprof evaluate best.onnx --data kitti2015 --frames 150,152
    """
    result = hwprof.evaluate(model, data, frames=split_names(frames))
    if as_json:
        print_json(result)
        return
    rows = [(frame.name, f"{frame.d1_raw:.2f}%") for frame in result.frames]
    print_table(("frame", "raw D1"), [*rows, ("all", f"{result.d1_raw:.2f}%")], "<>")
