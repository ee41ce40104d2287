"""The `packed` cell of an export: all that a graph needs besides its times, as JSON, compressed, in base64."""

import base64
import json
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from hwprof.data.records import PROBE_NAME, KernelRecord, ProbeReading, Record, Timing
from hwprof.documents import DAMAGE, decode
from hwprof.errors import InputError, require_known_version
from hwprof.graph.graph import Graph
from hwprof.graph.kernel import INPUT, OUTPUT, boundary_name
from hwprof.graph.serialize import graph_from_json, graph_to_json
from hwprof.profile import Profile

# Version 2 differs from version 1 only in having more operators.
FORMAT_VERSION = 2
# Decompression stops here, so that a small cell cannot fill the memory.
_MOST_BYTES = 64 << 20
# In an unpacked record, this stands for each kernel time that must be read from another row of the export.
TIME_IN_OTHER_ROW = Timing(0, [])


class Packed(NamedTuple):
    """What a `packed` cell holds. The record's times are not in it: they have their columns."""

    profile: Profile
    record: Record
    readings: list[ProbeReading]


@dataclass(frozen=True)
class _Document:
    """The JSON in a cell.

    Attributes:
        graph: The text of `graph_to_json`.
        kernels: For each kernel, its nodes and whether it has a time.
        references: For each timing of a fixed network such as the probe, its name, the Unix time and the latency.
    """

    version: int
    profile: Profile
    graph: str
    lone: bool
    family: str
    kernels: list[tuple[tuple[str, ...], bool]]
    visited_at: list[float]
    conditions: list[dict[str, Any]]
    references: list[tuple[str, float, float]]


def pack(packed: Packed) -> str:
    """Returns the text of a `packed` cell."""
    profile, record, readings = packed
    document = _Document(
        version=FORMAT_VERSION,
        profile=profile,
        graph=graph_to_json(record.graph),
        lone=record.lone,
        family=record.family,
        kernels=[(kernel.nodes, kernel.timing is not None) for kernel in record.kernels],
        visited_at=record.visited_at,
        conditions=record.conditions,
        references=[(PROBE_NAME, reading.taken_at, reading.latency_ms) for reading in readings],
    )
    text = json.dumps(document, default=vars)
    return base64.b64encode(zlib.compress(text.encode())).decode()


def unpack(text: str) -> Packed:
    """Returns what a `packed` cell holds, or raises an `InputError` if it is damaged or of a newer format."""
    try:
        stored = json.loads(zlib.decompressobj().decompress(base64.b64decode(text), _MOST_BYTES))
        require_known_version(stored["version"], FORMAT_VERSION, "It")
        document = decode(_Document, stored, decoders={Profile: lambda fields: _profile(**fields)})
        record = _record(document)
    except (*DAMAGE, zlib.error) as error:
        raise InputError("Its `packed` cell is damaged or cut short. Export the table again.") from error
    readings = [
        ProbeReading(taken_at, latency_ms) for name, taken_at, latency_ms in document.references if name == PROBE_NAME
    ]
    return Packed(document.profile, record, readings)


@lru_cache(maxsize=1, typed=True)
def _profile(**fields: Any) -> Profile:
    """Decodes a profile. Every cell of an export repeats it, so the last one is kept."""
    return decode(Profile, fields)


def _record(document: _Document) -> Record:
    graph = graph_from_json(document.graph)
    kernels = [KernelRecord(nodes, TIME_IN_OTHER_ROW if timed else None) for nodes, timed in document.kernels]
    names = _names_for_kernels(graph)
    if not all(kernel.nodes and names.issuperset(kernel.nodes) for kernel in kernels):
        raise ValueError("a kernel is not of this graph")
    return Record(
        graph=graph,
        family=document.family,
        lone=document.lone,
        kernels=kernels,
        visited_at=document.visited_at,
        conditions=document.conditions,
    )


def _names_for_kernels(graph: Graph) -> set[str]:
    """Returns the names that a kernel of this graph may list: those of its nodes and of its boundaries."""
    names = {node.name for node in graph.nodes}
    for tensor in (*graph.inputs, *graph.outputs):
        names.add(boundary_name(INPUT, tensor.name))
        names.add(boundary_name(OUTPUT, tensor.name))
    return names
