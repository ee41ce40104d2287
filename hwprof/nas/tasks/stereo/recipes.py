"""The recipes that a stereo network's tower can be trained with."""

from dataclasses import dataclass

from hwprof.nas.keras.schedules import Schedule, cosine_decay


@dataclass(frozen=True, kw_only=True)
class StereoRecipe(Schedule):
    """A schedule, and how a stereo network's batches are made.

    Attributes:
        batch: The number of crops in a batch.
        rows: The height of the part of a crop that has a target.
        columns: Its width.
        augments: Whether crops get a random gain and offset, and are sometimes made grey or get objects pasted in.
        sharp_target: Whether the target lies on the two disparities around the true one, in place of the paper's five.
        edge_filters: Whether the filters that read the image start grey, and are kept summing to zero.
    """

    batch: int
    rows: int
    columns: int
    augments: bool = False
    sharp_target: bool = False
    edge_filters: bool = False


def _paper_decay(done: float) -> float:
    """Divides the rate by five at 60% and 80% of the training."""
    drops = sum(done >= share for share in (0.6, 0.8))
    return 0.2**drops


FAST = StereoRecipe(
    optimiser="Adam",
    settings={"beta_2": 0.99},
    rate=0.008,
    decay=cosine_decay,
    warm_up_updates=5,
    inherited_share=0.5,
    batch=4,
    rows=8,
    columns=128,
    augments=True,
    sharp_target=True,
    edge_filters=True,
)
# FastStereoNet's Table III.
PAPER = StereoRecipe(optimiser="Adagrad", settings={}, rate=0.01, decay=_paper_decay, batch=128, rows=1, columns=1)
RECIPES = {"fast": FAST, "paper": PAPER}
