"""`hwprof train`: fully trains a network."""

from typing import Annotated

from typer import Argument, Option

import hwprof
from hwprof.cli import options as shared
from hwprof.cli.options import parse_frame, split_names
from hwprof.cli.output import print_json, print_summary, print_warnings, progress_display


def train(
    architecture: Annotated[
        str, Argument(help="A file of `search` or `train`, a name like content-cnn or rcnet-cifar, or text.")
    ],
    out: Annotated[str, Option(metavar="FILE.onnx", help="The network to write.")],
    data: shared.DataOption = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Like 90s or 2h. Default: 5m, or none with --updates.")
    ] = None,
    updates: Annotated[int | None, Option(help="Train on this many batches. With --seed, it repeats exactly.")] = None,
    recipe: Annotated[str, Option(help="fast, or paper. For classifiers also unmirrored.")] = "fast",
    refine: shared.RefineOption = None,
    with_scores: Annotated[bool, Option("--with-scores", help="Give the scores as a second output.")] = False,
    frame: shared.FrameOption = None,
    disparities: shared.DisparitiesOption = None,
    frames: shared.FramesOption = None,
    held_out: shared.HeldOutOption = None,
    disparity_scale: shared.DisparityScaleOption = None,
    seed: Annotated[int, Option(help="Seeds the first weights and the batches.")] = 0,
    overwrite: shared.OverwriteOption = False,
    workdir: shared.WorkdirOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Train a stereo network or a classifier fully. After a stop, the same command goes on from its checkpoint.

    Example: hwprof train content-cnn --data kitti2015 --budget 12m --out stereo.onnx
    """
    with progress_display("train") as progress:
        result = hwprof.train(
            architecture,
            data,
            out=out,
            budget=budget,
            updates=updates,
            recipe=recipe,
            refine=refine,
            with_scores=with_scores,
            frame=parse_frame(frame),
            disparities=disparities,
            frames=split_names(frames),
            held_out=split_names(held_out),
            disparity_scale=disparity_scale,
            seed=seed,
            overwrite=overwrite,
            workdir=workdir,
            progress=progress,
        )
    if as_json:
        print_json(result)
        return
    print_summary(result.summary())
    print_warnings(result.warnings)
