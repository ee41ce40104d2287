"""A graph as JSON, for the latency table. Operator and field names are part of the table's format."""

import json
from typing import Any

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.graph import Graph

_OPS_BY_NAME: dict[str, type[ops.Op]] = {name: getattr(ops, name) for name in ops.__all__}


def graph_to_json(graph: Graph) -> str:
    """Returns a graph as compact JSON. The shapes of results are left out, since they follow from the inputs."""
    nodes = []
    for node in graph.nodes:
        entry: dict[str, Any] = {
            "name": node.name,
            "op": type(node.op).__name__,
            "attributes": vars(node.op),
            "inputs": [tensor.name for tensor in node.inputs],
        }
        if node.sources:
            entry["sources"] = node.sources
        if node.shares:
            entry["shares"] = node.shares
        nodes.append(entry)
    document = {
        "inputs": [[tensor.name, tensor.shape, tensor.dtype] for tensor in graph.inputs],
        "nodes": nodes,
        "outputs": [tensor.name for tensor in graph.outputs],
    }
    return json.dumps(document, separators=(",", ":"))


def graph_from_json(text: str) -> Graph:
    """Returns the graph that `graph_to_json` wrote."""
    document = json.loads(text)
    builder = GraphBuilder()
    tensors = {name: builder.input(name, tuple(shape), dtype) for name, shape, dtype in document["inputs"]}
    for node in document["nodes"]:
        attributes = {
            key: tuple(value) if isinstance(value, list) else value for key, value in node["attributes"].items()
        }
        tensors[node["name"]] = builder.add(
            _OPS_BY_NAME[node["op"]](**attributes),
            *(tensors[name] for name in node["inputs"]),
            name=node["name"],
            sources=tuple(node.get("sources", ())),
            shares=node.get("shares"),
        )
    return builder.build(*(tensors[name] for name in document["outputs"]))
