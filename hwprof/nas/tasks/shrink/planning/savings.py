"""Asks the predictor what each width of each group, and leaving out each block, would save."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Plan
from hwprof.nas.tasks.shrink.surgery.channels import Group
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.prediction import Prediction


class Savings(NamedTuple):
    """The milliseconds that each cut saves on its own. A width that suits the device badly may save less than none.

    Attributes:
        of_widths: For each group, the saving at each of its widths.
        of_blocks: That of each block.
    """

    of_widths: list[np.ndarray]
    of_blocks: np.ndarray


class SavingsPredictor:
    """Predicts savings, and keeps them.

    A layer's time depends on its widths on both sides, so a cut saves less once its neighbours are cut.
    """

    def __init__(self, original: Original, latency_model: LatencyModel) -> None:
        self._original = original
        self._latency_model = latency_model
        self._known: dict[Plan, Savings] = {}

    def around(self, plan: Plan) -> Savings:
        """Returns the savings while the input size and all other widths are those of `plan`."""
        if plan not in self._known:
            self._known[plan] = _predict(self._original, self._latency_model, plan)
        return self._known[plan]


def _predict(original: Original, latency_model: LatencyModel, around: Plan) -> Savings:
    """Groups that share no node are cut in one network, whose kernels tell their shares apart."""
    groups = original.channels.groups
    around = around._replace(dropped=())
    times_ms = [np.zeros(len(group.widths)) for group in groups]
    for together in _sharing_no_node(groups):
        for level in range(max(len(groups[index].widths) for index in together)):
            cut = {index: groups[index].widths[level] for index in together if level < len(groups[index].widths)}
            widths = tuple(cut.get(index, width) for index, width in enumerate(around.widths))
            prediction = latency_model.predict(original.graph(around._replace(widths=widths)))
            for index in cut:
                times_ms[index][level] = _time_ms(prediction, groups[index].nodes)
    of_widths = [times[0] - times for times in times_ms]

    prediction = latency_model.predict(original.graph(around))
    of_blocks = np.array([_time_ms(prediction, {block.add, *block.nodes}) for block in original.blocks], float)
    # Leaving out a block also saves what narrowing the groups inside it has saved already.
    for group, saved, width in zip(groups, of_widths, around.widths, strict=True):
        is_around_it = np.array([group.nodes <= block.nodes for block in original.blocks])
        of_blocks += is_around_it * saved[group.widths.index(width)]
    return Savings(of_widths, of_blocks)


def _time_ms(prediction: Prediction, nodes: Collection[str]) -> float:
    return sum(kernel.latency_ms for kernel in prediction.kernels if any(name in nodes for name in kernel.nodes))


def _sharing_no_node(groups: Sequence[Group]) -> list[list[int]]:
    """Sorts the groups' indices into few lists, in each of which no two share a node."""
    lists: list[list[int]] = []
    for index, group in enumerate(groups):
        free = (indices for indices in lists if all(group.nodes.isdisjoint(groups[other].nodes) for other in indices))
        if (indices := next(free, None)) is None:
            lists.append([index])
        else:
            indices.append(index)
    return lists
