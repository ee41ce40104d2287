"""The search space that is made from a user's model."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from random import Random

import numpy as np

from hwprof.graph.graph import Graph
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.allocation import Leaning, Planner
from hwprof.nas.tasks.shrink.planning.plan import Form, Plan
from hwprof.zoo.space import Space

# The share of the limits that plans aim at. The rest allows for what measurements may find.
_AIMED_LOAD = 0.985
# The sizes for the front, as shares of the limits. The smaller ones also stand in if the leaders measure too slow.
_OTHER_LOADS = (0.94, 1.25, 0.85)
# Mutations try the harms with this factor on a whole sort of cuts, or with its inverse.
_LEANING_FACTOR = 3.0
# The share of the mutations that do so. The others change each group's harm by chance, with this deviation of its log.
_LEANING_SHARE = 0.75
_RANDOM_LOG_DEVIATION = 0.5


class ShrinkSpace(Space[Plan]):
    """Plans that just meet the limits. They differ in their form, and in how far they trust each measured harm.

    Args:
        original: The model to shrink.
        planner: Makes the plans.
        forms: The input sizes and precisions to choose from.
        load_of: Gives the largest share that a plan takes of any limit.
    """

    def __init__(
        self, original: Original, planner: Planner, forms: Sequence[Form], load_of: Callable[[Plan], float]
    ) -> None:
        self._original = original
        self._planner = planner
        self._forms = forms
        self._load_of = load_of
        # How each plan came about, so that its mutations can go on from there.
        self._leanings: dict[Plan, Leaning] = {}
        self._replanned_forms: set[Form] = set()

    def starts(self) -> list[Plan]:
        """Returns a plan of each form that can meet the limits, the largest input first.

        No input is smaller than one that meets them uncut.
        """
        starts: list[Plan] = []
        for form in self._forms:
            if not any(
                start == self._original.uncut._replace(form=start.form) and self._load_of(start) <= 1
                for start in starts
                if start.form.int8 == form.int8
            ):
                starts.append(self._plan(form, Leaning()))
        return [start for start in starts if self._load_of(start) <= 1] or [min(starts, key=self._load_of)]

    def sample(self, rng: Random) -> Plan:
        return self._plan(rng.choice(self._forms), self._changed(Leaning(), rng))

    def mutate(self, candidate: Plan, rng: Random) -> Plan:
        """Returns a plan with another leaning. A form's first is made with the savings around the candidate."""
        leaning = self._leanings.get(candidate, Leaning())
        if candidate.form in self._replanned_forms:
            return self._plan(candidate.form, self._changed(leaning, rng))
        self._replanned_forms.add(candidate.form)
        return self._plan(candidate.form, replace(leaning, around=candidate))

    def other_sizes(self, candidate: Plan) -> list[Plan]:
        leaning = self._leanings.get(candidate, Leaning())
        return [self._plan(candidate.form, leaning, load) for load in _OTHER_LOADS]

    def to_graph(self, candidate: Plan) -> Graph:
        return self._original.graph(candidate)

    def parse(self, text: str) -> Plan:
        return Plan.parse(text)

    def identity(self, candidate: Plan, graph: Graph) -> Hashable:
        return candidate

    def _plan(self, form: Form, leaning: Leaning, load: float = _AIMED_LOAD) -> Plan:
        plan = self._planner.plan(form, load, leaning)
        self._leanings.setdefault(plan, leaning)
        return plan

    def _changed(self, leaning: Leaning, rng: Random) -> Leaning:
        if rng.random() < _LEANING_SHARE:
            change = rng.choice(self._sorts_of_cuts)
            power = rng.choice((-1, 1))
            return Leaning(leaning.groups * change.groups**power, leaning.blocks * change.blocks**power, leaning.around)
        factors = [rng.lognormvariate(0, _RANDOM_LOG_DEVIATION) for _ in self._original.channels.groups]
        return replace(leaning, groups=leaning.groups * np.array(factors))

    @cached_property
    def _sorts_of_cuts(self) -> list[Leaning]:
        """Leanings against leaving out blocks, against cutting residual sums, and against cutting late layers."""
        groups = self._original.channels.groups
        is_sum = np.array([any(layer.total for layer in group.makers) for group in groups])
        return [
            Leaning(blocks=_LEANING_FACTOR),
            Leaning(groups=_LEANING_FACTOR**is_sum),
            Leaning(
                groups=_LEANING_FACTOR ** np.linspace(-1, 1, len(groups)),
                blocks=_LEANING_FACTOR ** np.linspace(-1, 1, len(self._original.blocks)),
            ),
        ]
