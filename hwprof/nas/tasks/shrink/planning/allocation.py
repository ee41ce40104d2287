"""Chooses the widths and blocks that meet the limits with the least harm.

For a price of a millisecond in harm, each group and block takes the choice that is best for itself. Raising the price
gives a path of ever faster plans, and the predictor finds the first on it that is fast enough. The time that this
plan leaves unused goes back to the groups that gain most from it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Form, Plan
from hwprof.nas.tasks.shrink.planning.savings import SavingsPredictor
from hwprof.nas.tasks.shrink.repair.harms import Harms
from hwprof.nas.tasks.shrink.repair.ranking import Ranking

_PRICES = 1500
# The harm that every step to a narrower width has at least, so that none is taken without need.
_LEAST_HARM = 1e-7
# The search along a path ends at a plan that is this close below the wanted load.
_CLOSE_ENOUGH_SHARE = 0.005
# How many wider plans are predicted, to use up the time that a plan leaves.
_MOST_WIDENINGS = 8
# A wider group may be predicted to cost nothing, or less.
_LEAST_COST_MS = 1e-9


@dataclass(frozen=True)
class Leaning:
    """How a plan weighs the cuts. The measured harms only roughly foretell what a repair leaves of them.

    Attributes:
        groups: A factor on the harms of each group, or one for all.
        blocks: The same for the blocks.
        around: The plan around which the savings are predicted. Default: the original.
    """

    groups: np.ndarray | float = 1.0
    blocks: np.ndarray | float = 1.0
    around: Plan | None = None


class Sums(NamedTuple):
    """What a plan's cuts save and harm, each taken alone."""

    saved_ms: float
    harm: float


