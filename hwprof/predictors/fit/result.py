"""What `fit` finds."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from hwprof.predictors.fit.metrics import Scores
from hwprof.predictors.fit.networks.confounding import Confounded
from hwprof.predictors.model.latency import FittedParameters

BADNESS: dict[str, Callable[[Scores], float]] = {
    "mape": lambda scores: scores.mape,
    "mse": lambda scores: scores.mse,
    "r2": lambda scores: -scores.r2,
}
# Measured and predicted times, by the panel's label.
Panels = dict[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class RegressorScores(Scores):
    """Scores on held-out whole networks, with those on held-out kernels, in all and by kind, if any were timed."""

    name: str
    kernels: Scores | None = None
    kinds: dict[str, Scores] = field(default_factory=dict)


@dataclass(frozen=True)
class Fitted:
    """`networks` and `kernels` count the rows that were used. Without networks, single operators are scored instead.

    `disturbed_graphs` were left out, since they were never timed in the device's fast state. `disturbed_share` is the
    part of the collections' time in which the device was slower. `adapted_from` names the profile of the predictor
    that this one corrects.
    """

    profile: str
    source: str
    best: str
    regressors: list[RegressorScores]
    mac_line: RegressorScores
    noise_floor: Scores | None
    networks: int
    kernels: int
    confounded: list[Confounded] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    predictor: str = ""
    plots: list[str] = field(default_factory=list)
    disturbed_graphs: int = 0
    disturbed_share: float = 0.0
    adapted_from: str | None = None


@dataclass(frozen=True)
class Outcome:
    parameters: FittedParameters
    fitted: Fitted
    network_panels: Panels
    kernel_panels: Panels = field(default_factory=dict)
