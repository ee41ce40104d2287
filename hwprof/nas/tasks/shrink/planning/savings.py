"""Asks the predictor what each width of each group, and leaving out each block, would save."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from hwprof.nas.tasks.shrink.original import Original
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


def predict_savings(original: Original, latency_model: LatencyModel) -> Savings:
    """Returns the savings. Groups that share no node are cut in one network, whose kernels tell their shares apart."""
    groups = original.channels.groups
    uncut = latency_model.predict(original.graph(original.uncut))
    of_widths = [np.zeros(len(group.widths)) for group in groups]
    for together in _sharing_no_node(groups):
        for level in range(1, max(len(groups[index].widths) for index in together)):
            cut = {index: groups[index].widths[level] for index in together if level < len(groups[index].widths)}
            widths = tuple(cut.get(index, width) for index, width in enumerate(original.uncut.widths))
            prediction = latency_model.predict(original.graph(original.uncut._replace(widths=widths)))
            for index in cut:
                nodes = groups[index].nodes
                of_widths[index][level] = _time_ms(uncut, nodes) - _time_ms(prediction, nodes)
    return Savings(of_widths, np.array([_time_ms(uncut, {block.add, *block.nodes}) for block in original.blocks]))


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
