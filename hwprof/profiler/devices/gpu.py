"""The `gpu` device: an NVIDIA card through PyTorch, which runs hwprof's own graph."""

import json
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.graph import Graph
from hwprof.graph.ops.base import QUANTISED
from hwprof.graph.rescale import rescale
from hwprof.graph.weights import Weights, random_weights
from hwprof.profiler.devices.base import DeviceKind
from hwprof.profiler.devices.launch import WORKERS

_BATCHED_SHARE = 0.4


class _Torch(DeviceKind):
    reads_onnx = False

    def write(self, graph: Graph, folder: Path) -> Path:
        return write_plan(graph, random_weights(graph), folder / "model.npz")


class _Gpu(_Torch):
    modes = ("eager", "graph")
    probe_batch = 16

    def for_unit(self, unit: str) -> tuple[DeviceKind, str, bool]:
        if unit.upper() == "CPU":
            return _Torch("PyTorch's CPU back end.", self.script, install=self.install), "CPU", True
        if not unit.isdecimal():
            raise InputError(f"Unknown GPU {unit!r}. Give its number, like gpu:1.")
        return self, unit, int(unit) > 0

    def adapt(self, graph: Graph, rng: Random) -> Graph | None:
        """Single images leave a large card waiting for the host, and would say little of its kernels."""
        if rng.random() > _BATCHED_SHARE:
            return graph
        batched = rescale(graph, rng.choice((2, 4, 8, 16, 32, 64)), lambda size: size, 1)
        return batched if batched.macs >= graph.macs and batched.nodes else graph


GPU = _Gpu(
    "An NVIDIA GPU, through PyTorch and cuDNN.",
    WORKERS / "torch_worker.py",
    ("float32", "tf32", "float16"),
    "Install hwprof's 'gpu' extra (pip install '.[gpu]' in a clone), or PyTorch itself.",
)


def write_plan(graph: Graph, weights: Weights, path: Path) -> Path:
    """One NumPy archive: the nodes as JSON, and the arrays that they name."""
    graph, nodes = graph.without_dead_nodes(), []
    arrays: dict[str, Any] = {}
    keys: dict[str, str] = {}
    for node in graph.nodes:
        stored = {role: node.weight_name(role) for role in node.layer.weights}
        if isinstance(node.op, ops.Constant) and node.op.value is not None:
            stored = {"value": node.weight_name("value")}
            weights = weights | {stored["value"]: np.full(node.op.shape, node.op.value, node.op.dtype)}
        for name in stored.values():
            arrays[keys.setdefault(name, f"array{len(keys)}")] = weights[name]
        facts = {
            "name": node.name,
            "op": type(node.op).__name__,
            "inputs": [tensor.name for tensor in node.inputs],
            "source": node.inputs[0].shape if node.inputs else (),
            "shape": node.output.shape,
            "dtype": node.output.dtype.replace(QUANTISED, "float32"),
            "weights": {role: keys[name] for role, name in stored.items()},
        }
        nodes.append(vars(node.op) | facts)
    plan = {"inputs": [t.name for t in graph.inputs], "nodes": nodes, "outputs": [t.name for t in graph.outputs]}
    arrays["plan"] = np.frombuffer(json.dumps(plan).encode(), np.uint8)
    np.savez(path, **arrays)
    return path
