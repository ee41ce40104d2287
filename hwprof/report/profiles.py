"""The report's section on one profile: its conditions, its rows and its predictor."""

from dataclasses import dataclass, field

import numpy as np

from hwprof.data.records import RunSummary
from hwprof.plots.figures import Picture, embedded
from hwprof.plots.fit import panel_figure
from hwprof.predictors.fit.saved_scores import Comparison
from hwprof.predictors.predict import Target
from hwprof.profile import Profile
from hwprof.report.channels import channel_surface, surface_figure

_PANEL_INCHES = (2.3, 2.3)
_MOST_KINDS = 12


@dataclass
class ProfileSection:
    """What the report shows of one profile.

    Attributes:
        profile: The device and its conditions.
        runs: Its runs in the table. A starter or a predictor file has none.
        target: Its predictor, unless it was never fitted.
        comparison: The scores that `fit` stored for it.
    """

    profile: Profile
    runs: list[RunSummary] = field(default_factory=list)
    target: Target | None = None
    comparison: Comparison | None = None

    @property
    def name(self) -> str:
        """What the page calls it."""
        return self.target.name if self.target else self.profile.name

    @property
    def totals(self) -> list[RunSummary]:
        """The sum of the runs of each source, dated by the last of them."""
        by_source: dict[str, list[RunSummary]] = {}
        for run in self.runs:
            by_source.setdefault(run.source, []).append(run)
        return [
            RunSummary(
                started=runs[-1].started,
                settings={},
                source=source,
                networks=sum(run.networks for run in runs),
                kernels=sum(run.kernels for run in runs),
                failed=sum(run.failed for run in runs),
            )
            for source, runs in by_source.items()
        ]

    def regressor_pictures(self) -> dict[str, Picture]:
        """Returns a plot of predicted against measured latency for each regressor."""
        assert self.comparison
        return {name: self._picture(times) for name, times in self.comparison.panels.items()}

    def kernel_pictures(self) -> dict[str, Picture]:
        """Returns such a plot for each of the kinds of kernel that have the most measured time."""
        assert self.comparison
        panels = self.comparison.kernel_panels
        measured_ms = {kind: measured.sum() for kind, (measured, _) in panels.items()}
        kinds = sorted(panels, key=lambda kind: -measured_ms[kind])[:_MOST_KINDS]
        return {kind: self._picture(panels[kind]) for kind in kinds}

    def surface(self) -> tuple[Picture, bool]:
        """Returns the plot of a convolution's latency over its channels, and whether the predictor covers it."""
        assert self.target
        surface = channel_surface(self.target.latency_model)
        return embedded(surface_figure(surface)), surface.covered

    def _picture(self, times: tuple[np.ndarray, np.ndarray]) -> Picture:
        assert self.comparison
        measured, predicted = times
        return embedded(panel_figure(measured, predicted, self.comparison.source), _PANEL_INCHES)
