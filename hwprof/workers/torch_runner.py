"""Runs hwprof's graph with PyTorch, one node at a time."""

import json
from types import SimpleNamespace
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

import numpy as np
import torch
from torch_steps import Step, step_for


class GraphRunner:
    """A graph as a list of PyTorch functions, read from the file that `profiler/devices/gpu.py` writes.

    Its weights go to `device`, and every floating-point tensor gets the type `floats`.
    """

    def __init__(self, path: str, device: Any, floats: Any) -> None:
        self.floats = floats
        self.constants: Dict[str, Any] = {}
        # For each node: its name, its function, the tensors that it reads, and those that nothing reads after it.
        # Plain tuples are the quickest to unpack, which `run` does while it is timed.
        self.steps: List[Tuple[str, Step, List[str], Set[str]]] = []
        with np.load(path) as arrays:
            plan = json.loads(arrays["plan"].tobytes())
            stored = {key: self.convert(arrays[key]).to(device) for key in arrays.files if key != "plan"}
        self.inputs = plan["inputs"]
        self.outputs = plan["outputs"]
        last_reader = {name: entry["name"] for entry in plan["nodes"] for name in entry["inputs"]}
        for entry in plan["nodes"]:
            weights = {role: stored[key] for role, key in entry["weights"].items()}
            dtype = self.convert(np.zeros((), entry["dtype"])).dtype
            node = SimpleNamespace(**dict(entry, weights=weights, dtype=dtype, device=device))
            if not node.inputs:
                self.constants[node.name] = weights["value"]
                continue
            to_free = {name for name in node.inputs if last_reader[name] == node.name} - set(self.outputs)
            self.steps.append((node.name, step_for(node), node.inputs, to_free))

    def convert(self, array: np.ndarray) -> Any:
        """Returns an array as a tensor on the CPU, with floats in this runner's type."""
        tensor = torch.from_numpy(array)
        return tensor.to(self.floats) if tensor.is_floating_point() else tensor

    def run(self, inputs: List[Any], before_step: Optional[Callable[[], None]] = None) -> List[Any]:
        """Returns the outputs for inputs in the graph's order. `before_step` is called before each node."""
        values = dict(self.constants)
        values.update(zip(self.inputs, inputs))
        for name, step, reads, to_free in self.steps:
            if before_step:
                before_step()
            values[name] = step(*[values[read] for read in reads])
            for read in to_free:
                del values[read]
        return [values[name] for name in self.outputs]
