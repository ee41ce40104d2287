from random import Random
from runpy import run_path

import pytest
from simulated_device import simulated
from support import EXPORTS, LIGHT_MODELS, ROOT, own_shapes, parse, runtime_shapes, save

import hwprof
from hwprof.errors import ShapeError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.quantise import quantise
from hwprof.graph.rescale import large_prime_factors, with_factor_replaced
from hwprof.graph.weights import random_weights
from hwprof.profiler.collect.sampling.excerpts import random_excerpt
from hwprof.profiler.collect.sampling.networks import random_cnn
from hwprof.profiler.collect.sampling.operators import random_operators
from hwprof.profiler.collect.sampling.sampler import Sampler, Target
from hwprof.profiler.collect.sampling.transformers import random_transformer
from hwprof.profiler.collect.sampling.uncertainty import UncertaintyTracker
from hwprof.profiler.collect.sampling.user_models import UserModelSampler
from hwprof.zoo.published import published_graphs, published_names


def test_a_graph_is_uncertain_until_similar_ones_are_timed():
    tracker = UncertaintyTracker()
    cnn = random_cnn(Random(100))
    transformer = random_transformer(Random(100))
    for seed in range(40):
        tracker.observe(simulated(seed))
    before = tracker.uncertainty(transformer)
    assert before > 2 * tracker.uncertainty(cnn)
    for seed in range(40):
        tracker.observe(simulated(seed, make=random_transformer))
    assert tracker.uncertainty(transformer) < before / 2


def test_a_space_names_a_family_by_any_of_its_names():
    assert Sampler(None, 10).families == ["published", "cnn", "operators", "stereo", "transformer"]
    assert Sampler("rcnet", 10).families == Sampler("rcnet-small", 10).families == ["rcnet"]
    with pytest.raises(hwprof.InputError, match="Unknown space 'vgg'"):
        Sampler("vgg", 10)


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 20))])
def test_quantised_samples_run_and_are_read_back_as_written(seed):
    graph = quantise(Sampler(None, 10).draw(Random(seed)).record.graph)
    assert own_shapes(graph) == runtime_shapes(graph)
    reread = from_onnx(to_onnx(graph, random_weights(graph))).graph
    assert [n.inputs[0].dtype for n in reread.nodes if n.layer.macs] == [
        n.inputs[0].dtype for n in graph.nodes if n.layer.macs
    ]


@pytest.mark.parametrize(
    "path",
    [LIGHT_MODELS / "light_squeezenet.onnx", EXPORTS / "detector-dynamo.onnx", EXPORTS / "keras.onnx"],
    ids=lambda path: path.stem,
)
def test_variations_of_a_fixed_model_differ_and_run(path):
    model = UserModelSampler(path, {}, {})
    rng = Random(0)
    draws = [model.draw(rng) for _ in range(10)]
    variations = [drawn.record.graph for drawn in draws if drawn.file is None]
    assert len({graph.macs for graph in variations}) > 4
    assert all(own_shapes(graph) == runtime_shapes(graph) for graph in variations)


def test_variations_of_a_dynamic_model_are_the_file_itself_at_other_sizes():
    model = UserModelSampler(EXPORTS / "encoder-torchscript-14.onnx", {"tokens": (1, 12)}, {})
    rng = Random(0)
    shapes = [{tensor.shape for tensor in model.draw(rng).inputs} for _ in range(20)]
    assert all(len(shape) == 1 for shape in shapes)
    assert len(set.union(*shapes)) > 5


@pytest.mark.slow
def test_collect_like_covers_an_unknown_operator(workdir, cli):
    model = save(parse("(float[1,N,256] x) => (y) { y = Hardmax(x) }"))
    shapes = {"x": (1, 300, 256)}
    assert hwprof.load_predictor().predict(model, shapes).unknown_operators == ["Hardmax"]
    assert "--shape N=" in cli("collect", "--like", model, status=2).stderr
    timed = 0
    while timed < 10:
        timed += cli("collect", "--like", model, "--shape", "x=1x300x256", "--budget", 3, "--json").value["networks"]
    cli("fit")
    assert not hwprof.load_predictor().predict(model, shapes).unknown_operators


def test_a_user_model_that_cannot_be_timed_as_asked_is_refused_at_the_start(cli):
    command = "collect", "--device", "cpu", "--like"
    assert "Mystery" in cli(*command, save(parse("(float[1,8] x) => (y) { y = custom.Mystery(x) }")), status=2).stderr
    assert "float32 export" in cli(*command, EXPORTS / "detector-float16.onnx", status=2).stderr
    unwritten = save(parse("(float[1,8] x) => (y) { y = Hardmax(x) }"))
    assert "quantised file" in cli(*command, unwritten, "--precision", "int8", status=2).stderr


@pytest.mark.slow
def test_a_table_of_one_graph_cannot_be_fitted(cli):
    cli("collect", "--device", "cpu", "--like", save(parse("(float[1,80] x) => (y) { y = Relu(x) }")), "--budget", 3)
    assert "without --like" in cli("fit", status=2).stderr


@pytest.mark.slow
def test_a_device_with_little_memory_gets_small_graphs_or_an_error():
    sampler = Sampler("cnn", budget_s=60)
    rng = Random(0)
    sampler.prepare(Target(memory_bytes=3 << 20), [])
    assert all(4 * sampler.draw(rng).record.graph.parameters < 3 << 20 for _ in range(5))
    sampler.prepare(Target(memory_bytes=10), [])
    with pytest.raises(hwprof.InputError, match="of its memory"):
        sampler.draw(rng)


def test_no_architecture_that_is_drawn_from_is_held_out_too():
    listed = run_path(ROOT / "benchmarks/real/architectures.py")
    shipped = {name for names in published_names().values() for name in names}
    assert shipped <= {architecture.label for architecture in listed["DRAWN"]}
    held_out = {architecture.name for architecture in listed["HELD_OUT"]}
    assert len(held_out) >= 60
    assert held_out.isdisjoint(architecture.name for architecture in listed["DRAWN"])


def test_a_replaced_factor_resizes_windowed_attention():
    (swin, *_) = published_graphs("vision", "swin_tiny_patch4_window7_224-timm224")
    builder = GraphBuilder()
    x = builder.add(ops.Reshape((1, 2, 7, 2, 7, 8)), builder.input("x", (1, 14, 14, 8)))
    windows = builder.add(ops.Reshape((4, 49, 8)), builder.add(ops.Transpose((0, 1, 3, 2, 4, 5)), x))
    graph = builder.build(builder.add(ops.MatMul(), windows, builder.add(ops.Transpose((0, 2, 1)), windows)))
    assert large_prime_factors(graph) == large_prime_factors(swin) == [7]
    assert with_factor_replaced(graph, 7, 4).outputs[0].shape == (4, 16, 16)
    with pytest.raises(ShapeError):  # Its shifted windows are cut at 3, which is no product of sizes.
        with_factor_replaced(swin, 7, 4)


def test_the_draws_have_every_kind_that_real_models_need():
    rng = Random(0)
    graphs = [random_operators(rng) for _ in range(60)] + [random_excerpt(rng) for _ in range(20)]
    kinds = {node.layer.kind for graph in graphs for node in graph.nodes}
    rare = "recurrent stft grid_sample topk groupnorm depth_to_space scatter_nd dense_4bit projection_8bit matmul"
    assert kinds >= set(rare.split())
    assert {len(node.op.kernel) for graph in graphs for node in graph.nodes if node.layer.kind == "conv"} == {1, 2, 3}
