"""How fast prediction is: start-up on ResNet-50, stereo candidates a second, and growth with node count."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import numpy as np
import onnx
from onnx_nets import Net
from suites import LIGHT_MODELS

import hwprof
from hwprof.data.workdir import Workdir
from hwprof.graph.onnx_io.soundness import MOST_NODES
from hwprof.predictors.file import read_predictor
from hwprof.predictors.model.latency import LatencyModel
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.paper_space import OPERATIONS, PaperSpace

LIGHT_RESNET = LIGHT_MODELS / "light_resnet50.onnx"


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def with_real_weights(model):
    """The light models make their weights with ConstantOfShape; a real export stores them."""
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in [node for node in model.graph.node if node.op_type == "ConstantOfShape"]:
        weights = np.ones(shapes[node.input[0]], np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, node.output[0]))
        model.graph.node.remove(node)
    return model


def start_up(predictor, scratch):
    onnx.save(with_real_weights(onnx.load(LIGHT_RESNET)), scratch / "resnet50.onnx")
    for path in (scratch / "resnet50.onnx", LIGHT_RESNET):
        commands = (
            [sys.executable, "-m", "hwprof", "predict", path, "--device", predictor],
            [sys.executable, "-c", "import onnx, sys; onnx.load(sys.argv[1])", path],
        )
        runs = [
            [seconds(lambda c=command: subprocess.run(c, check=True, capture_output=True)) for command in commands]
            for _ in range(9)
        ]
        ours, floor = map(statistics.median, zip(*runs, strict=True))
        size = path.stat().st_size / 1e6
        print(f"predict, {size:.1f} MB file: {ours:.2f} s; onnx alone: {floor:.2f} s; {ours / floor:.2f} times")


def candidates(predictor, count=5000):
    space, rng, distinct = PaperSpace((375, 1242)), Random(0), set()
    while len(distinct) < count:
        genotype = Genotype(*(tuple(rng.choices(OPERATIONS, k=10)) for _ in "ab"))
        if space.contains(genotype):
            distinct.add(genotype)
    latency_model = LatencyModel(read_predictor(predictor))
    spent = seconds(lambda: latency_model.latencies_ms(map(space.to_graph, distinct)))
    nodes = statistics.mean(len(space.to_graph(genotype).nodes) for genotype in distinct)
    print(f"{count} distinct 20-node genotypes ({nodes:.0f} graph nodes each): {count / spent:.0f} a second")


def growth(predictor, scratch):
    loaded = hwprof.load_predictor(predictor)
    for count in (2_000, 20_000, MOST_NODES + 2):
        net = Net(Random(0))
        x = net.image(8, 8)
        while len(net.nodes) < count:
            x = net.conv(x, 4 + len(net.nodes) % 7, norm=False)
        onnx.save(net.finish(x), scratch / "long.onnx")
        start = time.perf_counter()
        (result,) = loaded.predict_many([scratch / "long.onnx"])
        outcome = "refused" if isinstance(result, Exception) else "predicted"
        print(f"{count:,} nodes: {outcome} in {time.perf_counter() - start:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--workdir")
    options = parser.parse_args()
    predictor = Workdir(options.workdir).choose_predictor(options.device)
    with tempfile.TemporaryDirectory() as scratch:
        candidates(predictor)
        start_up(predictor, Path(scratch))
        growth(predictor, Path(scratch))


if __name__ == "__main__":
    main()
