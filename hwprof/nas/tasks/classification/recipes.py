"""The recipes that a classifier can be trained with."""

from dataclasses import dataclass, replace

from hwprof.nas.keras.schedules import Schedule, cosine_decay


@dataclass(frozen=True, kw_only=True)
class ClassifierRecipe(Schedule):
    """A schedule, and how a classifier's batches are made.

    Attributes:
        batch: The number of images in a batch.
        smoothing: The share of a label that is spread over all classes.
        mirrors: Whether half of the images are mirrored.
    """

    batch: int
    smoothing: float = 0.0
    mirrors: bool = True


def _paper_decay(done: float) -> float:
    """Divides the rate by ten at 40%, 70% and 90% of the training."""
    drops = sum(done >= share for share in (0.4, 0.7, 0.9))
    return 0.1**drops


FAST = ClassifierRecipe(
    optimiser="AdamW",
    settings={"beta_2": 0.99, "weight_decay": 0.05},
    rate=0.004,
    decay=cosine_decay,
    warm_up_updates=10,
    inherited_share=0.5,
    batch=32,
    smoothing=0.1,
)
# RCAS's. Keras takes its decay off the weights directly, so momentum does not multiply it by ten as in PyTorch.
PAPER = ClassifierRecipe(
    optimiser="SGD",
    settings={"momentum": 0.9, "nesterov": True, "weight_decay": 4e-4},
    rate=0.1,
    decay=_paper_decay,
    batch=128,
)
RECIPES = {"fast": FAST, "unmirrored": replace(FAST, mirrors=False), "paper": PAPER}
