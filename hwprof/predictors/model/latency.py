"""Prices a graph: the sum of its kernels and the overhead of a call."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import exp, isfinite
from operator import attrgetter, mul

import numpy as np

from hwprof.data.fast_state import Disturbance
from hwprof.errors import InputError
from hwprof.graph.fusion import FusionRules
from hwprof.graph.graph import Graph
from hwprof.graph.kernel import INT8, Kernel, with_wiring
from hwprof.graph.ops import Shape
from hwprof.graph.quantise import quantise
from hwprof.predictors.features import COLUMNS, Context, context_of, describe_all
from hwprof.predictors.model.correction import Correction
from hwprof.predictors.model.coverage import find_gaps, how_to_cover
from hwprof.predictors.model.doubts import find_doubts
from hwprof.predictors.model.kernel_model import KernelModel, physical_ms
from hwprof.predictors.model.uncertainty import Uncertainty
from hwprof.predictors.prediction import KernelLatency, Prediction
from hwprof.profile import IMPORTED, Profile

CALL_TERMS = ("call", "kernels", "input_bytes", "output_bytes", "cold_call", "colder_call", "cold_kernels")
_MOST_REMEMBERED = 200_000
_LAYER, _SORT = attrgetter("layer"), attrgetter("dtype", "constant")
# An operator priced by its memory traffic alone may well take several times as long.
_UNKNOWN_FACTOR = 4
_WIDE_SPREAD = 2
_WITHOUT_INT8 = ("gpu", "ncs2", "zynq")


def call_amounts(graph: Graph, kernels: int, context: Context) -> tuple[float, ...]:
    """The `CALL_TERMS`. A long call also lets the runtime's own code fall out of the cache."""
    copied = [sum([tensor.bytes for tensor in tensors]) for tensors in (graph.inputs, graph.outputs)]
    cold, colder = min(max(context.log_work - 24, 0), 4), min(max(context.log_work - 27, 0), 4)
    return 1, kernels, *copied, cold, colder, kernels * cold


def kernel_key(kernel: Kernel, context: Context) -> Hashable:
    """Equal for kernels that have the same features."""
    kind, nodes, inputs, output, producer, consumer, wiring = kernel
    return kind, producer, consumer, wiring, context, output.shape, *map(_LAYER, nodes), *map(_SORT, inputs)


