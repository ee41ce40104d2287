"""What `fit` finds: the summary that it returns, and all that it saves."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from hwprof.predictors.fit.metrics import Scores
from hwprof.predictors.fit.networks.confounding import Confounded
from hwprof.predictors.model.parameters import FittedParameters

# For each choice of --select, the loss that the best regressor has the least of.
SELECTION_RULES: dict[str, Callable[[Scores], float]] = {
    "mape": lambda scores: scores.mape,
    "mse": lambda scores: scores.mse,
    "r2": lambda scores: -scores.r2,
}
# The name under which the baseline stands among the regressors.
MAC_LINE = "mac_line"
# The points of a plot: measured and predicted milliseconds, by the panel's label.
Panels = dict[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class RegressorScores(Scores):
    """One regressor's scores. Those that it inherits are on held-out whole networks.

    Attributes:
        name: The regressor's name.
        kernels: Its scores on held-out kernels, weighted by their share of a network's time. None if it was fitted to
            whole networks.
        kinds: The same for each kind of kernel.
    """

    name: str
    kernels: Scores | None = None
    kinds: dict[str, Scores] = field(default_factory=dict)


@dataclass(frozen=True)
class Fitted:
    """The summary of a fit. With fewer than three networks, single operators are scored along with any that there are.

    Attributes:
        profile: The profile's name.
        source: Where the rows came from, such as "measured" or "imported". Of several, it is the least direct.
        best: The name of the regressor that the predictor uses.
        regressors: The scores of each regressor that was compared.
        mac_line: The scores of the baseline, a straight line through MACs.
        noise_floor: What a perfect predictor would score. None if no network was timed twice.
        networks: The number of whole networks that were used.
        kernels: The number of timed kernels that were used.
        confounded: The groups of kinds whose costs the whole networks do not tell apart.
        warnings: Sentences for the user, such as which rows were left out.
        predictor: The path of the predictor file: `out` if that was given, else the one in the work folder.
        plots: The paths of the plots of predicted against measured times.
        disturbed_graphs: The number of graphs that were left out, since they were never timed in the fast state.
        disturbed_share: The fraction of the collections' time in which the device was slower.
        adapted_from: The profile of the predictor that this one corrects, if any.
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
class FitArtifacts:
    """All that one fit produces, before any of it is saved.

    Attributes:
        parameters: The predictor.
        summary: What the user is told.
        network_panels: The held-out networks, for each regressor and for the MAC line.
        kernel_panels: The best regressor's held-out kernels, for each kind.
    """

    parameters: FittedParameters
    summary: Fitted
    network_panels: Panels
    kernel_panels: Panels = field(default_factory=dict)
