"""Fully trains a stereo network."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.graph.loader import open_model
from hwprof.nas.keras.backend import choose_backend, training_hardware
from hwprof.nas.keras.checkpoints import Checkpoints, Plan
from hwprof.nas.keras.inheritance import Inheritance
from hwprof.nas.keras.schedules import choose_recipe
from hwprof.nas.tasks.stereo import effort
from hwprof.nas.tasks.stereo.crops import CropSampler
from hwprof.nas.tasks.stereo.dataset import flattery_warnings, load_dataset
from hwprof.nas.tasks.stereo.model import TrainedNetwork, own_network
from hwprof.nas.tasks.stereo.recipes import RECIPES
from hwprof.nas.tasks.stereo.refinement.steps import DEFAULT, Refinement
from hwprof.zoo.rcnet import network as rcnet
from hwprof.zoo.stereo.genotype import CONTENT_CNN, Genotype
from hwprof.zoo.stereo.space import check_frame

NAMED = {"content-cnn": CONTENT_CNN}
_HELD_OUT_SHARE = 0.1
_SCORING_SHARE = 0.1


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


def train_stereo(
    architecture: PathLike,
    data: PathLike | None,
    frame: tuple[int, int] | None,
    plan: Plan,
    *,
    refine: str | None,
    with_scores: bool,
    disparities: int | None,
    frames: Sequence[str],
    held_out: Sequence[str],
    disparity_scale: float | None,
) -> Trained:
    """One of our own files brings its weights, its frame, its range and its refinement."""
    method, progress = choose_recipe(plan.recipe, RECIPES), plan.progress
    if frame is not None:
        check_frame(frame)
    genotype, earlier = _read_architecture(architecture)
    refinement = earlier.refinement if earlier and refine is None else Refinement.parse(refine or DEFAULT)
    choose_backend()
    progress(0, "reading the images")
    disparities = earlier.disparities if earlier and disparities is None else disparities
    dataset = load_dataset(data, frames, held_out, disparity_scale, disparities, _HELD_OUT_SHARE)
    crops, weights = CropSampler(dataset.training, dataset.disparities, method), earlier.weights if earlier else {}
    settings = {"--data": dataset.fingerprint, "--disparities": dataset.disparities}
    checkpoints = Checkpoints(plan, str(genotype), weights, settings)

    from hwprof.nas.tasks.stereo.learner import Trainer
    from hwprof.nas.tasks.stereo.matching import score_network

    pixel_s = effort.scoring_seconds_a_pixel(genotype, dataset.disparities, refinement)
    scored = dataset.held_out_part(_SCORING_SHARE * plan.clock.seconds / pixel_s)
    trainer = Trainer(genotype, crops, plan.seed, Inheritance(weights))
    scoring_s = pixel_s * sum(pair.truth.size for pair in scored)
    resumed = checkpoints.run(trainer, scoring_s)
    size = frame or (earlier.frame if earlier else dataset.first.frame)
    seen = earlier.trained_on if earlier else frozenset()
    with_scores |= bool(earlier and earlier.with_scores)
    network = TrainedNetwork(
        genotype, dataset.disparities, trainer.weights(), size, refinement, with_scores, seen | dataset.trained_on
    )
    plan.save(network.to_onnx())
    checkpoints.discard()
    progress(1, "scoring")
    score, (hardware, warnings) = score_network(network, scored), training_hardware()
    warnings += dataset.warnings + flattery_warnings([pair.name for pair in dataset.held_out if pair.checksum in seen])
    return Trained(
        onnx=str(plan.out),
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
        warnings=warnings + plan.haste_warnings(trainer.updates),
    )


def _read_architecture(architecture: PathLike) -> tuple[Genotype, TrainedNetwork | None]:
    text, path = str(architecture).strip().lower(), Path(architecture)
    names = ", ".join([*NAMED, *rcnet.NAMED])
    cure = f"Give a stereo network or classifier that hwprof wrote, a name ({names}), "
    cure += "or a tower like 'valid3x32 bn valid7x32'."
    if text in NAMED:
        return NAMED[text], None
    if text.endswith(".onnx") or (" " not in text and path.is_file()):
        if network := own_network(open_model(path), path):
            return network.genotype, network
        raise InputError(f"{path} is no network as hwprof writes them. {cure}")
    try:
        genotype = Genotype.parse(text)
    except InputError as error:
        problem = error if " " in text else f"No network is named {text!r}."
        raise InputError(f"{problem} {cure}") from error
    if not any(gene.kernel for _, _, gene in genotype.active()) or not genotype.fits:
        raise InputError(f"A tower needs a convolution, and at most thirty nodes in each list. {cure}")
    return genotype, None
