"""Fully trains a stereo network."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hwprof.cores import working_threads
from hwprof.data.stereo.pairs import Frame
from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.graph.loader import open_model
from hwprof.nas.keras.backend import choose_backend, training_hardware
from hwprof.nas.keras.checkpoints import CheckpointedTraining, TrainingPlan
from hwprof.nas.keras.inheritance import Inheritance
from hwprof.nas.keras.schedules import choose_recipe
from hwprof.nas.tasks.printed_summary import Summary, training_line
from hwprof.nas.tasks.stereo.dataset import leakage_warnings, load_dataset
from hwprof.nas.tasks.stereo.model import StereoNetwork, read_stereo_network
from hwprof.nas.tasks.stereo.recipes import RECIPES
from hwprof.zoo.rcnet import network as rcnet
from hwprof.zoo.stereo.genotype import CONTENT_CNN, Genotype
from hwprof.zoo.stereo.refinement import DEFAULT_REFINEMENT, Refinement
from hwprof.zoo.stereo.space import check_frame

_NAMED_TOWERS = {"content-cnn": CONTENT_CNN}
_HELD_OUT_SHARE = 0.1
# Scoring gets about this share of the budget at most.
_SCORING_BUDGET_SHARE = 0.1


@dataclass(frozen=True)
class StereoTrainingResult:
    """What `train` returns for a stereo network.

    D1 is KITTI's error: the percentage of the pixels with ground truth that are off by over 3 pixels and over 5%.

    Attributes:
        onnx: The path of the written network.
        architecture: Its preparation and its tower, as text.
        accuracy: 1 − `d1_refined` / 100.
        d1_raw: The error of the network's maps on the `held_out` frames.
        d1_refined: The error after the refinement.
        refine: The refinement's steps with commas, or "none".
        with_scores: Whether the file gives the scores of all disparities as a second output.
        held_out: The names of the frames that were scored, with the rows where only a band of a frame was.
        updates: The number of batches that it has trained on.
        resumed: How many of those a checkpoint held.
        hardware: Where it trained, like "CPU (tensorflow)".
        warnings: What may make the network worse, or its errors misleading.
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

    def summary(self) -> Summary:
        """Returns what `hwprof train` prints."""
        lines: Summary = [
            training_line(self.architecture, self.hardware, updates=self.updates, resumed=self.resumed),
            f"Held out: {', '.join(self.held_out)}.",
            f"D1 there: {self.d1_raw:.2f}% raw, {self.d1_refined:.2f}% with --refine {self.refine}.",
        ]
        if Refinement.parse(self.refine).score_steps and not self.with_scores:
            lines.append("`hwprof disparity` refines it. To refine in another runtime, the file needs --with-scores.")
        lines.append(f"Wrote {self.onnx}.")
        return lines


