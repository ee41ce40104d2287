"""`train`: fully trains a stereo network."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hwprof.budget import Budget, Progress, no_progress, seconds_allowed
from hwprof.errors import InputError
from hwprof.graph.onnx_io.model_file import open_model
from hwprof.nas.backend import choose_backend, training_hardware
from hwprof.nas.checkpoints import Checkpoints
from hwprof.nas.inheritance import Inheritance
from hwprof.nas.stereo import effort
from hwprof.nas.stereo.crops import CropSampler
from hwprof.nas.stereo.dataset import flattery_warnings, load_dataset
from hwprof.nas.stereo.genotype import CONTENT_CNN, Genotype
from hwprof.nas.stereo.model import TrainedNetwork, own_network
from hwprof.nas.stereo.recipes import choose_recipe
from hwprof.nas.stereo.refinement.steps import DEFAULT, Refinement
from hwprof.nas.stereo.space import check_frame
from hwprof.workdir import PathLike

NAMED = {"content-cnn": CONTENT_CNN}
_HELD_OUT_SHARE = 0.1
_SCORING_SHARE = 0.1
_FEW_UPDATES = 40


@dataclass(frozen=True)
class Trained:
    """`accuracy` is one less the refined D1 on the `held_out` frames, as a fraction. D1 is in percent.

    `resumed` counts those of the `updates` that a checkpoint held. `with_scores` is whether the file gives them.
    """

    onnx: str
    architecture: str
    accuracy: float
    d1_raw: float
    d1_refined: float
    refine: str
    with_scores: bool
    held_out: list[str]
    updates: int
    resumed: int
    hardware: str
    warnings: list[str]


def train(
    architecture: PathLike,
    data: PathLike | None = None,
    *,
    out: PathLike,
    budget: str | float | None = None,
    updates: int | None = None,
    recipe: str = "fast",
    refine: str | None = None,
    with_scores: bool = False,
    frame: tuple[int, int] | None = None,
    disparities: int | None = None,
    frames: Sequence[str] = (),
    held_out: Sequence[str] = (),
    disparity_scale: float | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Trained:
    """Trains for `updates` or for `budget`, which is five minutes if neither is given.

    `architecture` is a name, a tower written as text, or one of our ONNX files, which brings its weights, its frame,
    its range and its refinement. A training that was stopped goes on from its checkpoint beside `out`.
    """
    clock, out, method = Budget(seconds_allowed(budget, updates)), Path(out), choose_recipe(recipe)
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"{out} is not the name of an ONNX file. Give --out a name ending in .onnx.")
    if updates is not None and updates < 1:
        raise InputError("--updates must be at least 1.")
    if frame is not None:
        check_frame(frame)
    genotype, earlier = _read_architecture(architecture)
    refinement = earlier.refinement if earlier and refine is None else Refinement.parse(refine or DEFAULT)
    choose_backend()
    progress(0, "reading the images")
    disparities = earlier.disparities if earlier and disparities is None else disparities
    dataset = load_dataset(data, frames, held_out, disparity_scale, disparities, _HELD_OUT_SHARE)
    crops, weights = CropSampler(dataset.training, dataset.disparities, method), earlier.weights if earlier else {}
    start = f"{zlib.crc32(b''.join(values.tobytes() for values in weights.values())):08x}" if weights else None
    settings = {"the architecture": str(genotype), "the first weights": start, "--data": dataset.fingerprint}
    checkpoints = Checkpoints(
        out, settings | {"--recipe": recipe.lower(), "--disparities": dataset.disparities, "--seed": seed}
    )

    from hwprof.nas.stereo.matching import score_network
    from hwprof.nas.stereo.trainer import Trainer

    pixel_s = effort.scoring_seconds_a_pixel(genotype, dataset.disparities, refinement)
    scored = dataset.held_out_part(_SCORING_SHARE * clock.seconds / pixel_s)
    trainer = Trainer(genotype, crops, seed, Inheritance(weights))
    scoring_s = pixel_s * sum(pair.truth.size for pair in scored)
    resumed = checkpoints.run(trainer, clock, scoring_s, updates or math.inf, progress)
    size = frame or (earlier.frame if earlier else dataset.first.frame)
    seen = earlier.trained_on if earlier else frozenset()
    with_scores |= bool(earlier and earlier.with_scores)
    network = TrainedNetwork(
        genotype, dataset.disparities, trainer.weights(), size, refinement, with_scores, seen | dataset.trained_on
    )
    network.save(out)
    checkpoints.discard()
    progress(1, "scoring")
    score, (hardware, warnings) = score_network(network, scored), training_hardware()
    warnings += dataset.warnings + flattery_warnings([pair.name for pair in dataset.held_out if pair.checksum in seen])
    if trainer.updates < min(updates or math.inf, _FEW_UPDATES):
        warnings.append(f"There was time for only {trainer.updates} updates. Give a longer --budget.")
    return Trained(
        onnx=str(out),
        architecture=str(genotype),
        accuracy=score.accuracy,
        d1_raw=score.details["d1_raw"],
        d1_refined=100 * (1 - score.accuracy),
        refine=str(refinement),
        with_scores=with_scores,
        held_out=[pair.name for pair in scored],
        updates=trainer.updates,
        resumed=resumed,
        hardware=hardware,
        warnings=warnings,
    )


def _read_architecture(architecture: PathLike) -> tuple[Genotype, TrainedNetwork | None]:
    text, path = str(architecture).strip().lower(), Path(architecture)
    cure = f"Give a file of `hwprof search`, a name ({', '.join(NAMED)}), or a tower like 'valid3x32 bn valid7x32'."
    if text in NAMED:
        return NAMED[text], None
    if text.endswith(".onnx") or (" " not in text and path.is_file()):
        if network := own_network(open_model(path), path):
            return network.genotype, network
        raise InputError(f"{path} is no stereo network as hwprof writes them. {cure}")
    try:
        genotype = Genotype.parse(text)
    except InputError as error:
        raise InputError(f"{error} {cure}") from error
    if not any(gene.kernel for _, _, gene in genotype.active()) or not genotype.fits:
        raise InputError(f"A tower needs a convolution, and at most thirty nodes in each list. {cure}")
    return genotype, None
