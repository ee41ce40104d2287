"""How far off the parts of a prediction could be that the table does not cover. A gate allows for the worst."""

from collections.abc import Mapping, Sequence

import onnx

from hwprof.graph import ops
from hwprof.graph.kernel import OUTPUT, Kernel
from hwprof.graph.onnx_io.tail import Tail
from hwprof.graph.sizes import format_sizes
from hwprof.predictors.model.coverage import CoverageGaps, label_of
from hwprof.predictors.model.kernel_model import LEAST_MS
from hwprof.predictors.prediction import Doubt
from hwprof.units import milliseconds

# An operator without rows is predicted from its memory traffic. One that sorts or gathers takes tens of times as long,
# and one with products that hwprof does not count hundreds of times.
_UNKNOWN_FACTOR = 100.0
_UNCOUNTED_PRODUCTS_FACTOR = 1000.0
_OPS_WITH_UNCOUNTED_PRODUCTS = {"Attention", "DeformConv", "Det", "DFT", "Einsum", "GRU", "LSTM", "RNN", "STFT"}
# For each doubling of a size beyond the table, on top of the interval.
_FACTOR_PER_OCTAVE = 1.25
# For the part that is unlike every network from whose sums the kernels' latencies were learnt.
_UNFAMILIAR_FACTOR = 5.0
# A tail's selections go element by element, so it may take this many times as long as copying its largest tensors.
_TAIL_FACTOR = 20.0
# Comparing two boxes counts as reading one more.
_BYTES_PER_COMPARISON = 16


def find_doubts(
    kernels: Sequence[Kernel],
    times_ms: Sequence[float],
    gaps: CoverageGaps,
    *,
    total_ms: float,
    spread: float,
    unconfirmed: bool,
) -> list[Doubt]:
    """Returns the doubtful parts of one prediction.

    Args:
        kernels: The model's kernels.
        times_ms: The predicted time of each.
        gaps: What the table does not cover.
        total_ms: The predicted latency.
        spread: The factor by which the interval reaches above that.
        unconfirmed: Whether the predictor itself is in doubt, since it missed held-out networks by far or had none.
    """
    doubts = []
    for kernel, time_ms, lacks_rows, octaves in zip(kernels, times_ms, gaps.lacks_rows, gaps.excess, strict=True):
        if lacks_rows:
            reason = "operators that the table lacks"
            factor = _unknown_factor(kernel)
        elif octaves and gaps.notably_beyond:
            reason = "sizes beyond the table"
            factor = spread * _FACTOR_PER_OCTAVE**octaves
        else:
            continue
        doubts.append(Doubt(op=label_of(kernel), part=_part(kernel), reason=reason, latency_ms=time_ms, factor=factor))
    network = f"{len(kernels)} kernels with {sum(kernel.macs for kernel in kernels)} MACs"
    if gaps.notably_unfamiliar:
        doubts.append(
            Doubt(
                op="",
                part=network,
                reason="kernels unlike those of the fitted networks",
                latency_ms=gaps.unfamiliar_share * total_ms,
                factor=max(spread, _UNFAMILIAR_FACTOR),
            )
        )
    if unconfirmed:
        reason = "a predictor that held-out networks did not confirm"
        doubts.append(Doubt(op="", part=f"all of {network}", reason=reason, latency_ms=total_ms, factor=spread))
    return doubts


def bound_tail(tail: Tail, roofline: Mapping[str, float]) -> tuple[Doubt, str]:
    """Returns the doubt and the warning for a tail, which the latency leaves out."""
    amounts = {
        "launch": tail.node_count,
        "macs": tail.macs,
        "read_bytes": tail.traffic_bytes + _BYTES_PER_COMPARISON * tail.comparisons,
    }
    base_ms = max(sum(roofline.get(term, 0) * amount for term, amount in amounts.items()), LEAST_MS)
    operators = ", ".join(tail.operators)
    factors = [_factor_by_name(name) if onnx.defs.has(name) else _UNCOUNTED_PRODUCTS_FACTOR for name in tail.unknown]
    factor = max([_TAIL_FACTOR, *factors])
    doubt = Doubt(
        op=operators,
        part=f"{tail.node_count} nodes: {tail.traffic_bytes} bytes, {tail.macs} MACs, {tail.comparisons} pairs",
        reason="an end whose sizes depend on the data",
        latency_ms=base_ms,
        factor=factor,
        left_out=True,
    )
    most_ms = base_ms * factor
    warning = (
        f"The latency leaves out the model's end, from {operators} on, whose time depends on the data. "
        f"If every candidate passes, that could add up to {milliseconds(most_ms)} ms, and a limit is checked with this."
    )
    return doubt, warning


def _unknown_factor(kernel: Kernel) -> float | None:
    """Returns how many times its predicted time a kernel without rows could take, or None if there is no bound."""
    op = kernel.head.op
    if not isinstance(op, ops.Opaque):
        return _UNKNOWN_FACTOR if kernel.macs else _factor_by_name(op.label)
    if onnx.defs.has(op.onnx_type):
        return _factor_by_name(op.onnx_type)
    # The size of a custom operator's result may be a guess, and so may all that follows it.
    return _UNCOUNTED_PRODUCTS_FACTOR if kernel.consumer in (OUTPUT, "reshape") else None


def _factor_by_name(operator: str) -> float:
    return _UNCOUNTED_PRODUCTS_FACTOR if operator in _OPS_WITH_UNCOUNTED_PRODUCTS else _UNKNOWN_FACTOR


def _part(kernel: Kernel) -> str:
    """Returns a description that is equal for the same kernel in two models."""
    inputs = " ".join(format_sizes(tensor.shape) for tensor in kernel.inputs)
    return f"{kernel.label} from {inputs} to {format_sizes(kernel.output.shape)} with {kernel.macs} MACs"
