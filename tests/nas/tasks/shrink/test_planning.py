"""Savings and plans, on a device whose time is its MACs."""

from functools import partial
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from small_networks import exported, inputs_for

from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.allocation import Leaning, Planner
from hwprof.nas.tasks.shrink.planning.plan import Form
from hwprof.nas.tasks.shrink.planning.savings import SavingsPredictor
from hwprof.nas.tasks.shrink.planning.space import ShrinkSpace
from hwprof.nas.tasks.shrink.repair.harms import Harms
from hwprof.nas.tasks.shrink.repair.ranking import rank_units


class MacCounter:
    def predict(self, graph):
        kernels = [SimpleNamespace(nodes=node.file_names, latency_ms=node.layer.macs) for node in graph.nodes]
        return SimpleNamespace(kernels=kernels)


@pytest.fixture(scope="module")
def original():
    return Original(exported("resnet"), inputs_for("resnet", 1), {})


@pytest.fixture(scope="module")
def planner(original):
    rankings = rank_units(original, {name: values[:, None] for name, values in inputs_for("resnet", 32).items()})
    harms = Harms([1.0] * len(rankings), [1.0] * len(original.blocks))
    return Planner(original, SavingsPredictor(original, MacCounter()), rankings, harms, partial(mac_share, original))


def mac_share(original, plan):
    return original.graph(plan).macs / original.graph(original.uncut).macs


def with_width(plan, index, width):
    return plan._replace(widths=(*plan.widths[:index], width, *plan.widths[index + 1 :]))


def test_savings_are_the_differences_between_networks_that_are_otherwise_as_the_plan(original):
    groups = original.channels.groups
    around = original.uncut._replace(widths=tuple(group.widths[len(group.widths) // 2] for group in groups))
    savings = SavingsPredictor(original, MacCounter()).around(around)
    for index, group in enumerate(groups):
        macs = np.array([original.graph(with_width(around, index, width)).macs for width in group.widths])
        assert savings.of_widths[index] == pytest.approx(macs[0] - macs)
    assert original.blocks
    for index, block in enumerate(original.blocks):
        whole = around
        for at, group in enumerate(groups):
            whole = with_width(whole, at, group.widths[0]) if group.nodes <= block.nodes else whole
        without = whole._replace(dropped=(index,))
        assert savings.of_blocks[index] == original.graph(whole).macs - original.graph(without).macs


@pytest.mark.parametrize("load", [0.35, 0.45, 0.55, 0.65, 0.75, 0.85])
def test_a_plan_meets_its_load_and_has_no_room_for_a_wider_group(load, original, planner):
    plan = planner.plan(Form(), load, Leaning(around=planner.plan(Form(), load, Leaning())))
    assert mac_share(original, plan) <= load
    for index, (group, width) in enumerate(zip(original.channels.groups, plan.widths, strict=True)):
        if level := group.widths.index(width):
            assert mac_share(original, with_width(plan, index, group.widths[level - 1])) > 0.99 * load


def test_the_first_mutation_is_planned_from_the_savings_around_the_candidate(original, planner):
    space = ShrinkSpace(original, planner, [Form()], partial(mac_share, original))
    small = planner.plan(Form(), 0.3, Leaning())
    assert space.mutate(small, Random(0)) == planner.plan(Form(), 0.985, Leaning(around=small))
