"""Orders each group's units by how much the layers that read them would miss them.

A cut channel is replaced by its best linear guess from the kept ones, so a channel that others can stand in for goes
first, however large its weights. This is the Optimal Brain Surgeon rule, applied to whole channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.repair.activations import Activations
from hwprof.nas.tasks.shrink.repair.algebra import column_products, in_parallel, one_blas_thread, solve
from hwprof.nas.tasks.shrink.repair.rows import choose_places, rows_at
from hwprof.nas.tasks.shrink.surgery.channels import Group
from hwprof.nas.tasks.shrink.surgery.layers import Layer
from hwprof.nas.tasks.shrink.surgery.model import Arrays, EditableModel

_ROWS_PER_CHANNEL = 16
_FEWEST_ROWS = 8192
# Each channel is taken to hold noise of this share of its mean square, and more where there are few rows for each.
_LEAST_NOISE_SHARE = 0.002
_NOISE_SHARE_AT_ONE_ROW_EACH = 0.1
# A channel that is never active gets this share of the others' mean square.
_DEAD_CHANNEL_SHARE = 1e-8
# The units go in this many rounds. Within one, only the cheapest compete, which keeps the matrices small.
_ROUNDS = 32


class _Reader(NamedTuple):
    """One layer's view of a group.

    Attributes:
        layer: The layer.
        columns: Which of its input channels are the group's.
        units: The unit of each of those.
        moments: The mean product of each pair of them, with their noise.
        variance: That of the layer's result, summed over its channels.
    """

    layer: Layer
    columns: np.ndarray
    units: np.ndarray
    moments: np.ndarray
    variance: float


@dataclass(frozen=True, eq=False)
class Ranking:
    """A group's units in the order in which they are kept.

    Attributes:
        order: The units, with the one that matters most first.
        errors: For each width from 0 to all, the error that the readers' results get, as a share of their variance.
        readers: What repairing the readers needs.
    """

    order: np.ndarray
    errors: np.ndarray
    readers: Sequence[_Reader]

    def folded(self, model: EditableModel, width: int) -> EditableModel:
        """Returns the model with the readers' weights for all but `width` units moved onto the channels that stay."""
        changed = {}
        for reader in self.readers:
            stays = np.isin(reader.units, self.order[:width])
            if stays.all():
                continue
            guesses = solve(reader.moments[np.ix_(stays, stays)], reader.moments[np.ix_(stays, ~stays)])
            matrix = reader.layer.matrix(model).transpose(1, 0, 2).copy()
            matrix[reader.columns[stays]] += np.tensordot(guesses, matrix[reader.columns[~stays]], 1)
            matrix[reader.columns[~stays]] = 0
            changed[reader.layer.weight] = reader.layer.as_stored(matrix.transpose(1, 0, 2))
        return model.with_constants(changed)


