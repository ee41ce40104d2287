"""A cut ONNX model as a Keras model, whose weights can be trained and read back. Importing this loads Keras."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hwprof.graph.keras_io import keras
from hwprof.nas.tasks.shrink.distilling.operators import OPERATORS, Step, Value
from hwprof.nas.tasks.shrink.surgery.model import Arrays, EditableModel, operator
from hwprof.nas.tasks.shrink.surgery.trace import Trace

_WEIGHTED = ("Conv", "Gemm", "MatMul")
# Adam moves all weights of a sum by a like step, and those steps add up. So in longer sums than this they are smaller.
_USUAL_FAN_IN = 256


class TrainedPart:
    """The nodes from a model's first weights to some of its tensors. ONNX Runtime computes what comes before them.

    Attributes:
        nodes: In running order.
        inputs: The tensors that they read from earlier nodes, or from the model's inputs.
        outputs: The tensors to return.
        steps: For each trained tensor, what one unit of training adds to it. It goes with the size of its weights.
    """

    def __init__(self, model: EditableModel, traced: Trace, outputs: Sequence[str]) -> None:
        self.model = model
        self.traced = traced
        self.outputs = outputs
        needed = [node for node in model.needed_for(outputs) if node.output[0] not in traced.fixed]
        weighted = [node for node in needed if operator(node) in _WEIGHTED and node.input[1] in model.constants]
        trained = model.following_from(node.output[0] for node in weighted)
        self.nodes = [node for node in needed if node.output[0] in trained]
        read = [*(name for node in self.nodes for name in model.operands[node.name]), *outputs]
        self.inputs = [name for name in dict.fromkeys(read) if name not in trained and name not in traced.fixed]
        self.steps: dict[str, np.ndarray] = {}
        for node in weighted:
            weight = model.constants[node.input[1]]
            axes = tuple(range(1, weight.ndim)) if operator(node) == "Conv" else None
            typical = np.sqrt(np.square(weight).mean(axes, keepdims=True))
            fan_in = weight.size / traced.shapes[node.output[0]][1 if axes else -1]
            self.steps[node.input[1]] = typical * min(_USUAL_FAN_IN / fan_in, 1) ** 0.5
            self.steps |= dict.fromkeys(filter(model.constants.__contains__, node.input[2:]), typical.ravel())

    @property
    def unsupported(self) -> list[str]:
        """The operators that have no form in Keras."""
        return sorted({operator(node) for node in self.nodes} - OPERATORS.keys())

    def run(self, inputs: Sequence[Any], weights: Arrays) -> list[Any]:
        """Returns the outputs for a batch of calls, with these values of the trained tensors."""
        values = {name: Value(tensor) for name, tensor in (*zip(self.inputs, inputs, strict=True), *weights.items())}
        for node in self.nodes:
            for name in node.input:
                if name and name not in values:
                    values[name] = Value(keras.ops.convert_to_tensor(self.traced.fixed[name].copy()))
            results = OPERATORS[operator(node)](Step(node, [values.get(name) for name in node.input], self.traced))
            values.update(zip(node.output, results if isinstance(results, list) else [results], strict=False))
        return [values[name].plain for name in self.outputs]


class Student(keras.Model):
    """Trains changes to a part's weights. It returns all of the part's outputs as one row for each of `calls`."""

    def __init__(self, part: TrainedPart, calls: int) -> None:
        super().__init__()
        self._part = part
        self._calls = calls
        self._changes = [self.add_weight(part.model.constants[name].shape, "zeros") for name in part.steps]
        self.built = True

    def call(self, inputs: Sequence[Any]) -> Any:
        outputs = self._part.run(inputs, self._weights_with(self._changes))
        return keras.ops.concatenate([keras.ops.reshape(output, (self._calls, -1)) for output in outputs], 1)

    def trained_weights(self) -> Arrays:
        """Returns the trained tensors as the ONNX model stores them."""
        return self._weights_with([keras.ops.convert_to_numpy(change) for change in self._changes])

    def _weights_with(self, changes: Sequence[Any]) -> Arrays:
        constants = self._part.model.constants
        steps = self._part.steps.items()
        return {name: change * step + constants[name] for (name, step), change in zip(steps, changes, strict=True)}
