from random import Random

import numpy as np
import pytest
from support import labels, own_shapes, random_feed, run_onnx, runtime_shapes

from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.predictors.file import read_predictor
from hwprof.predictors.model.latency import LatencyModel
from hwprof.zoo.stereo.genotype import CONTENT_CNN, Genotype
from hwprof.zoo.stereo.network import deployed_graph, tower_graph
from hwprof.zoo.stereo.paper_space import OPERATIONS, PaperSpace


def slow(values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def walk(space, seed, steps):
    rng = Random(seed)
    genotypes = [space.sample(rng)]
    for _ in range(steps):
        genotypes.append(space.mutate(genotypes[-1], rng))
    return genotypes


@pytest.mark.parametrize("first_seed", [0, *slow(range(20, 200, 20))])
def test_200_genotypes_and_their_mutations_have_the_runtimes_shapes(first_seed):
    for seed in range(first_seed, first_seed + 20):
        space = PaperSpace((2, 7), 4, patch=37 if seed % 10 == 0 else None)
        for genotype in walk(space, seed, 1):
            graph = space.to_graph(genotype)
            assert own_shapes(graph) == runtime_shapes(graph), genotype
            assert graph.outputs[0].shape == (1, 2, 7)


@pytest.mark.parametrize("seed", [0, 1, *slow(range(2, 10))])
def test_keras_and_onnx_runtime_agree_on_the_same_weights(seed):
    from hwprof.graph.keras_io import KerasNetwork

    space = PaperSpace((3, 70), 12)
    deployed = space.to_graph(walk(space, seed, 12)[-1])
    scores = Graph(deployed.inputs, deployed.nodes[:-1], (deployed.nodes[-2].output,))
    weights = random_weights(deployed, seed)
    feed = random_feed(deployed)
    outputs = []
    for graph in (scores, deployed):
        network = KerasNetwork(graph)
        network.set_weights(weights)
        ours = np.asarray(network.model([image.transpose(0, 2, 3, 1) for image in feed.values()]))
        outputs.append((ours, run_onnx(to_onnx(graph, network.get_weights()), feed)[0]))
        assert all(np.array_equal(values, weights[name]) for name, values in network.get_weights().items())
    (keras_scores, onnx_scores), (keras_map, onnx_map) = outputs
    tolerance = 1e-4 * np.abs(onnx_scores).max()
    np.testing.assert_allclose(keras_scores, onnx_scores, atol=tolerance)
    # Rounding may break a tie either way, so compare the scores that the two maps chose.
    chosen = [np.take_along_axis(onnx_scores, found[..., None], -1) for found in (keras_map, onnx_map)]
    np.testing.assert_allclose(*chosen, atol=tolerance)


def test_any_two_lists_decode_to_a_tower_that_shrinks_its_patch_to_one_pixel():
    rng = Random(0)
    for _ in range(500):
        weights = [1] * 24 + [rng.choice((1, 30))] * 2
        a = rng.choices(OPERATIONS, weights, k=rng.randint(0, 30))
        b = rng.choices(OPERATIONS, weights, k=rng.randint(0, 30))
        genotype = Genotype(tuple(a), tuple(b))
        tower = tower_graph(genotype)
        assert tower.outputs[0].shape in ((1, 32, 1, 1), (1, 64, 1, 1)), genotype
        assert tower.without_dead_nodes() is tower
        assert Genotype.parse(str(genotype)) == genotype


@pytest.mark.parametrize("patch", [None, 37])
def test_mutation_stays_in_the_space_and_reaches_all_26_operations(patch):
    genotypes = [found for seed in range(10) for found in walk(PaperSpace((8, 8), patch=patch), seed, 600)]
    assert {genotype.patch for genotype in genotypes} == ({37} if patch else set(range(9, 38, 2)))
    assert max(len(genes) for genotype in genotypes for genes in genotype[:2]) == 30
    assert len({gene for genotype in genotypes for genes in genotype[:2] for gene in genes}) == 26


def test_swap_replace_and_split_all_occur():
    space = PaperSpace((8, 8))
    rng = Random(0)
    parent = Genotype.parse("valid9x32 bn")
    children = {str(space.mutate(parent, rng)) for _ in range(2000)}
    assert {
        "bn valid9x32 |",
        "valid9x32 same3x32 |",
        "valid3x32 valid7x32 bn |",
        "valid5x32 valid5x32 bn |",
    } <= children


def test_a_sum_joins_the_lists_and_makes_the_node_beside_it_passive():
    for passive in ("bn", "valid13x64"):
        tower = tower_graph(Genotype.parse(f"valid5x32 sum valid5x32 | valid3x64 {passive}"))
        assert labels(tower) == ["Conv", "Conv", "Slice", "Conv", "BatchNorm", "Add", "Relu", "Conv"]


def test_content_cnn_has_its_published_size_and_its_towers_share_weights():
    graph = deployed_graph(CONTENT_CNN, (375, 1242), 128)
    assert CONTENT_CNN.patch == 37
    assert graph.parameters == pytest.approx(695_000, rel=0.005)
    reread = from_onnx(to_onnx(graph, random_weights(graph))).graph
    assert (reread.macs, labels(reread)[-2:]) == (graph.macs, ["Correlation", "ArgMax"])


def test_shared_weights_count_once_in_a_file_too():
    graph = deployed_graph(CONTENT_CNN, (8, 16), 4)
    read = from_onnx(to_onnx(graph, random_weights(graph))).graph
    assert read.learned_parameters == graph.learned_parameters == tower_graph(CONTENT_CNN).learned_parameters


def test_a_candidate_and_its_onnx_file_have_the_same_predicted_latency(workdir):
    space = PaperSpace((48, 96), 16)
    latency_model = LatencyModel(read_predictor(workdir / "predictors/cpu.json"))
    for graph in map(space.to_graph, walk(space, 0, 30)):
        reread = from_onnx(to_onnx(graph, random_weights(graph))).graph
        assert latency_model.latency_ms(reread) == pytest.approx(latency_model.latency_ms(graph))
