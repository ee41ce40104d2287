"""Everything that fitting learns about a device, which is what a predictor file holds."""

from dataclasses import dataclass, field

from hwprof.data.fast_state import Disturbance
from hwprof.graph.fusion import FusionRules
from hwprof.predictors.model.correction import Correction
from hwprof.predictors.model.kernel_model import KernelModel
from hwprof.predictors.model.launches import LaunchModel
from hwprof.predictors.model.uncertainty import Uncertainty
from hwprof.profile import Profile


@dataclass(frozen=True)
class FittedParameters:
    """The content of a predictor file. The names of its fields, and of those inside them, are the file's keys.

    Attributes:
        profile: The device and the conditions under which it was timed.
        source: The least direct source of the rows that were fitted.
        regressor: The name of the regressor that was chosen.
        rules: Which nodes the runtime merges into one kernel.
        models: The latency of each kind of kernel that was timed by itself.
        roofline: The latency of any other kind, as milliseconds for each unit of a term, such as a MAC or a byte.
        call: The overhead of a call, as milliseconds for each unit of the `CALL_TERMS`.
        uncertainty: What sets the width of the interval.
        launches: The host's time for queueing kernels, on a device that meanwhile runs the earlier ones.
        corrections: What whole networks have taught. They apply in turn to the latencies of `models` and `roofline`.
        device_only: Whether the times leave out the transfers to and from the device.
        about: A starter's origin, credit, error and coverage.
        newest_record: The key of the profile's last record when it was fitted.
        fast_level_ms: The probe's time in the state that is predicted.
        disturbance: The device's slow state, if it showed one.
        of_fast_state: False for an old file that was fitted to disturbed timings too.
        adapted: Whether `fit --from` made it. None for a file that does not tell.
        dropped_runs: The profile's runs that were out of use when it was fitted.
    """

    profile: Profile
    source: str
    regressor: str
    rules: FusionRules
    models: dict[str, KernelModel]
    roofline: dict[str, float]
    call: dict[str, float]
    uncertainty: Uncertainty
    launches: LaunchModel | None = None
    corrections: list[Correction] = field(default_factory=list)
    device_only: bool = False
    about: dict[str, str] = field(default_factory=dict)
    newest_record: int | None = None
    fast_level_ms: float | None = None
    disturbance: Disturbance | None = None
    of_fast_state: bool = True
    adapted: bool | None = False
    dropped_runs: list[int] = field(default_factory=list)

    @property
    def known_kinds(self) -> set[str]:
        """The kinds of kernel that were in the fitted rows, timed by themselves or as parts of whole networks."""
        return set(self.models).union(*(correction.rates for correction in self.corrections))
