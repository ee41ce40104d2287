"""Runs hwprof's graph with PyTorch, one node at a time."""

import json
from types import SimpleNamespace
from typing import Any, Callable, Dict, List, Optional

import numpy as np
import torch
from torch_steps import step_for


class Runner:
    """Reads the file that `profiler/gpu.py` writes. Every floating-point tensor gets the type `floats`."""

    def __init__(self, path: str, device: Any, floats: Any) -> None:
        self.floats = floats
        self.constants: Dict[str, Any] = {}
        self.steps: List[Any] = []
        with np.load(path) as arrays:
            plan = json.loads(arrays["plan"].tobytes())
            stored = {key: self.convert(arrays[key]).to(device) for key in arrays.files if key != "plan"}
        self.inputs, self.outputs = plan["inputs"], plan["outputs"]
        last_reads = {name: entry["name"] for entry in plan["nodes"] for name in entry["inputs"]}
        for entry in plan["nodes"]:
            weights = {role: stored[key] for role, key in entry["weights"].items()}
            dtype = self.convert(np.zeros((), entry["dtype"])).dtype
            node = SimpleNamespace(**dict(entry, weights=weights, dtype=dtype, device=device))
            if not node.inputs:
                self.constants[node.name] = weights["value"]
                continue
            spent = {name for name in node.inputs if last_reads[name] == node.name} - set(self.outputs)
            self.steps.append((node.name, step_for(node), node.inputs, spent))

    def convert(self, array: np.ndarray) -> Any:
        tensor = torch.from_numpy(array)
        return tensor.to(self.floats) if tensor.is_floating_point() else tensor

    def run(self, inputs: List[Any], before_step: Optional[Callable[[], None]] = None) -> List[Any]:
        values = dict(self.constants)
        values.update(zip(self.inputs, inputs))
        for name, step, reads, spent in self.steps:
            if before_step:
                before_step()
            values[name] = step(*[values[read] for read in reads])
            for read in spent:
                del values[read]
        return [values[name] for name in self.outputs]