class Planner:
    """Makes plans.

    Args:
        original: The model to shrink.
        savings: Predicts what each cut saves.
        rankings: Those of the groups.
        harms: The measured harms.
        load_of: Gives the largest share that a plan takes of any limit.
    """

    def __init__(
        self,
        original: Original,
        savings: SavingsPredictor,
        rankings: Sequence[Ranking],
        harms: Harms,
        load_of: Callable[[Plan], float],
    ) -> None:
        groups = original.channels.groups
        self._uncut = original.uncut
        self._savings = savings
        self._load_of = load_of
        # A row for each group and a column for each of its widths. Short rows repeat their last entry.
        columns = max((len(group.widths) for group in groups), default=1)
        self._widths = np.zeros((len(groups), columns), int)
        self._harms = np.zeros(self._widths.shape)
        for index, group in enumerate(groups):
            levels = np.minimum(np.arange(columns), len(group.widths) - 1)
            self._widths[index] = np.array(group.widths)[levels]
            self._harms[index] = harms.per_error[index] * rankings[index].errors[self._widths[index]]
            self._harms[index] += _LEAST_HARM * levels
        self._block_harms = np.array(harms.of_blocks) + _LEAST_HARM * columns
        # Whether each group lies wholly in each block.
        self._is_inside = np.zeros((len(groups), len(original.blocks)))
        for index, group in enumerate(groups):
            self._is_inside[index] = [group.nodes <= block.nodes for block in original.blocks]

    def plan(self, form: Form, load: float, leaning: Leaning) -> Plan:
        """Returns the least harmful plan that keeps within `load`, or else the fastest."""
        path = self._path(form, leaning, None)
        plans = list(path)
        first = self._first_within(path, load)
        # The last block to go may save far more than was needed. Wider layers can have that back, or narrower ones can
        # do without it.
        before = plans[max(plans.index(first) - 1, 0)]
        harms = {first: path[first].harm}
        for dropped in dict.fromkeys((first.dropped, before.dropped)):
            path = self._path(form, leaning, dropped)
            plan = self._first_within(path, load)
            if self._load_of(plan) <= load:
                harms[plan] = path[plan].harm
        return self._widened(min(harms, key=harms.__getitem__), load, leaning)

    def _savings_of(self, leaning: Leaning) -> tuple[np.ndarray, np.ndarray]:
        """Returns the groups' savings, laid out as their widths are, and the blocks'."""
        savings = self._savings.around(leaning.around or self._uncut)
        of_widths = np.zeros(self._widths.shape)
        for row, saved in zip(of_widths, savings.of_widths, strict=True):
            row[:] = np.pad(saved, (0, len(row) - len(saved)), "edge")
        return of_widths, savings.of_blocks

    def _widened(self, plan: Plan, load: float, leaning: Leaning) -> Plan:
        """Widens groups while the plan keeps within `load`, first where that mends most harm for its time."""
        harms = self._harms * np.reshape(leaning.groups, (-1, 1))
        savings, block_savings = self._savings_of(leaning)
        uncut_load = self._load_of(self._uncut._replace(form=plan.form))
        is_untried = np.ones(self._widths.shape, bool)
        for _ in range(_MOST_WIDENINGS):
            if self._load_of(plan) >= min(load, uncut_load):
                break
            levels = (self._widths == np.reshape(plan.widths, (-1, 1))).argmax(axis=1, keepdims=True)
            saved = np.take_along_axis(savings, levels, axis=1)
            ms_per_load = (saved.sum() + block_savings[list(plan.dropped)].sum()) / (uncut_load - self._load_of(plan))
            costs_ms = saved - savings
            mended = np.take_along_axis(harms, levels, axis=1) - harms
            may_fit = is_untried & (mended > 0) & (costs_ms <= (load - self._load_of(plan)) * ms_per_load)
            if not may_fit.any():
                break
            worth = may_fit * mended / np.maximum(costs_ms, _LEAST_COST_MS)
            index, level = np.unravel_index(worth.argmax(), worth.shape)
            is_untried[index, level] = False
            widths = (*plan.widths[:index], int(self._widths[index, level]), *plan.widths[index + 1 :])
            if self._load_of(plan._replace(widths=widths)) <= load:
                plan = plan._replace(widths=widths)
        return plan

    def _path(self, form: Form, leaning: Leaning, dropped: Sequence[int] | None) -> dict[Plan, Sums]:
        """Returns the best plan at each price, slowest first. If `dropped` is given, those are the blocks to go."""
        harms = self._harms * np.reshape(leaning.groups, (-1, 1))
        block_harms = self._block_harms * leaning.blocks
        savings, block_savings = self._savings_of(leaning)
        all_savings = np.concatenate([savings.ravel(), block_savings])
        ratios = np.concatenate([harms.ravel(), block_harms])[all_savings > 0] / all_savings[all_savings > 0]
        ratios = ratios if ratios.size else np.ones(1)
        prices = np.append(0, np.geomspace(ratios.min(), 100 * ratios.max(), _PRICES))[:, None]

        net_harms = harms - prices[:, :, None] * savings
        levels = net_harms.argmin(axis=2)
        is_dropped = block_harms - prices * block_savings < net_harms.min(axis=2) @ self._is_inside
        if dropped is not None:
            is_dropped[:] = np.isin(np.arange(len(block_harms)), dropped)
        levels[is_dropped @ self._is_inside.T > 0] = 0
        rows = np.arange(len(harms))
        saved = savings[rows, levels].sum(axis=1) + is_dropped @ block_savings
        harmed = harms[rows, levels].sum(axis=1) + is_dropped @ block_harms
        path = {}
        for at in np.unique(saved, return_index=True)[1]:
            blocks = tuple(np.flatnonzero(is_dropped[at]).tolist())
            path[Plan(form, blocks, tuple(self._widths[rows, levels[at]].tolist()))] = Sums(saved[at], harmed[at])
        return path

    def _first_within(self, path: dict[Plan, Sums], load: float) -> Plan:
        """Narrows the path down from both ends. Savings do not quite add up, so they only say where to look next."""
        plans = list(path)
        saved = np.array([sums.saved_ms for sums in path.values()])
        over, within = 0, len(plans) - 1
        if self._load_of(plans[over]) <= load:
            return plans[over]
        while within - over > 1 and self._load_of(plans[within]) < (1 - _CLOSE_ENOUGH_SHARE) * load:
            ends = [within, over]
            wanted = np.interp(load, [self._load_of(plans[end]) for end in ends], saved[ends])
            middle = int(np.clip(np.searchsorted(saved, wanted), over + 1, within - 1))
            if self._load_of(plans[middle]) <= load:
                within = middle
            else:
                over = middle
        return plans[within]
