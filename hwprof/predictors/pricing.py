"""Prices a graph: the sum of its kernels and the overhead of a call."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import exp

import numpy as np

from hwprof.graph.fusion import FusionRules
from hwprof.graph.graph import Graph
from hwprof.graph.kernel import Kernel
from hwprof.predictors.features import Context, context_of, describe_all
from hwprof.predictors.kind_model import KindModel, physical_ms
from hwprof.predictors.prediction import KernelLatency, Prediction
from hwprof.profile import Profile

CALL_TERMS = ("call", "kernels", "input_bytes", "output_bytes", "cold_call", "colder_call", "cold_kernels")


def call_amounts(graph: Graph, kernels: int, context: Context) -> tuple[float, ...]:
    """The `CALL_TERMS`. A long call also lets the runtime's own code fall out of the cache."""
    copied = [sum([tensor.bytes for tensor in tensors]) for tensors in (graph.inputs, graph.outputs)]
    cold, colder = min(max(context.log_work - 24, 0), 4), min(max(context.log_work - 27, 0), 4)
    return 1, kernels, *copied, cold, colder, kernels * cold


def price_rows(
    models: Mapping[str, KindModel], roofline: Mapping[str, float], kinds: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    latency = physical_ms(roofline, rows)
    for kind in models.keys() & set(kinds.tolist()):
        latency[kinds == kind] = models[kind](rows[kinds == kind])
    return latency


@dataclass(frozen=True)
class Parameters:
    """What a predictor file holds. Nine in ten held-out networks were within a factor of exp(`log_error`)."""

    profile: Profile
    source: str
    regressor: str
    rules: FusionRules
    models: dict[str, KindModel]
    roofline: dict[str, float]
    call: dict[str, float]
    log_error: float


class Pricer:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters

    def latency_ms(self, graph: Graph) -> float:
        return self._times(graph)[2]

    def price(self, graph: Graph, name: str = "", notes: Sequence[str] = ()) -> Prediction:
        fitted = self.parameters
        kernels, times, total = self._times(graph)
        parts, unknown = [], defaultdict[str, float](float)
        for kernel, time in zip(kernels, times, strict=True):
            if kernel.nodes:
                names = dict.fromkeys(name for node in kernel.nodes for name in node.file_names)
                parts.append(KernelLatency(list(names), kernel.label, time))
                if kernel.kind not in fitted.models and kernel.kind != "reshape":
                    unknown[kernel.head.op.label] += time
        warnings = [
            f"Profile {fitted.profile.name!r} has no rows for this kind of {label}, so it costs its MACs and memory "
            f"traffic: {time / total:.1%} of the total. Collect for longer, or check with `hwprof measure`."
            for label, time in unknown.items()
        ]
        spread, doubt = exp(fitted.log_error), sum(unknown.values())
        return Prediction(
            model=name,
            device=fitted.profile.name,
            shape={tensor.name: tensor.shape for tensor in graph.inputs},
            source=fitted.source,
            latency_ms=total,
            low_ms=(total - doubt / 2) / spread,
            high_ms=(total + 3 * doubt) * spread,
            overhead_ms=total - sum(part.latency_ms for part in parts),
            kernels=sorted(parts, key=lambda part: -part.latency_ms),
            unknown_operators=list(unknown),
            warnings=[*notes, *warnings],
        )

    def _times(self, graph: Graph) -> tuple[list[Kernel], list[float], float]:
        fitted = self.parameters
        kernels, context = fitted.rules.kernels(graph), context_of(graph)
        kinds = np.array([kernel.kind for kernel in kernels])
        times = price_rows(
            fitted.models, fitted.roofline, kinds, describe_all([(k, context) for k in kernels])
        ).tolist()
        amounts = dict(zip(CALL_TERMS, call_amounts(graph, len(kernels), context), strict=True))
        return kernels, times, sum(times) + sum(rate * amounts[term] for term, rate in fitted.call.items())
