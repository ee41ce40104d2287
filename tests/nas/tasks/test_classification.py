"""Classifiers that really train: `search`, `train` and `evaluate`, on scikit-learn's digits."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from sklearn.datasets import load_digits

import hwprof
from hwprof.data.labelled_images.reading import read_images
from hwprof.nas.tasks.classification.recipes import FAST
from hwprof.nas.tasks.classification.task import ClassificationTask
from hwprof.zoo.rcnet.network import Architecture


@pytest.fixture
def digits():
    data = load_digits(n_class=4)
    x = data.images / 16
    y = data.target
    np.savez("digits.npz", x_train=x[:500], y_train=y[:500], x_test=x[500:], y_test=y[500:])
    np.savez("no_test.npz", x_train=x[:500], y_train=y[:500])
    return "digits.npz"


@pytest.mark.slow
def test_training_learns_and_evaluate_confirms_it(digits, cli):
    options = "--data", digits, "--recipe", "unmirrored", "--out", "a.onnx", "--json"
    trained = cli("train", "cifar 53 5 5 0 5 0 x0.2", "--updates", 80, *options).value
    scored = cli("evaluate", "a.onnx", "--data", digits, "--json").value
    assert scored["accuracy"] == trained["accuracy"] > 0.7
    assert (scored["images"], scored["scored_on"], scored["warnings"]) == (220, "test images", [])
    assert "has trained on these" in cli("evaluate", "a.onnx", "--data", "no_test.npz").stderr
    with np.load(digits) as arrays:
        np.savez("one_less.npz", x_train=arrays["x_train"][1:], y_train=arrays["y_train"][1:])
    assert "has trained on at least" in hwprof.evaluate("a.onnx", "one_less.npz").warnings[0]
    model = onnx.load("a.onnx")
    del model.metadata_props[:]
    onnx.save(model, "foreign.onnx")
    foreign = hwprof.evaluate("foreign.onnx", digits, scaling="0.5/0.25")
    assert foreign.accuracy == scored["accuracy"]
    assert "classes in order" in foreign.warnings[0]
    assert "does not apply to a classifier" in cli("evaluate", "a.onnx", "--refine", "sgm", status=2).stderr


@pytest.mark.slow
def test_rcas_grows_a_network_within_all_limits_and_never_reads_the_test_images(digits, toy, cli, monkeypatch):
    monkeypatch.setattr(ClassificationTask, "seeds", 2)
    options = "--space", "rcnet-small", "--device", toy, "--max-params", "0.7M", "--max-macs", "3M", "--max-latency", 50
    options += "--steps", 2, "--updates", 2, "--run", "first"
    run = cli("search", *options, "--data", digits, "--json")
    result = run.value
    best = result["best"]
    assert (result["strategy"], result["evaluations"]) == ("rcas", 2)
    start = result["start"]
    (grown,) = result["finalists"]
    assert start["parameters"] < grown["parameters"] <= 700_000
    assert best == (grown if grown["accuracy"] > start["accuracy"] else start)
    assert grown["latency_ms"] == result["runs"][0]["additions"][-1]["latency_ms"]
    assert best["spread"] is not None
    assert any("too short" in warning for warning in result["warnings"])
    assert [Path(path).read_bytes()[:4] for path in result["plots"].values()] == [b"\x89PNG"] * 4
    held_out = hwprof.evaluate(best["onnx"], "no_test.npz")
    assert (held_out.accuracy, held_out.scored_on) == (best["accuracy"], "held-out images")
    assert hwprof.load_predictor(toy).predict(best["onnx"]).latency_ms == pytest.approx(best["latency_ms"], rel=0.02)
    assert "5 from the journal" in cli("search", *options, "--data", "no_test.npz").stdout


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("search --space rcnet", "folder of class folders"),
        ("search --space rcnet --data nowhere", "folder of class folders"),
        ("search --space rcnet --data digits.npz --form tiny", "cifar, imagenet"),
        ("search --space rcnet --data digits.npz --patch 9", "--patch does not apply"),
        ("search --space rcnet --data digits.npz --max-macs lots", "2.4M"),
        ("search --space rcnet --data digits.npz --energy flops", "Leave out --energy"),
        ("search --data digits.npz", "--space rcnet-small"),
        ("predict rcnet-cifr", "one of rcnet-"),
        ("search --space resnet", "rcnet-small"),
        ("search --strategy rcas", "empty positions"),
    ],
)
def test_bad_options(command, advice, digits, toy, cli):
    assert advice in cli(*command.split(), "--device", toy, status=2).stderr


def test_limits_below_the_start_network_answer_no(digits, toy, cli):
    options = "--space", "rcnet", "--data", digits, "--device", toy, "--max-params", "100k", "--json"
    assert "No network met --max-params" in cli("search", *options, status=3).value["warnings"][0]


@pytest.mark.slow
def test_the_fused_norm_and_flat_optimiser_train_as_those_of_keras_do(digits, monkeypatch):
    from hwprof.nas.tasks.classification.learner import ClassifierLearner

    def trained():
        images = read_images(digits, (16, 16)).training
        architecture = Architecture.parse("cifar 5 5 5 0 5 0 x0.2")
        learner = ClassifierLearner(architecture, images, class_count=4, recipe=FAST, seed=0, inherited={})
        return [learner.update(0) for _ in range(3)], learner.weights()

    losses, weights = trained()
    monkeypatch.setattr(ClassifierLearner, "norm", None)
    monkeypatch.setattr(ClassifierLearner, "optimisers", {})
    keras_losses, keras_weights = trained()
    assert losses == pytest.approx(keras_losses, rel=1e-3)
    for name in ("stem.conv.weight", "stem.norm.mean", "stem.norm.variance", "logits.weight"):
        assert weights[name] == pytest.approx(keras_weights[name], rel=0.01, abs=3e-4)


@pytest.mark.slow
def test_the_flat_optimiser_steps_the_variables_that_it_was_built_for_and_keeps_them_out_of_its_state():
    from hwprof.graph.keras_io import keras
    from hwprof.nas.keras.fused import FlatAdamW

    variables = [keras.Variable(np.ones(shape, np.float32)) for shape in ((2, 3), (4,))]
    optimiser = FlatAdamW(0.1, beta_2=0.99, weight_decay=0.5)
    optimiser.build(variables)
    optimiser.apply([keras.ops.ones(variable.shape) for variable in variables])
    for variable in variables:
        np.testing.assert_allclose(keras.ops.convert_to_numpy(variable), 1 - 0.1 * (1 + 0.5), rtol=1e-5)
    assert int(optimiser.iterations) == 1
    # A checkpoint holds them in this order: the count, the rate and the two moments.
    assert [tuple(variable.shape) for variable in optimiser.variables] == [(), (), (10,), (10,)]