def train_stereo(
    architecture: PathLike,
    data: PathLike | None,
    plan: TrainingPlan,
    *,
    refine: str | None,
    with_scores: bool,
    frame: Frame | None,
    disparities: int | None,
    frames: Sequence[str],
    held_out: Sequence[str],
    disparity_scale: float | None,
) -> StereoTrainingResult:
    """Trains, saves and scores a stereo network.

    A file of `search` or `train` brings its weights, and the defaults for its frame, range, refinement and outputs.
    """
    recipe = choose_recipe(plan.recipe, RECIPES)
    if frame is not None:
        check_frame(frame)
    genotype, earlier = _read_architecture(architecture)
    own_refinement = earlier.refinement if earlier else genotype.refinement
    refinement = own_refinement if own_refinement and refine is None else Refinement.parse(refine or DEFAULT_REFINEMENT)
    genotype = genotype._replace(refinement=None)
    if earlier:
        frame = frame or earlier.frame
        disparities = earlier.disparities if disparities is None else disparities
        with_scores |= earlier.with_scores
    inherited = earlier.weights if earlier else {}
    trained_on_before = earlier.trained_on if earlier else frozenset()

    choose_backend()
    require_extra("nas", "numba")
    from hwprof.nas.tasks.stereo.crops import CropSampler

    plan.progress(0, "reading the images")
    dataset = load_dataset(
        data,
        frames=frames,
        held_out=held_out,
        disparity_scale=disparity_scale,
        disparities=disparities,
        held_out_share=_HELD_OUT_SHARE,
    )
    crops = CropSampler(dataset.training, dataset.disparities, recipe)
    settings = {"--data": dataset.fingerprint, "--disparities": dataset.disparities}
    training = CheckpointedTraining(plan, str(genotype), first_weights=inherited, settings=settings)

    # Loading Keras takes seconds, so it comes after every check.
    from hwprof.nas.tasks.stereo.learner import StereoLearner
    from hwprof.nas.tasks.stereo.matching.matcher import score_network, scoring_seconds_per_pixel

    pixel_s = scoring_seconds_per_pixel(genotype, dataset.disparities)
    scored = dataset.held_out_part(_SCORING_BUDGET_SHARE * plan.clock.seconds / pixel_s)
    learner = StereoLearner(genotype, crops, seed=plan.seed, inheritance=Inheritance(inherited))
    training.run(learner, reserve_s=pixel_s * sum(pair.truth.size for pair in scored))
    network = StereoNetwork(
        genotype=genotype,
        disparities=dataset.disparities,
        weights=learner.weights(),
        frame=frame or dataset.first.frame,
        refinement=refinement,
        with_scores=with_scores,
        trained_on=trained_on_before | dataset.trained_on,
        searched_for=earlier.searched_for if earlier else None,
    )
    plan.save(network.to_onnx())
    training.delete_checkpoint()

    plan.progress(1, "scoring")
    score = score_network(network, scored, working_threads())
    hardware, hardware_warnings = training_hardware()
    seen_in_training = [pair.name for pair in dataset.held_out if pair.checksum in trained_on_before]
    return StereoTrainingResult(
        onnx=str(plan.out),
        architecture=str(genotype),
        accuracy=score.accuracy,
        d1_raw=score.details["d1_raw"],
        d1_refined=100 * (1 - score.accuracy),
        refine=str(refinement),
        with_scores=with_scores,
        held_out=[pair.name for pair in scored],
        updates=learner.updates,
        resumed=training.resumed_updates,
        hardware=hardware,
        warnings=[
            *hardware_warnings,
            *dataset.warnings,
            *leakage_warnings(seen_in_training),
            *plan.few_updates_warnings(learner.updates),
        ],
    )


def _read_architecture(architecture: PathLike) -> tuple[Genotype, StereoNetwork | None]:
    """Returns the tower that a name, a file or text gives, and the trained network if it is a file.

    Whatever no task claims ends up here, so the advice in its errors covers classifiers too.
    """
    text = str(architecture).strip().lower()
    path = Path(architecture)
    names = ", ".join([*_NAMED_TOWERS, *rcnet.NAMED])
    advice = (
        f"Give a stereo network or classifier that hwprof wrote, a name ({names}), "
        "or a tower like 'valid3x32 bn valid7x32'."
    )
    if text in _NAMED_TOWERS:
        return _NAMED_TOWERS[text], None
    is_one_word = " " not in text
    if text.endswith(".onnx") or (is_one_word and path.is_file()):
        network = read_stereo_network(open_model(path), path)
        if network is None:
            raise InputError(f"{path} is no network as hwprof writes them. {advice}")
        return network.genotype, network
    try:
        genotype = Genotype.parse(text)
    except InputError as error:
        problem = f"No network is named {text!r}." if is_one_word else str(error)
        raise InputError(f"{problem} {advice}") from error
    has_convolution = any(gene.kernel for _, _, gene in genotype.active())
    if not has_convolution or not genotype.fits:
        raise InputError(f"A tower needs a convolution, and at most thirty nodes in each list. {advice}")
    return genotype, None
