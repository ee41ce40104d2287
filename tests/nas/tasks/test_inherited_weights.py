"""The matcher of inherited weights, against each task's rule written out directly with difflib.

A resumed search and a checkpoint depend on exactly which weights are handed on, and the checkpoint on their order.
"""

from difflib import SequenceMatcher
from random import Random

from hwprof.nas.keras.inheritance import inherit, match_parts, pass_on
from hwprof.nas.tasks.classification.model import Classifier
from hwprof.zoo.rcnet.network import rcnet_graph
from hwprof.zoo.rcnet.space import RcnetSpace
from hwprof.zoo.stereo.network import tower_graph
from hwprof.zoo.stereo.paper_space import PaperSpace


def named_weights(graph):
    """Each weight's value is its name, which shows where an inherited one came from."""
    return {node.weight_name(role): node.weight_name(role) for node in graph.nodes for role in node.layer.weights}


def aligned(first, second):
    blocks = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    return [(i + k, j + k) for i, j, size in blocks for k in range(size)]


def parents_and_children(space, count):
    rng = Random(0)
    for _ in range(count):
        parent = space.sample(rng)
        yield parent, space.mutate(parent, rng)
        yield parent, space.sample(rng)


def test_ties_go_to_the_run_that_comes_first_in_the_named_network():
    parent = {"p0": "conv", "p1": "norm"}
    child = {"c0": "norm", "c1": "conv"}
    assert match_parts(parent=parent, child=child, ties="parent") == {"p0": "c1"}
    assert match_parts(parent=parent, child=child, ties="child") == {"p1": "c0"}


def test_a_part_does_not_take_the_weights_of_one_whose_name_begins_like_it():
    weights = {"block1.conv.weight": 1, "block12.conv.weight": 12}
    assert pass_on(weights, {"block1": "block2"}) == {"block2.conv.weight": 1}


def test_a_tower_inherits_layer_by_layer():
    def signatures(layers):
        return [(node.op, tuple(node.layer.weights.values())) for node in layers]

    for genotypes in parents_and_children(PaperSpace((8, 8)), 100):
        parent, child = map(tower_graph, genotypes)
        parent_layers = [node for node in parent.nodes if node.layer.weights]
        child_layers = [node for node in child.nodes if node.layer.weights]
        expected = [
            (child_layers[i].weight_name(role), parent_layers[j].weight_name(role))
            for i, j in aligned(signatures(child_layers), signatures(parent_layers))
            for role in child_layers[i].layer.weights
        ]
        assert list(inherit(child, parent, named_weights(parent)).weights.items()) == expected


def test_a_classifier_inherits_block_by_block():
    classes = ["a", "b"]
    for parent, child in parents_and_children(RcnetSpace("cifar", (32, 32), 2), 30):
        parent_names, parent_blocks = zip(*parent.blocks().items(), strict=True)
        child_names, child_blocks = zip(*child.blocks().items(), strict=True)
        renamed = {parent_names[i]: child_names[j] for i, j in aligned(parent_blocks, child_blocks)}
        renamed["stem"] = "stem"
        if parent_blocks[-1].outputs == child_blocks[-1].outputs:
            renamed |= {"head": "head", "logits": "logits"}
        weights = named_weights(rcnet_graph(parent, classes=2))
        expected = []
        for name in weights:
            block, _, rest = name.partition(".")
            if block in renamed:
                expected.append((f"{renamed[block]}.{rest}", name))
        assert list(Classifier(parent, classes, (32, 32), weights).weights_for(child, classes).items()) == expected
