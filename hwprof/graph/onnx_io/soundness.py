"""Refuses the ONNX files that would hang a reader or a runtime, or make it open other files."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx

from hwprof.errors import InputError

MOST_NODES = 100_000
MOST_ELEMENTS = 1 << 40
_MOST_COPIED_BYTES = 1 << 27


class TooLargeError(InputError):
    pass


def require_few_nodes(model: onnx.ModelProto) -> None:
    """Functions count as often as they are called, since nesting doubles a small file again and again."""
    count, copied_bytes = len(model.graph.node), 0
    if model.functions and count <= MOST_NODES:
        count = _expanded(model, [1] * len(model.functions), plain=1)
        sizes = [function.ByteSize() for function in model.functions]
        copied_bytes = _expanded(model, sizes, plain=0) - sum(sizes)
    if count > MOST_NODES:
        raise InputError(f"The model has {count:,} nodes; the limit is {MOST_NODES:,}. Split it.")
    if copied_bytes > _MOST_COPIED_BYTES:
        problem = f"Expanding the model's functions copies {copied_bytes >> 20:,} MB"
        raise InputError(f"{problem}; the limit is {_MOST_COPIED_BYTES >> 20}. Export it without functions.")


def _expanded(model: onnx.ModelProto, weights: Iterable[int], plain: int) -> int:
    """The sum over all calls, of a weight for each function, and of `plain` for each other node."""
    bodies = {(f.domain, f.name, f.overload): _calls(f.node) for f in model.functions}
    own = dict(zip(((f.domain, f.name, f.overload) for f in model.functions), weights, strict=True))
    totals: dict[tuple[str, str, str], int] = {}
    try:
        for name in TopologicalSorter(bodies).static_order():
            totals[name] = min(own.get(name, plain) + sum(totals[call] for call in bodies.get(name, ())), 10**15)
    except CycleError as error:
        raise InputError("The model has a function that calls itself. Export it again.") from error
    return sum(totals.get(call, plain) for call in _calls(model.graph.node))


def require_connected(model: onnx.ModelProto, path: Path) -> None:
    """Every tensor has a maker, and none is made from itself. Runtimes take the nodes in any order."""
    graph = model.graph
    stored = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    given = {"", *(value.name for value in (*graph.input, *stored))}
    sources = {name: node.input for node in graph.node for name in node.output if name not in given}
    for name in (*(name for node in graph.node for name in node.input), *(value.name for value in graph.output)):
        if name not in given and name not in sources:
            raise InputError(f"{path} is damaged: nothing makes its tensor {name!r}. Export or copy the model again.")
    try:
        TopologicalSorter(sources).prepare()
    except CycleError as error:
        raise InputError(f"{path} has a cycle through its tensor {error.args[1][0]!r}. Export it again.") from error


def external_places(model: onnx.ModelProto, path: Path) -> list[dict[str, str]]:
    """Where each tensor that is in another file lies. All must be in the model's own folder."""
    tensors = (tensor for tensor in _tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL)
    places = [{"location": ""} | {entry.key: entry.value for entry in tensor.external_data} for tensor in tensors]
    folders = path.parent.resolve(), path.resolve().parent  # They differ for a model that is a link.
    for name in {place["location"] for place in places}:
        inside = isinstance(name, str) and "\0" not in name and not Path(name).anchor and ".." not in Path(name).parts
        if not (inside and any(map((path.parent / name).resolve().is_relative_to, folders))):
            raise InputError(f"{path} keeps weights outside its folder, in {name!r}. Export it again.")
    return places


def _calls(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, str, str]]:
    return [(node.domain, node.op_type, node.overload) for node in _with_inner(nodes)]


def _with_inner(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _with_inner(attribute.g.node)


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    for body in (model.graph, *model.functions):
        for attribute in (attribute for node in _with_inner(body.node) for attribute in node.attribute):
            for field, value in attribute.ListFields():
                if field.name == "g":
                    graphs.append(value)
                elif field.name == "t":
                    yield value
                elif field.name == "sparse_tensor":
                    yield from (value.values, value.indices)
    for graph in graphs:
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
