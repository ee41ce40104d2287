"""Traces a refusal of the stick's compiler to the model's layers, and suggests a rewrite for each."""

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
_GENERAL_REWRITE = "Replace it, or end the model before it and compute the rest on the host."


def explain_refusal(device: Device, path: Path, inputs: Sequence[Tensor], error: DeviceError) -> list[str]:
    """Returns a problem for each unsupported layer of a model that the compiler refused with `error`.

    The compiler stops at its first refusal. So the refused layers are replaced by Identity, and it is asked again.
    """
    model = open_with_weights(path)
    problems = []
    while refused := _refused_nodes(model, error):
        for node in refused:
            rewrite = _REWRITES.get(node.op_type, _GENERAL_REWRITE)
            problems.append(f"Layer {node.name or node.output[0]!r} ({node.op_type}) is not supported. {rewrite}")
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output[:1], node.name))
        try:
            _compile(device, model, inputs)
            return problems
        except WorkerLostError:
            break
        except DeviceError as next_error:
            error = next_error
    if problems:  # An Identity may give the wrong shape, so the last error says nothing of the user's model.
        problems[-1] += " The compiler could not go past it, so there may be more."
        return problems
    if _TOO_LARGE.search(str(error)):
        return ["It has a tensor of 2 GB or more, far past the stick's memory. Use a smaller input, or fewer channels."]
    return [f"The compiler refuses it: {error}"]


def _compile(device: Device, model: onnx.ModelProto, inputs: Sequence[Tensor]) -> None:
    with tempfile.TemporaryDirectory(dir=device.scratch) as folder:
        path = Path(folder, "bridged.onnx")
        onnx.save(model, path)
        device.compile_only(path, inputs)


def _refused_nodes(model: onnx.ModelProto, error: DeviceError) -> list[onnx.NodeProto]:
    """Returns every node of the types that an error names, since a type is refused wherever it stands."""
    text = error.text if isinstance(error, RefusalError) else ""
    nodes = model.graph.node
    op_types = set()
    if match := _UNKNOWN_OPERATORS.search(text):
        op_types = {name.rpartition(".")[2] for name in match[1].split(", ")}
    elif match := _UNSUPPORTED_LAYER.search(text):
        layer_name, layer_type = match.groups()
        # The compiler has its own names for some types, so the layer is also looked up in the model.
        op_types = {node.op_type for node in nodes if layer_name in (node.name, *node.output)}
        op_types.add(layer_type)
    op_types.discard("Identity")
    return [node for node in nodes if node.op_type in op_types]