def predict_rows(
    models: Mapping[str, KernelModel], roofline: Mapping[str, float], kinds: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    latency = physical_ms(roofline, rows)
    for kind in models.keys() & set(kinds.tolist()):
        latency[kinds == kind] = models[kind](rows[kinds == kind])
    return latency


@dataclass(frozen=True)
class Launches:
    """The host's time for queueing a kernel, on a device that meanwhile runs the earlier ones."""

    models: dict[str, KernelModel]
    usual_ms: float

    def __call__(self, kinds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return predict_rows(self.models, {"launch": self.usual_ms}, kinds, rows)


@dataclass(frozen=True)
class FittedParameters:
    """What a predictor file holds. The `corrections` apply in turn to the prices of `models` and `roofline`.

    `newest_record` is the key of the profile's last record when it was fitted, and `dropped_runs` were then out of use.
    `fast_level_ms` is the probe's time in the state that is predicted.
    Without `of_fast_state`, the file was fitted to disturbed timings too.
    `adapted` says whether `fit --from` made it, and is None in a file that does not tell.
    """

    profile: Profile
    source: str
    regressor: str
    rules: FusionRules
    models: dict[str, KernelModel]
    roofline: dict[str, float]
    call: dict[str, float]
    uncertainty: Uncertainty
    launches: Launches | None = None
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
        return set(self.models).union(*(correction.rates for correction in self.corrections))


class LatencyModel:
    def __init__(self, parameters: FittedParameters, for_fitting: bool = False) -> None:
        """`for_fitting` a further correction, which may learn kinds that `parameters` lack."""
        self._reads_wiring = for_fitting or bool(parameters.corrections)
        self.parameters = parameters
        self._known_kinds = parameters.known_kinds
        self._has_int8 = for_fitting or any(kind.endswith(INT8) for kind in self._known_kinds)
        self._call_rates = [parameters.call.get(term, 0.0) for term in CALL_TERMS]
        self._slots: dict[Hashable, int] = {}
        self._prices: list[float] = []
        self._launches: list[float] = []

    def latency_ms(self, graph: Graph) -> float:
        return self.latencies_ms([graph])[0]

    def latencies_ms(self, graphs: Iterable[Graph]) -> list[float]:
        """Totals only. Candidates of a search share most kernels, so each kernel's price is remembered."""
        if len(self._prices) > _MOST_REMEMBERED or len(self._prices) != len(self._slots):  # The latter after an error.
            self._slots, self._prices, self._launches = {}, [], []
        slots, new, parts = self._slots, [], []
        for graph in graphs:
            kernels, context, call_ms = self.split(graph)
            used = []
            for kernel in kernels:
                key = kernel_key(kernel, context)
                slot = slots.get(key)
                if slot is None:
                    slot = slots[key] = len(slots)
                    new.append((kernel, context))
                used.append(slot)
            parts.append((tuple(used), call_ms))
        if new:
            times, launches = self.times([kernel for kernel, _ in new], describe_all(new))
            self._launches += [] if launches is None else launches.tolist()
            self._prices += times.tolist()
        return [self._busy_ms(used) + call_ms for used, call_ms in parts]

    def _busy_ms(self, slots: Sequence[int]) -> float:
        if not self._launches:
            return sum(map(self._prices.__getitem__, slots))
        times, launches = (np.array([known[slot] for slot in slots]) for known in (self._prices, self._launches))
        return float(with_waits(times, launches).sum())

    def predict(
        self, graph: Graph, name: str = "", notes: Sequence[str] = (), shapes: Mapping[str, Shape] | None = None
    ) -> Prediction:
        fitted = self.parameters
        kernels, context, call_ms = self.split(graph)
        rows = describe_all([(kernel, context) for kernel in kernels])
        running, launches = self.times(kernels, rows)
        times = (running if launches is None else with_waits(running, launches)).tolist()
        total = sum(times) + call_ms
        if not isfinite(total):
            raise InputError(f"The predictor gives no time for {name}, so it is damaged. Run `hwprof fit` again.")
        shares = (running / total).tolist()
        gaps = find_gaps(kernels, rows, shares, self._known_kinds, fitted.uncertainty)
        kinds = [kernel.kind for kernel in kernels]
        spread = exp(fitted.uncertainty.log_spread(kinds, shares, gaps.excess, 1 - sum(shares), gaps.strange_share))
        moving_ms = physical_ms({t: rate for t, rate in fitted.roofline.items() if t.endswith("_bytes")}, rows)
        computing = rows[:, COLUMNS.index("macs")] * fitted.roofline.get("macs", 0) > moving_ms
        bounds = np.where(times > 2 * running, "launch", np.where(computing, "compute", "memory")).tolist()
        parts = [
            KernelLatency(kernel.file_names, kernel.label, time, time / total, bound)
            for kernel, time, bound in zip(kernels, times, bounds, strict=True)
            if kernel.nodes
        ]
        problems = gaps.warnings(how_to_cover(fitted.profile, name, shapes))
        if spread > _WIDE_SPREAD and not problems:
            problems = ["The predictor missed held-out rows by far, so the interval is wide. Fit it to more networks."]
        covered = [0 if lacks_rows else share for share, lacks_rows in zip(shares, gaps.lacks_rows, strict=True)]
        own_spread = exp(fitted.uncertainty.log_spread(kinds, covered, [0] * len(kinds), 1 - sum(shares)))
        guessed = own_spread > _WIDE_SPREAD or (len(parts) > 1 and not fitted.uncertainty.sum_checked)
        slow = fitted.disturbance
        disturbed_ms = total * slow.slowdown if slow else None
        return Prediction(
            model=name,
            device=fitted.profile.name,
            shape={tensor.name: tensor.shape for tensor in graph.inputs},
            source=fitted.source,
            latency_ms=total,
            low_ms=total / spread,
            high_ms=total * spread * (1 + _UNKNOWN_FACTOR * gaps.unknown_share),
            overhead_ms=total - sum(part.latency_ms for part in parts),
            kernels=sorted(parts, key=lambda part: -part.latency_ms),
            macs=graph.macs,
            parameters=graph.learned_parameters,
            unknown_operators=list(gaps.unknown),
            warnings=[*notes, *self._caveats(graph, len(parts)), *problems],
            about=fitted.about,
            disturbed_ms=disturbed_ms,
            disturbed_share=slow.share if slow else 0.0,
            sustained_ms=disturbed_ms if slow and slow.throttles else None,
            doubts=find_doubts(kernels, times, gaps, total, spread, guessed),
            priced_as_int8=fitted.profile.precision == "int8" and not graph.runs_in_int8,
        )

    def covers(self, graph: Graph) -> bool:
        kernels, context, call_ms = self.split(graph)
        rows = describe_all([(kernel, context) for kernel in kernels])
        running = self.times(kernels, rows)[0]
        shares = (running / (running.sum() + call_ms)).tolist()
        return not find_gaps(kernels, rows, shares, self._known_kinds, self.parameters.uncertainty).warnings("")

    def _caveats(self, graph: Graph, kernels: int) -> list[str]:
        fitted, caveats = self.parameters, []
        if fitted.profile.precision == "int8" and not graph.runs_in_int8:
            caveats.append("This float model is priced as if it were quantised to int8, the profile's precision.")
        if fitted.device_only:
            caveats.append("The profile holds times on the device alone, so transfers to and from it are left out.")
        if kernels > 1 and not fitted.uncertainty.sum_checked:
            caveats.append(
                "The profile has too few whole networks to check a sum of kernels, so the interval is a guess."
            )
        return caveats

    def split(self, graph: Graph) -> tuple[list[Kernel], Context, float]:
        """The kernels that the profile's runtime would launch, and the overhead of the call."""
        profile = self.parameters.profile
        if not graph.runs_in_int8:
            graph = quantise(graph) if profile.precision == "int8" else graph
        elif not self._has_int8:
            cure = (
                f"Run `hwprof collect --device {profile.kind} --precision int8`, fit that profile, and predict with it."
            )
            if profile.kind.startswith(_WITHOUT_INT8):
                cure = "This device runs only float models; predict the float export."
            elif profile.kind == IMPORTED:
                cure = "Predict the float export, or import measurements of quantised models."
            raise InputError(f"The model is quantised, and profile {profile.name!r} has no int8 rows. {cure}")
        kernels, context = self.parameters.rules.kernels(graph), context_of(graph)
        kernels = with_wiring(kernels) if self._reads_wiring else kernels
        return kernels, context, sum(map(mul, self._call_rates, call_amounts(graph, len(kernels), context)))

    def times(self, kernels: Sequence[Kernel], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """On the device, and for launching."""
        fitted, kinds = self.parameters, np.array([kernel.kind for kernel in kernels])
        launches = None if fitted.launches is None else fitted.launches(kinds, rows)
        running = predict_rows(fitted.models, fitted.roofline, kinds, rows)
        for correction in fitted.corrections:
            # It was learnt on whichever of the two held each kernel up.
            launches = None if launches is None else correction(kinds, rows, launches)
            running = correction(kinds, rows, running)
        return running, launches


def with_waits(kernels_ms: np.ndarray, launches_ms: np.ndarray) -> np.ndarray:
    """Each kernel's time, and the time that the device idles before it.

    A kernel starts once it is queued and the one before has ended, so a launch costs nothing while there is a backlog.
    """
    idle_so_far = np.maximum.accumulate(np.cumsum(launches_ms) - np.cumsum(kernels_ms) + kernels_ms)
    return np.asarray(kernels_ms + np.diff(idle_so_far, prepend=0))
