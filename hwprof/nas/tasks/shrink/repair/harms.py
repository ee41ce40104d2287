"""Finds how much cutting each group, or leaving out each block, harms the model's outputs, by trying each once."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hwprof.budget import Budget
from hwprof.nas.tasks.shrink.agreement import unexplained_shares
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.repair.activations import Activations
from hwprof.nas.tasks.shrink.repair.algebra import one_blas_thread
from hwprof.nas.tasks.shrink.repair.ranking import Ranking
from hwprof.nas.tasks.shrink.surgery.blocks import without_blocks
from hwprof.nas.tasks.shrink.surgery.model import Arrays

# A group is tried at half its width, or narrower if it takes that to give its readers this error.
_LEAST_TRIED_ERROR = 0.03
# Keeps the harm finite where nothing of the outputs is left.
_MOST_UNEXPLAINED = 0.95
_SIGNIFICANT_DIGITS = 3


@dataclass(frozen=True)
class Harms:
    """Harm is the noise in the outputs over their remaining signal. The harms of several cuts roughly add up.

    Attributes:
        per_error: For each group, the harm for each unit of its `Ranking.errors`.
        of_blocks: For each block, the harm of leaving it out.
    """

    per_error: list[float]
    of_blocks: list[float]


@one_blas_thread()
def measure_harms(
    original: Original, rankings: Sequence[Ranking], inputs: Arrays, clock: Budget, announce: Callable[[str], None]
) -> Harms:
    """Returns the harms on these inputs. What there is no time to try is taken to be as harmful as the others."""
    model = original.model
    expected = Activations(inputs).get(model, original.compared)
    order = {node.name: index for index, node in enumerate(model.nodes)}
    # Each trial, after the position of the first node that it changes. The nodes before that run once for all.
    trials = [(order[ranking.readers[0].layer.name], False, index) for index, ranking in enumerate(rankings)]
    trials += [(min(map(order.__getitem__, block.nodes)), True, index) for index, block in enumerate(original.blocks)]
    activations = Activations(inputs)
    per_error: dict[int, float] = {}
    of_blocks: dict[int, float] = {}
    for number, (position, is_block, index) in enumerate(sorted(trials), 1):
        if clock.left <= 0:
            break
        announce(f"trying cut {number} of {len(trials)}")
        operands = model.operands[model.nodes[position].name]
        activations.get(model, [name for name in operands if name not in original.traced.fixed])
        if is_block:
            changed = without_blocks(model, [original.blocks[index]])
        else:
            width = _tried_width(rankings[index], original.channels.groups[index].widths)
            changed = rankings[index].folded(model, width)
        found = activations.fork().get(changed, original.compared)
        share = min(float(np.mean(unexplained_shares(expected, found, inputs, rescaled=True))), _MOST_UNEXPLAINED)
        harm = share / (1 - share)
        if is_block:
            of_blocks[index] = harm
        else:
            per_error[index] = harm / (float(rankings[index].errors[width]) or 1)
    return Harms(_completed(per_error, len(rankings)), _completed(of_blocks, len(original.blocks)))


def _tried_width(ranking: Ranking, widths: Sequence[int]) -> int:
    narrow = (width for width in widths if 2 * width <= widths[0] and ranking.errors[width] >= _LEAST_TRIED_ERROR)
    return next(narrow, widths[-1])


def _completed(harms: dict[int, float], count: int) -> list[float]:
    usual = statistics.median(harms.values() or [1.0])
    return [float(f"{harms.get(index, usual):.{_SIGNIFICANT_DIGITS}g}") for index in range(count)]
