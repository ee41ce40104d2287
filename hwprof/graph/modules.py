"""Finds the module of the source model, such as `layer2.0.conv1`, that each node of an ONNX file came from."""

import re

import onnx

# PyTorch's default exporter keeps a list here: the path of each enclosing module, and then the operator's own name.
_SCOPES_KEY = "pkg.torch.onnx.name_scopes"
_QUOTED = re.compile(r"'([^']*)'")
_WEIGHT_SUFFIX = ".weight"
_MOST_LEVELS = 32


def module_paths(model: onnx.ModelProto) -> dict[str, str]:
    """Returns a dotted path by the name of each node that has one. The nodes of a branch or a loop are included."""
    paths: dict[str, str] = {}
    graphs = [model.graph]
    while graphs:
        for node in graphs.pop().node:
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            if path := _path_of(node):
                name = node.name or next(filter(None, node.output), node.op_type)
                paths[name] = ".".join(path.split(".")[:_MOST_LEVELS])
    return paths


def _path_of(node: onnx.NodeProto) -> str:
    texts = [entry.value for entry in node.metadata_props if entry.key == _SCOPES_KEY]
    scopes = _QUOTED.findall(str(texts[0])) if texts else []
    weights = [name for name in map(str, node.input[1:2]) if name.endswith(_WEIGHT_SUFFIX)]
    of_weight = weights[0].removesuffix(_WEIGHT_SUFFIX) if weights else ""
    if len(scopes) < 2:
        return _path_in_name(str(node.name)) or of_weight
    # A convolution that has taken in its batch norm has that one's scopes.
    return of_weight if of_weight and "batch_norm" in scopes[-1] else scopes[-2]


def _path_in_name(name: str) -> str:
    """Reads a name like `/layer1/layer1.0/conv1/Conv`, as the TorchScript exporter and TensorFlow's write them."""
    levels: list[str] = []
    for level in filter(None, name.split("/")[:-1]):
        # An entry of a Sequential repeats its container's name.
        if levels and level.startswith(f"{levels[-1]}."):
            levels.pop()
        levels.append(level)
    return ".".join(levels)
