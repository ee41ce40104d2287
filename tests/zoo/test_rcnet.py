"""RCNet's graphs against the published counts, its space, and its named networks."""

from pathlib import Path
from random import Random

import numpy as np
import pytest
from support import own_shapes, random_feed, run_onnx, runtime_shapes

import hwprof
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.nas.tasks.classification.model import Classifier
from hwprof.zoo.rcnet.network import NAMED, Architecture, find_architecture, rcnet_graph
from hwprof.zoo.rcnet.space import SPACES, RcnetSpace


@pytest.mark.parametrize(
    ("name", "parameters", "digits", "madds"),
    [
        ("rcnet-cifar", 1.92, 2, 87.3),
        ("rcnet-imagenet", 3.4, 1, 294),
        ("mobilenet-v2-cifar", 2.4, 1, 91.1),
        # torchvision's count, and the MAdds of Sandler et al.
        ("mobilenet-v2", 3.504872, 6, 300),
    ],
)
def test_named_networks_have_their_published_costs(name, parameters, digits, madds, toy):
    prediction = hwprof.load_predictor(toy).predict(name)
    assert round(prediction.parameters / 1e6, digits) == parameters
    assert prediction.macs / 1e6 == pytest.approx(madds, rel=0.01)


@pytest.mark.parametrize("name", SPACES)
def test_mutations_stay_in_the_space_and_read_back(name):
    space = RcnetSpace("cifar", frame=(8, 12), classes=3, positions=SPACES[name].positions, types=SPACES[name].types)
    rng = Random(0)
    candidate = space.sample(rng)
    for _ in range(200):
        parent = candidate
        candidate = space.mutate(parent, rng)
        changed = {position for position in range(36) if parent.types[position] != candidate.types[position]}
        assert changed <= set(space.positions)
        assert len(changed) in (1, 2)
        assert space.parse(str(candidate)) == candidate
    graph = space.to_graph(candidate)
    assert runtime_shapes(graph) == own_shapes(graph)


def test_names_and_text_mean_the_same():
    assert find_architecture(" MobileNet-V2-x0.5") == Architecture.parse("ImageNet 55 555 5555 555 555 5 x0.5 original")
    assert [find_architecture(text) for text in ("model.onnx", "cifar 10 model.onnx", "valid3x32 bn")] == [None] * 3


@pytest.mark.parametrize("text", ["cifar 5 5 5 0 5", "cifar 05 5 5 0 5 0", "cifar 7 5 5 0 5 0", "rcnet-cifar-x9"])
def test_a_wrong_architecture_is_explained(text, toy, cli):
    assert " must " in cli("predict", text, "--device", toy, status=2).stderr


@pytest.mark.parametrize("text", ["cifar 53 56 52 1 54 0", "imagenet 5 55 5 5 5 5 x0.3 original"])
def test_keras_and_onnx_runtime_agree_on_the_same_weights(text):
    from hwprof.graph.keras_io import KerasNetwork, keras

    graph = rcnet_graph(Architecture.parse(text), frame=(18, 22), classes=5)
    network = KerasNetwork(graph)
    weights = random_weights(graph)
    feed = random_feed(graph)
    network.set_weights(weights)
    logits = keras.ops.convert_to_numpy(network.model(feed["image"].transpose(0, 2, 3, 1)))
    assert logits == pytest.approx(run_onnx(to_onnx(graph, weights), feed)[0], abs=1e-3)
    assert all(np.array_equal(values, weights[name]) for name, values in network.get_weights().items())


def test_inherited_weights_always_fit_and_a_small_spaces_child_takes_them_all():
    def shapes(architecture):
        nodes = rcnet_graph(architecture, classes=2).nodes
        return {node.weight_name(role): shape for node in nodes for role, shape in node.layer.weights.items()}

    space = RcnetSpace("cifar", frame=(32, 32), classes=2)
    rng = Random(0)
    classes = ["a", "b"]
    for _ in range(50):
        parent = space.sample(rng)
        child = space.mutate(parent, rng)
        inherited = Classifier(parent, classes, (32, 32), shapes(parent)).weights_for(child, classes)
        assert inherited.items() <= shapes(child).items()
    start = Classifier(NAMED["rcnet-start"], classes, (32, 32), shapes(NAMED["rcnet-start"]))
    assert start.weights_for(start.architecture.with_type(7, 5), classes) == start.weights
    for_other_classes = start.weights_for(start.architecture, ["c", "d"])
    assert start.weights.keys() - for_other_classes.keys() == {"logits.weight", "logits.bias"}


def test_a_named_network_becomes_an_hls_project_that_says_its_weights_are_random(cli):
    result = cli("hls", "rcnet-cifar-x0.2", "--out", "project", "--json").value
    assert result["cycles"] > 0
    assert any("random weights" in warning for warning in result["warnings"])
    assert Path("project/engine.c").exists()
