"""Runs a model on many inputs, a part at a time, so that each part can change before it runs."""

from collections.abc import Sequence
from math import prod

import numpy as np

from hwprof.graph.onnx_io.runtime import open_session
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.repair.algebra import in_parallel
from hwprof.nas.tasks.shrink.surgery.layers import Layer
from hwprof.nas.tasks.shrink.surgery.model import Arrays, EditableModel
from hwprof.nas.tasks.shrink.surgery.trace import explaining_failure

_MOST_ACTIVATION_BYTES = 3 << 30
# An original and a cut model together hold about this many times a layer's source and result.
_HELD_COPIES = 4


class Activations:
    """The tensors of a model for some calls, as far as it has run. The first axis of each counts the calls.

    It keeps only those that a node has yet to read. Asking for an earlier one computes that again.
    """

    def __init__(self, inputs: Arrays) -> None:
        self.inputs = inputs
        self._values = dict(inputs)
        self._has_run: set[str] = set()

    def fork(self) -> "Activations":
        """Returns a copy, which can go on with a model that differs in nodes that have not run."""
        fork = Activations(self.inputs)
        fork._values = dict(self._values)
        fork._has_run = set(self._has_run)
        return fork

    def get(self, model: EditableModel, tensors: Sequence[str]) -> list[np.ndarray]:
        """Runs the nodes that these tensors still need, and returns the tensors."""
        nodes = model.needed_for(tensors, given=self._values)
        self._has_run.update(node.name for node in nodes)

        def is_wanted(name: str) -> bool:
            return name in tensors or any(reader.name not in self._has_run for reader in model.readers[name])

        if wanted := [name for node in nodes for name in node.output if name and is_wanted(name)]:
            self._values.update(zip(wanted, Runner(model, self._values, wanted)(self._values), strict=True))
        self._values = {name: values for name, values in self._values.items() if name in self.inputs or is_wanted(name)}
        return [self._values[name] for name in tensors]


class Runner:
    """Computes some tensors of a model from others, of which `given` has examples. The first axis counts calls.

    Each core takes whole calls, which scales better than sharing one.
    """

    def __init__(self, model: EditableModel, given: Arrays, tensors: Sequence[str]) -> None:
        nodes = model.needed_for(tensors, given)
        read = {name for node in nodes for name in model.operands[node.name]}
        made = {name for node in nodes for name in node.output}
        self._tensors = tensors
        self._computed = [name for name in tensors if name in made]
        self._fed = [name for name in given if name in read and name not in made]
        if nodes:
            part = model.part(nodes, {name: given[name][0, ...] for name in self._fed}, self._computed)
            with explaining_failure():
                self._session = open_session(part, threads=1)

    def __call__(self, given: Arrays) -> list[np.ndarray]:
        with explaining_failure():
            values = {**given, **(self._compute(given) if self._computed else {})}
        return [values[name] for name in self._tensors]

    def _compute(self, given: Arrays) -> Arrays:
        calls = len(next(iter(given.values())))
        results: dict[str, np.ndarray] = {}

        def run(call: int) -> None:
            outputs = self._session.run(self._computed, {name: given[name][call, ...] for name in self._fed})
            for name, output in zip(self._computed, outputs, strict=True):
                if name not in results:
                    results.setdefault(name, np.empty((calls, *output.shape), output.dtype))
                results[name][call] = output

        in_parallel(run, range(calls))
        return results


def calls_that_fit(original: Original, layers: Sequence[Layer]) -> int:
    """Returns for how many calls the activations around these layers fit in memory."""
    shapes = original.traced.shapes
    elements = max((prod(shapes[layer.source]) + prod(shapes[layer.result]) for layer in layers), default=1)
    return max(_MOST_ACTIVATION_BYTES // (_HELD_COPIES * np.float32().itemsize * elements), 1)