@one_blas_thread()
def rank_units(original: Original, inputs: Arrays) -> list[Ranking]:
    """Returns the ranking of each group, from the original's activations on these inputs."""
    groups = original.channels.groups
    readers: dict[Group, list[_Reader]] = {group: [] for group in groups}
    activations = Activations(inputs)
    rng = np.random.default_rng(0)
    for layer in original.layers:
        read = [group for group in groups if any(reader is layer for reader in group.readers)]
        units = original.channels.units_of(layer.source)
        if not read or units is None:
            continue
        (source,) = activations.get(original.model, [layer.source])
        places = choose_places(layer, source, inputs, max(_ROWS_PER_CHANNEL * len(units), _FEWEST_ROWS), rng)
        rows = rows_at(layer, source, places)
        few_rows = rows[:: max(len(rows) // len(units), 1)]
        weights = layer.matrix(original.model).transpose(1, 0, 2).reshape(len(units), -1)
        variance = float((few_rows @ weights).var(axis=0).sum()) or 1.0
        for group in read:
            columns = np.flatnonzero(np.isin(units, group.units))
            readers[group].append(_Reader(layer, columns, units[columns], _moments(rows[:, columns]), variance))
    return in_parallel(lambda group: _rank(group, readers[group], original.model), groups)


def _moments(rows: np.ndarray) -> np.ndarray:
    count, channels = rows.shape
    moments = column_products(rows) / count
    squares = moments.diagonal()
    noise_share = _LEAST_NOISE_SHARE + _NOISE_SHARE_AT_ONE_ROW_EACH * min(channels / count, 1)
    return moments + np.diag(noise_share * squares + (_DEAD_CHANNEL_SHARE * squares.mean() or 1))


class _Remaining(NamedTuple):
    """A reader's channels that have not gone yet, each scaled to a mean square of 1.

    Attributes:
        units: The index of each one's unit in the group.
        precision: The inverse of their moments.
        products: The products of each pair's outgoing weights, which include those of the channels that have gone.
    """

    units: np.ndarray
    precision: np.ndarray
    products: np.ndarray

    def only(self, is_wanted: np.ndarray) -> "_Remaining":
        """Returns the entries of some units, which are enough to take those out one by one."""
        wanted = np.flatnonzero(is_wanted[self.units])
        return _Remaining(self.units[wanted], self.precision[wanted][:, wanted], self.products[wanted][:, wanted])

    def without(self, goes: np.ndarray) -> "_Remaining":
        """Returns what remains once some units have gone."""
        gone = np.flatnonzero(goes[self.units])
        links = self.precision[gone]
        guesses = np.linalg.solve(links[:, gone], links)
        moved = self.products[gone]
        correction = guesses.T @ (moved - moved[:, gone] @ guesses / 2)
        return _Remaining(
            self.units, self.precision - links.T @ guesses, self.products - correction - correction.T
        ).only(~goes)


def _rank(group: Group, readers: Sequence[_Reader], model: EditableModel) -> Ranking:
    count = len(group.units)
    remaining = []
    for reader in readers:
        scales = np.sqrt(reader.moments.diagonal(), dtype=np.float64)
        weights = reader.layer.matrix(model).transpose(1, 0, 2)[reader.columns].reshape(len(scales), -1)
        scale_products = np.outer(scales, scales)
        precision = linalg.inv(reader.moments / scale_products, check_finite=False)
        products = weights @ weights.T * scale_products / reader.variance
        remaining.append(_Remaining(np.searchsorted(group.units, reader.units), precision, products))

    gone: list[int] = []
    added_errors: list[float] = []
    per_round = max(count // _ROUNDS, 1)
    while len(gone) < count:
        competing = np.argsort(_costs(remaining, count), kind="stable")[: min(2 * per_round, count - len(gone))]
        few = [reader.only(_marks(competing, count)) for reader in remaining]
        first_of_round = len(gone)
        for _ in range(min(per_round, len(competing))):
            costs = _costs(few, count)
            gone.append(int(costs.argmin()))
            added_errors.append(max(costs[gone[-1]], 0))
            few = [reader.without(_marks(gone[-1:], count)) for reader in few]
        remaining = [reader.without(_marks(gone[first_of_round:], count)) for reader in remaining]
    return Ranking(order=group.units[gone[::-1]], errors=np.cumsum([0, *added_errors])[::-1], readers=readers)


def _costs(remaining: Sequence[_Remaining], count: int) -> np.ndarray:
    """Returns the error that taking out each unit would add. It is infinite for those that are not among these."""
    costs = np.full(count, np.inf)
    costs[remaining[0].units] = 0
    for reader in remaining:
        costs += np.bincount(reader.units, reader.products.diagonal() / reader.precision.diagonal(), count)
    return costs


def _marks(indices: Sequence[int] | np.ndarray, count: int) -> np.ndarray:
    marks = np.zeros(count, bool)
    marks[indices] = True
    return marks
