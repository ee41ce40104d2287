"""The columns that describe a kernel, against counts that are made the slow way."""

from itertools import product
from random import Random

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from simulated_device import fitted_to, simulated

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.fusion import FusionRules
from hwprof.predictors.context import context_of
from hwprof.predictors.features import COLUMNS, describe_all
from hwprof.predictors.fit.kernels.roofline import KernelSamples, fit_rates
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.operator_features import inside_shares_of


def chain(shape, *operators):
    builder = GraphBuilder()
    x = builder.input("x", shape)
    for op in operators:
        x = builder.add(op, x)
    return builder.build(x)


def column(graph, name):
    kernels = FusionRules().kernels(graph)
    return describe_all([(kernel, context_of(graph)) for kernel in kernels])[:, COLUMNS.index(name)].tolist()


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(*[st.integers(1, most) for most in (20, 5, 3, 12)], st.integers(0, 14), st.integers(0, 14))
def test_the_share_of_taps_inside_the_input(size, taps, stride, dilation, before, after):
    assume(size + before + after > (taps - 1) * dilation)
    op = ops.Conv((taps,), (stride,), (before, after), (dilation,), channels=1)
    (positions,) = op.positions((1, 1, size))
    places = [position * stride + tap * dilation - before for position, tap in product(range(positions), range(taps))]
    (share,) = inside_shares_of(op, (1, 1, size))
    assert share == pytest.approx(sum(0 <= place < size for place in places) / len(places))


@pytest.mark.parametrize(("side", "aliased"), [(128, True), (120, False)])
def test_an_output_is_converted_from_the_layout_of_the_convolution_before_it(side, aliased):
    graph = chain((1, 3, side, side), conv2d(32, 3), ops.Resize((1, 32, side, side)))
    maps = 4 * 32 * side * side
    assert column(graph, "blocked_bytes") == [0, 0, maps, maps]
    assert column(graph, "aliased_blocked_bytes")[-1] == (maps if aliased else 0)


def test_an_embedding_table_does_not_fill_the_cache():
    def looked_up(rows):
        builder = GraphBuilder()
        table = builder.add(ops.Constant((rows, 64)))
        return builder.build(builder.add(ops.Gather(), table, builder.input("tokens", (1, 8), "int64")))

    assert context_of(looked_up(100)) == context_of(looked_up(1_000_000))


def test_time_follows_size_for_a_kind_that_was_timed_at_one_size_only():
    def lstm(units):
        return chain((200, 1, units), ops.Recurrent("LSTM", units))

    records = [simulated(seed) for seed in range(25)]
    records += [simulated(seed, lambda rng: lstm(256), slowdown=Random(seed).uniform(1, 1.05)) for seed in range(12)]
    latency_model = LatencyModel(fitted_to(records))
    for units in (64, 256, 512):
        true_ms = simulated(0, lambda rng, units=units: lstm(units)).call.latency_ms
        assert latency_model.latency_ms(lstm(units)) == pytest.approx(true_ms, rel=0.15)


@pytest.mark.parametrize("term", ["cold_launch", "cold_weights", "weights_past_32m"])
def test_one_slow_kernel_in_a_slightly_cold_network_does_not_set_the_cost_of_a_cold_one(term):
    sizes = np.geomspace(1e4, 1e7, 20)
    full = np.ones(20) if term == "cold_launch" else sizes
    rows = np.zeros((20, len(COLUMNS)))
    rows[:, COLUMNS.index("weight_bytes")] = sizes
    rows[-1, COLUMNS.index(term)] = 0.05 * full[-1]
    latency_ms = 1e-6 * sizes
    latency_ms[-1] *= 1.5
    rates = fit_rates(KernelSamples(rows, latency_ms, share=np.ones(20)))
    assert rates.get(term, 0) * full[0] < 0.1 * latency_ms[0]
