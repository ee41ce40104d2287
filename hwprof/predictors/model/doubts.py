"""How far off the parts of a prediction could be that the table does not cover. A gate allows for the worst."""

from collections.abc import Sequence

import onnx

from hwprof.graph import ops
from hwprof.graph.kernel import OUTPUT, Kernel
from hwprof.graph.sizes import format_sizes
from hwprof.predictors.model.coverage import Gaps, label_of
from hwprof.predictors.prediction import Doubt

# An operator without rows is priced by its memory traffic. One that sorts or gathers takes tens of times as long, and
# one with products that hwprof does not count hundreds of times.
_PLAIN_FACTOR = 100.0
_MULTIPLYING_FACTOR = 1000.0
_MULTIPLYING = {"Attention", "DeformConv", "Det", "DFT", "Einsum", "GRU", "LSTM", "RNN", "STFT"}
# For each doubling of a size beyond the table, on top of the interval.
_FACTOR_PER_OCTAVE = 1.25
# For the part that is unlike every network from whose sums the prices were learnt.
_UNFAMILIAR_FACTOR = 5.0


def find_doubts(
    kernels: Sequence[Kernel], times_ms: Sequence[float], gaps: Gaps, total_ms: float, spread: float, guessed: bool
) -> list[Doubt]:
    """`spread` is the top of the interval over `total_ms`. With `guessed`, the predictor itself is in doubt."""
    doubts = []
    for kernel, time_ms, lacks_rows, octaves in zip(kernels, times_ms, gaps.lacks_rows, gaps.excess, strict=True):
        if lacks_rows:
            reason, factor = "operators that the table lacks", _unknown_factor(kernel)
        elif octaves and gaps.notably_beyond:
            reason, factor = "sizes beyond the table", spread * _FACTOR_PER_OCTAVE**octaves
        else:
            continue
        doubts.append(Doubt(label_of(kernel), _part(kernel), reason, time_ms, factor))
    whole = f"{len(kernels)} kernels with {sum(kernel.macs for kernel in kernels)} MACs"
    if gaps.notably_strange:
        reason = "kernels unlike those of the fitted networks"
        doubts.append(Doubt("", whole, reason, gaps.strange_share * total_ms, max(spread, _UNFAMILIAR_FACTOR)))
    if guessed:
        doubts.append(
            Doubt("", f"all of {whole}", "a predictor that held-out networks did not confirm", total_ms, spread)
        )
    return doubts


def _unknown_factor(kernel: Kernel) -> float | None:
    op = kernel.head.op
    if not isinstance(op, ops.Opaque):
        return _PLAIN_FACTOR
    if onnx.defs.has(op.onnx_type):
        return _MULTIPLYING_FACTOR if op.onnx_type in _MULTIPLYING else _PLAIN_FACTOR
    # The size of a custom operator's result may be a guess, and so may all that follows it.
    return _MULTIPLYING_FACTOR if kernel.consumer in (OUTPUT, "reshape") else None


def _part(kernel: Kernel) -> str:
    inputs = " ".join(format_sizes(tensor.shape) for tensor in kernel.inputs)
    return f"{kernel.label} from {inputs} to {format_sizes(kernel.output.shape)} with {kernel.macs} MACs"
