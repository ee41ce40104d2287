"""The `gpu` device: an NVIDIA card through PyTorch, which runs hwprof's own graph."""

import json
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from hwprof.built_in_devices import BUILT_IN_DEVICES
from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.graph import Graph
from hwprof.graph.ops.base import QUANTISED
from hwprof.graph.rescale import rescale
from hwprof.graph.weights import Weights, random_weights
from hwprof.profiler.devices.base import DeviceKind, UnitChoice
from hwprof.profiler.devices.launch import WORKERS

# The share of the sampled graphs that are timed at one of the larger batches.
_BATCHED_SHARE = 0.4
_NOT_IN_WORKER = (ops.CompressedDense, ops.STFT)
_BATCHES = (2, 4, 8, 16, 32, 64)


class _Torch(DeviceKind):
    """Any back end of PyTorch. The worker builds a network from the file that `write_plan` writes."""

    reads_onnx = False
    returns_outputs = True

    def adapt(self, graph: Graph, rng: Random) -> Graph | None:
        """Leaves out the graphs with operators that the worker does not have."""
        return None if any(isinstance(node.op, _NOT_IN_WORKER) for node in graph.nodes) else graph

    def write(self, graph: Graph, folder: Path, weights: Weights | None = None) -> Path:
        return write_plan(graph, weights or random_weights(graph), folder / "model.npz")


class _Gpu(_Torch):
    """PyTorch's CUDA back end."""

    modes = ("eager", "graph")
    probe_batch = 16

    def for_unit(self, unit: str) -> UnitChoice:
        if not unit:
            return UnitChoice(self)
        if unit.upper() == "CPU":
            on_cpu = _Torch(description="PyTorch's CPU back end.", script=self.script, install=self.install)
            return UnitChoice(on_cpu, "CPU", separate_profile=True)
        if not unit.isdecimal():
            raise InputError(f"Unknown GPU {unit!r}. Give its number, like gpu:1.")
        return UnitChoice(self, unit, separate_profile=int(unit) > 0)

    def adapt(self, graph: Graph, rng: Random) -> Graph | None:
        """Batches some graphs. Single images leave a large card waiting for the host, and say little of its kernels."""
        if super().adapt(graph, rng) is None:
            return None
        if rng.random() > _BATCHED_SHARE:
            return graph
        batched = rescale(graph, rng.choice(_BATCHES), lambda size: size, width=1)
        return batched if batched.macs >= graph.macs and batched.nodes else graph


GPU = _Gpu(
    description="An NVIDIA GPU, through PyTorch and cuDNN.",
    script=WORKERS / "torch_worker.py",
    precisions=BUILT_IN_DEVICES["gpu"].precisions,
    install="Install hwprof's 'gpu' extra (pip install '.[gpu]' in a clone), or PyTorch itself.",
)


def write_plan(graph: Graph, weights: Weights, path: Path) -> Path:
    """Writes a graph as one NumPy archive, and returns `path`. It holds the nodes as JSON, and the arrays they name."""
    graph = graph.without_dead_nodes()
    nodes = []
    arrays: dict[str, Any] = {}
    array_keys: dict[str, str] = {}
    for node in graph.nodes:
        weight_names = {role: node.weight_name(role) for role in node.layer.weights}
        if isinstance(node.op, ops.Constant) and node.op.value is not None:
            weight_names = {"value": node.weight_name("value")}
            weights = weights | {weight_names["value"]: np.full(node.op.shape, node.op.value, node.op.dtype)}
        for name in weight_names.values():
            key = array_keys.setdefault(name, f"array{len(array_keys)}")
            arrays[key] = weights[name]
        description = {
            "name": node.name,
            "op": type(node.op).__name__,
            "inputs": [tensor.name for tensor in node.inputs],
            "source": node.inputs[0].shape if node.inputs else (),
            "shape": node.output.shape,
            "dtype": node.output.dtype.replace(QUANTISED, "float32"),
            "weights": {role: array_keys[name] for role, name in weight_names.items()},
        }
        nodes.append(vars(node.op) | description)
    plan = {
        "inputs": [tensor.name for tensor in graph.inputs],
        "nodes": nodes,
        "outputs": [tensor.name for tensor in graph.outputs],
    }
    arrays["plan"] = np.frombuffer(json.dumps(plan).encode(), np.uint8)
    np.savez(path, **arrays)
    return path
