"""Turns what the stick's compiler refuses into the model's own layers, each with a rewrite."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx

from hwprof.errors import DeviceError, WorkerLostError
from hwprof.graph.graph import Tensor
from hwprof.graph.loader import open_with_weights
from hwprof.profiler.devices.device import Device
from hwprof.profiler.devices.process import RefusalError

_UNKNOWN_OPERATORS = re.compile(r"does not support the following ONNX operations: ([\w.]+(?:, [\w.]+)*)")
_UNSUPPORTED_LAYER = re.compile(r'Failed to compile layer "(.*?)": unsupported layer type "(\w+)"')
_TOO_LARGE = re.compile(r"-\d+ bytes to allocate")
_REWRITES = {
    "HardSwish": "Write it as x * relu6(x + 3) / 6.",
    "HardSigmoid": "Write it as clip(alpha * x + beta, 0, 1), which for PyTorch's is relu6(x + 3) / 6.",
    "LayerNormalization": "Export at opset 13, which spells it out.",
    "Gelu": "Export at opset 13, which spells it out.",
    "Mish": "Write it as x * tanh(softplus(x)).",
    "Einsum": "Write it with MatMul and Transpose.",
}
_OTHERWISE = "Replace it, or end the model before it and compute the rest on the host."


def explain(device: Device, path: Path, inputs: Sequence[Tensor], error: DeviceError) -> list[str]:
    """The compiler stops at its first refusal, so refused layers are bridged over and it is asked again."""
    model, problems = open_with_weights(path), []
    while refused := _refused_nodes(model, error):
        problems += [
            f"Layer {node.name or node.output[0]!r} ({node.op_type}) is not supported. "
            + _REWRITES.get(node.op_type, _OTHERWISE)
            for node in refused
        ]
        for node in refused:
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output[:1], node.name))
        try:
            with tempfile.TemporaryDirectory(dir=device.scratch) as scratch:
                onnx.save(model, bridged := Path(scratch, "bridged.onnx"))
                device.compile_only(bridged, inputs)
            return problems
        except WorkerLostError:
            break
        except DeviceError as further:
            error = further
    if problems:  # A bridge has the wrong shape, so this error says nothing of the user's model.
        return [*problems[:-1], f"{problems[-1]} The compiler could not go past it, so there may be more."]
    if _TOO_LARGE.search(str(error)):
        return ["It has a tensor of 2 GB or more, far past the stick's memory. Use a smaller input, or fewer channels."]
    return [f"The compiler refuses it: {error}"]


def _refused_nodes(model: onnx.ModelProto, error: DeviceError) -> list[onnx.NodeProto]:
    text, nodes = error.text if isinstance(error, RefusalError) else "", model.graph.node
    types = set()
    if match := _UNKNOWN_OPERATORS.search(text):
        types = {name.rpartition(".")[2] for name in match[1].split(", ")}
    elif match := _UNSUPPORTED_LAYER.search(text):
        # A type is refused wherever it stands. The compiler has its own names for some.
        types = {match[2], *(node.op_type for node in nodes if match[1] in (node.name, *node.output))}
    return [node for node in nodes if node.op_type in types - {"Identity"}]
