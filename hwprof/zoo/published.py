"""Graphs of published architectures, without weights, as PyTorch's exporters write them.

`benchmarks/real/build_published.py` makes the file. Each of its lines has a group, a name and a graph, between tabs.
"""

import lzma
from functools import cache, lru_cache
from pathlib import Path

from hwprof.graph.graph import Graph
from hwprof.graph.serialize import graph_from_json

FILE = Path(__file__).with_name("published.tsv.xz")


@cache
def _texts() -> dict[str, dict[str, list[str]]]:
    """Returns each export's JSON, by group and by architecture."""
    texts: dict[str, dict[str, list[str]]] = {}
    for line in lzma.decompress(FILE.read_bytes()).decode().splitlines():
        group, name, text = line.split("\t")
        texts.setdefault(group, {}).setdefault(name, []).append(text)
    return texts


def published_names() -> dict[str, list[str]]:
    """Returns the names of the architectures in each group."""
    return {group: list(by_name) for group, by_name in _texts().items()}


@lru_cache(maxsize=256)
def published_graphs(group: str, name: str) -> list[Graph]:
    """Returns an architecture's graphs: one for each exporter that spells it in its own way."""
    return [graph_from_json(text) for text in _texts()[group][name]]
