"""The report's section on one profile: its conditions, its rows and its predictor."""

from dataclasses import dataclass, field

from hwprof.data.records import RunSummary
from hwprof.plots.figures import Picture, embedded
from hwprof.plots.fit import panel_figure
from hwprof.predictors.fit.saved_scores import Comparison
from hwprof.predictors.model.latency import LatencyModel
from hwprof.profile import Profile
from hwprof.report.channels import channel_surface, surface_figure

_PANEL_SIZE = 2.3, 2.3
_MOST_KINDS = 12


@dataclass
class ProfileSection:
    """A starter or a predictor file has no `runs`, and a profile that was never fitted no `latency_model`."""

    profile: Profile
    runs: list[RunSummary] = field(default_factory=list)
    latency_model: LatencyModel | None = None
    comparison: Comparison | None = None
    stale: list[str] = field(default_factory=list)

    @property
    def totals(self) -> list[RunSummary]:
        """One for each source, dated by its last run."""
        by_source: dict[str, list[RunSummary]] = {}
        for run in self.runs:
            by_source.setdefault(run.source, []).append(run)
        return [
            RunSummary(runs[-1].started, {}, source, *map(sum, zip(*(run[3:] for run in runs), strict=True)))
            for source, runs in by_source.items()
        ]

    def panels(self, of_kernels: bool = False) -> dict[str, Picture]:
        """Of the kernels, only the kinds with the most time."""
        assert self.comparison
        panels = self.comparison.kernel_panels if of_kernels else self.comparison.panels
        labels = sorted(panels, key=lambda kind: -panels[kind][0].sum())[:_MOST_KINDS] if of_kernels else panels
        source = self.comparison.source
        return {label: embedded(panel_figure(*panels[label], source), _PANEL_SIZE) for label in labels}

    def surface(self) -> tuple[Picture, bool]:
        assert self.latency_model
        surface = channel_surface(self.latency_model)
        return embedded(surface_figure(surface)), surface.covered
