"""The `gpu` device on a real card. Without one, `test_gpu.py` has a made-up card."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support import parse, random_feed, run_onnx, save

import hwprof
from hwprof.data.workdir import Workdir
from hwprof.errors import DeviceError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.profiler.devices.base import DeviceOptions
from hwprof.profiler.devices.registry import open_device
from hwprof.profiler.timing.probe import probe_graph

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]


@pytest.mark.parametrize("mode", ["eager", "graph"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("tf32", 1e-2), ("float16", 1e-2)])
def test_each_call_computes_its_own_inputs(mode, precision, tolerance):
    graph = probe_graph(2)
    weights = random_weights(graph)
    with open_device("gpu", Workdir(), DeviceOptions(mode=mode, precision=precision)) as device:
        model = device.load_graph(graph, counters=True, timeout_s=60, weights=weights)
        visit = device.visit(model)
        for seed in range(2):
            feed = random_feed(graph, seed)
            (expected,) = run_onnx(to_onnx(graph, weights), feed)
            (found,), _ = device.run(model, feed, [graph.outputs[0].name])
            np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())
    assert len(visit.kernels_ms) == len(model.kernels)
    assert bool(visit.launches_ms) == (mode == "eager")
    assert visit.conditions.keys() >= {"clock_mhz", "memory_clock_mhz", "temperature_c"}


def test_the_card_works_on_after_a_lack_of_memory():
    builder = GraphBuilder()
    huge = builder.build(builder.add(ops.Tile((1, 1 << 20)), builder.input("x", (1024, 1024))))
    with open_device("gpu", Workdir()) as device:
        with pytest.raises(DeviceError, match="out of memory"):
            device.load_graph(huge, counters=False, timeout_s=60)
        assert device.visit(device.load_graph(probe_graph(), counters=False, timeout_s=60)).calls_ms


def test_memory_counts_the_weights_and_tensors():
    model = parse("(float[1024,2048] x) => (float[?,?] y) { y = MatMul(x, w) }", w=(2048, 2048))
    needed = 4 * 2048 * (2048 + 2 * 1024)
    assert needed <= hwprof.measure([save(model)], "gpu", budget=1)[0].memory_bytes <= 3 * needed


def test_another_process_on_the_card_is_reported():
    holding = "import sys, torch; kept = torch.ones(9, device='cuda'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with open_device("gpu", Workdir()) as device:
            device.visit(device.load_graph(probe_graph(), counters=False, timeout_s=60))
    assert "Other processes" in device.warnings[0]
