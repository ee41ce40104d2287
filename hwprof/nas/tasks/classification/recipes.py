"""How a classifier is trained."""

from dataclasses import dataclass, replace

from hwprof.nas.keras.schedules import Schedule, cosine


@dataclass(frozen=True, kw_only=True)
class Recipe(Schedule):
    """`smoothing` is the share of a label that is spread over all classes."""

    batch: int
    smoothing: float = 0.0
    mirrors: bool = True


def _tenths(done: float) -> float:
    return 0.1 ** sum(done >= share for share in (0.4, 0.7, 0.9))


FAST = Recipe("AdamW", {"beta_2": 0.99, "weight_decay": 0.05}, 0.004, cosine, 10, 0.5, batch=32, smoothing=0.1)
# RCAS's. Keras takes its decay off the weights directly, so momentum does not multiply it by ten as in PyTorch.
PAPER = Recipe("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 4e-4}, 0.1, _tenths, batch=128)
RECIPES = {"fast": FAST, "unmirrored": replace(FAST, mirrors=False), "paper": PAPER}
