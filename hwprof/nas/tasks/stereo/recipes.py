"""How a tower is trained."""

from dataclasses import dataclass

from hwprof.nas.keras.schedules import Schedule, cosine


@dataclass(frozen=True, kw_only=True)
class Recipe(Schedule):
    """A batch has `batch` crops, each with a target for `rows` × `columns` pixels."""

    batch: int
    rows: int
    columns: int
    augments: bool = False
    edge_filters: bool = False


def _fifths(done: float) -> float:
    return 0.2 ** ((done >= 0.6) + (done >= 0.8))


FAST = Recipe(
    "Adam", {"beta_2": 0.99}, 0.008, cosine, 5, 0.5, batch=4, rows=8, columns=128, augments=True, edge_filters=True
)
# FastStereoNet's Table III.
PAPER = Recipe("Adagrad", {}, 0.01, _fifths, batch=128, rows=1, columns=1)
RECIPES = {"fast": FAST, "paper": PAPER}
