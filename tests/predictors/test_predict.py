"""Intervals, warnings, int8 and limits, on a made-up device."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from simulated_device import fitted_to, simulated
from support import EXPORTS, conv_model, parse, save

import hwprof
from hwprof.graph.quantise import quantise
from hwprof.predictors.file import read_predictor
from hwprof.predictors.model.latency import LatencyModel
from hwprof.profiler.collect.sampling.networks import random_cnn
from hwprof.zoo.stereo.paper_space import PaperSpace


@pytest.mark.slow
def test_intervals_cover_nine_in_ten_unseen_networks():
    slowdowns = np.random.default_rng(0).lognormal(0, 0.05, 500)
    records = [simulated(seed, slowdown=slowdown) for seed, slowdown in enumerate(slowdowns)]
    latency_model = LatencyModel(fitted_to(records[:200]))
    answers = [(latency_model.predict(record.graph), record.call.latency_ms) for record in records[200:]]
    assert 0.85 <= np.mean([answer.low_ms <= truth <= answer.high_ms for answer, truth in answers]) <= 0.95


def test_sizes_beyond_the_table_widen_the_interval_and_name_the_cure(toy):
    predictor = hwprof.load_predictor(toy)
    model = save(conv_model("N,16,H,W"), "my model.onnx")
    inside, outside = (predictor.predict(model, {"x": (1, 16, side, side)}) for side in (56, 9000))
    assert not inside.warnings
    assert outside.high_ms / outside.low_ms > 1.2 * inside.high_ms / inside.low_ms
    (warning,) = outside.warnings
    assert "of Conv" in warning
    assert "% of the time" in warning
    assert "hwprof collect --device toy --like 'my model.onnx' --shape x=1x16x9000x9000" in warning


def test_kernels_have_shares_and_say_what_bounds_them(toy):
    text = "(float[1,64,56,56] x) => (y) { c = Conv(x, w) y = MaxPool<kernel_shape=[2,2]>(c) }"
    prediction = hwprof.load_predictor(toy).predict(save(parse(text, w=(64, 64, 3, 3))))
    assert [(kernel.op, kernel.bound) for kernel in prediction.kernels] == [("Conv", "compute"), ("MaxPool", "memory")]
    assert sum(k.share for k in prediction.kernels) == pytest.approx(1 - prediction.overhead_ms / prediction.latency_ms)


def test_cached_latencies_equal_fresh_ones(toy):
    space = PaperSpace((60, 200))
    rng = Random(0)
    latency_model = LatencyModel(read_predictor(toy))
    graphs = [space.to_graph(space.sample(rng)) for _ in range(40)] + [random_cnn(rng) for _ in range(40)]
    assert latency_model.latencies_ms(graphs * 2) == pytest.approx(
        [latency_model.predict(graph).latency_ms for graph in graphs] * 2
    )


def test_a_quantised_model_is_refused_without_int8_rows(toy, cli):
    assert "--precision int8" in cli("predict", EXPORTS / "plain-int8-qdq.onnx", "--device", toy, status=2).stderr


@pytest.mark.parametrize(
    ("device_kind", "cure"),
    [
        *((device_kind, "only float models") for device_kind in ("gpu", "gpu:1", "ncs2", "zynq")),
        *((device_kind, f"--device {device_kind} --precision int8") for device_kind in ("ort", "openvino:GPU", "npu")),
        ("imported", "import measurements"),
    ],
)
def test_the_cure_for_missing_int8_rows_depends_on_what_the_device_can_run(device_kind, cure, toy):
    parameters = read_predictor(toy)
    latency_model = LatencyModel(replace(parameters, profile=replace(parameters.profile, kind=device_kind)))
    with pytest.raises(hwprof.InputError, match=cure):
        latency_model.predict(quantise(random_cnn(Random(0))))


def test_an_int8_profile_predicts_a_float_model_as_quantised():
    def quantised_cnn(rng):
        return quantise(random_cnn(rng))

    latency_model = LatencyModel(fitted_to([simulated(seed, make=quantised_cnn) for seed in range(40)], "int8"))
    prediction = latency_model.predict(random_cnn(Random(50)))
    assert prediction.latency_ms == pytest.approx(simulated(50, make=quantised_cnn).call.latency_ms, rel=0.05)
    assert "as if it were quantised" in prediction.warnings[0]


def test_max_latency_compares_the_prediction_or_under_safe_its_top(toy, cli):
    command = "predict", save(conv_model()), "--device", toy, "--json"
    (result,) = cli(*command).value
    between = (result["latency_ms"] + result["high_ms"]) / 2
    assert cli(*command, "--max-latency", between).value[0]["passed"]
    (refused,) = cli(*command, "--max-latency", between, "--safe", status=3).value
    assert (refused["passed"], refused["latency_ms"]) == (False, result["latency_ms"])
    assert "FAIL" in cli(*command[:-1], "--max-latency", result["low_ms"], status=3).stdout
    assert "error" in cli(*command, "missing.onnx", "--max-latency", 1e-6, status=2).value[1]


def test_max_slowdown_compares_with_the_baseline(toy, cli):
    old = save(conv_model(), "old.onnx")
    new = save(conv_model(channels=64), "new.onnx")
    options = "--device", toy, "--max-slowdown", "5%", "--json"
    (slower,) = cli("predict", new, "--baseline", old, *options, status=3).value
    assert slower["slowdown"] == pytest.approx(slower["latency_ms"] / slower["baseline_ms"] - 1)
    assert cli("predict", old, "--baseline", new, *options).value[0]["slowdown"] < 0
    assert "--baseline" in cli("predict", new, *options, status=2).stderr
    assert "--baseline gone.onnx" in cli("predict", new, "--baseline", "gone.onnx", *options, status=2).stderr
    assert "like 5%" in cli("predict", new, "--baseline", old, "--max-slowdown", "0.05", status=2).stderr


def test_one_path_is_a_list_of_one(toy):
    predictor = hwprof.load_predictor(toy)
    path = save(conv_model())
    assert predictor.predict_many(path) == [predictor.predict(path)]
