"""Refuses the ONNX files that would hang a reader or a runtime, or make it open other files."""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx

from hwprof.errors import InputError

MOST_NODES = 100_000
MOST_ELEMENTS = 1 << 40
_MOST_COPIED_BYTES = 1 << 27
# Totals over nested functions stop growing here, far past every limit.
_LARGEST_TOTAL = 10**15

# What identifies a function or an operator: its domain, name and overload.
_Callee = tuple[str, str, str]


class TooLargeError(InputError):
    """A tensor has more than `MOST_ELEMENTS` elements."""


def require_few_nodes(model: onnx.ModelProto) -> None:
    """Raises `InputError` if a model has too many nodes, or would grow too much when its functions are inlined.

    Functions count as often as they are called, since nesting doubles a small file again and again.
    """
    count = len(model.graph.node)
    copied_bytes = 0
    if model.functions and count <= MOST_NODES:
        count = _total_when_inlined(model, per_function=[1] * len(model.functions), per_operator=1)
        sizes = [function.ByteSize() for function in model.functions]
        copied_bytes = _total_when_inlined(model, per_function=sizes, per_operator=0) - sum(sizes)
    if count > MOST_NODES:
        raise InputError(f"The model has {count:,} nodes; the limit is {MOST_NODES:,}. Split it.")
    if copied_bytes > _MOST_COPIED_BYTES:
        problem = f"Expanding the model's functions copies {copied_bytes >> 20:,} MB"
        raise InputError(f"{problem}; the limit is {_MOST_COPIED_BYTES >> 20}. Export it without functions.")


def _total_when_inlined(model: onnx.ModelProto, per_function: Iterable[int], per_operator: int) -> int:
    """Sums an amount for each call of each of the model's functions, and one for each other node, at any depth."""
    functions = [(function.domain, function.name, function.overload) for function in model.functions]
    amounts = dict(zip(functions, per_function, strict=True))
    calls = {key: _callees(function.node) for key, function in zip(functions, model.functions, strict=True)}
    totals: dict[_Callee, int] = {}
    try:
        for key in TopologicalSorter(calls).static_order():
            total = amounts.get(key, per_operator) + sum(totals[callee] for callee in calls.get(key, ()))
            totals[key] = min(total, _LARGEST_TOTAL)
    except CycleError as error:
        raise InputError("The model has a function that calls itself. Export it again.") from error
    return sum(totals.get(callee, per_operator) for callee in _callees(model.graph.node))


def require_connected(model: onnx.ModelProto, path: Path) -> None:
    """Raises `InputError` unless every tensor has a producer, and none is computed from itself.

    The nodes may be in any order, since runtimes accept that.
    """
    graph = model.graph
    stored = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    given = {"", *(value.name for value in (*graph.input, *stored))}  # "" is an optional input that is left out.
    sources = {name: node.input for node in graph.node for name in node.output if name not in given}
    needed = [name for node in graph.node for name in node.input] + [value.name for value in graph.output]
    for name in needed:
        if name not in given and name not in sources:
            raise InputError(f"{path} is damaged: nothing makes its tensor {name!r}. Export or copy the model again.")
    try:
        TopologicalSorter(sources).prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise InputError(f"{path} has a cycle through its tensor {cycle[0]!r}. Export it again.") from error


def in_running_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    """Returns a graph's nodes with each after those whose results it reads, or raises `InputError` for a cycle.

    Converters to float16 append their casts at the end, and runtimes accept that.
    """
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    sources = [[producers[name] for name in names_read(node) if name in producers] for node in nodes]
    if all(source < index for index, of_node in enumerate(sources) for source in of_node):
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(dict(enumerate(sources))).static_order()]
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise InputError(f"it has a cycle through its tensor {node.output[0]!r}; export it again") from error


def names_read(node: onnx.NodeProto) -> list[str]:
    """Returns the names of a node's inputs, and those that its branches or its body take from the graph around it."""
    names = list(node.input)
    for attribute in node.attribute:
        if attribute.HasField("g"):
            body = attribute.g
            own = {value.name for value in (*body.input, *body.initializer)}
            own.update(name for part in body.node for name in part.output)
            read = [name for part in body.node for name in names_read(part)] + [value.name for value in body.output]
            names += [name for name in read if name not in own]
    return names


def external_places(model: onnx.ModelProto, path: Path) -> list[dict[str, str]]:
    """Returns the "location", and any "offset" and "length", of each tensor that is stored in another file.

    It raises `InputError` unless all are in the model's own folder.
    """
    places = [
        {"location": ""} | {entry.key: entry.value for entry in tensor.external_data}
        for tensor in _stored_tensors(model)
        if tensor.data_location == onnx.TensorProto.EXTERNAL
    ]
    for name in {place["location"] for place in places}:
        if not _is_inside_folder(name, path):
            raise InputError(f"{path} keeps weights outside its folder, in {name!r}. Export it again.")
    return places


def _is_inside_folder(name: str | bytes, model_path: Path) -> bool:
    """Returns whether a location, which protobuf gives as bytes if it is not UTF-8, is in the model's folder."""
    if not isinstance(name, str) or "\0" in name or Path(name).anchor or ".." in Path(name).parts:
        return False
    target = (model_path.parent / name).resolve()
    folders = (model_path.parent.resolve(), model_path.resolve().parent)  # They differ for a model that is a link.
    return any(target.is_relative_to(folder) for folder in folders)


def _callees(nodes: Iterable[onnx.NodeProto]) -> list[_Callee]:
    return [(node.domain, node.op_type, node.overload) for node in _with_subgraph_nodes(nodes)]


def _with_subgraph_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _with_subgraph_nodes(attribute.g.node)


def _stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yields the tensors in attributes and initializers, those of functions and subgraphs included."""
    graphs = [model.graph]
    for body in (model.graph, *model.functions):
        attributes = (attribute for node in _with_subgraph_nodes(body.node) for attribute in node.attribute)
        for attribute in attributes:
            for field, value in attribute.ListFields():
                if field.name == "g":
                    graphs.append(value)
                elif field.name == "t":
                    yield value
                elif field.name == "sparse_tensor":
                    yield from (value.values, value.indices)
    for graph in graphs:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
