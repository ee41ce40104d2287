"""What an exported graph needs besides its times, as text for one cell: JSON, compressed, in base64."""

import base64
import json
import zlib
from dataclasses import asdict
from typing import NamedTuple

from hwprof.data.records import PROBE_NAME, KernelRecord, ProbeReading, Record, Timing
from hwprof.documents import decode
from hwprof.errors import InputError, require_known_version
from hwprof.graph.kernel import INPUT, OUTPUT, boundary_name
from hwprof.graph.serialize import graph_from_json, graph_to_json
from hwprof.profile import Profile

FORMAT_VERSION = 1
_MOST_BYTES = 64 << 20
# Stands in an unpacked record for each kernel time that has a row of its own.
AWAITED = Timing(0, [])


class Packed(NamedTuple):
    profile: Profile
    record: Record
    readings: list[ProbeReading]


def pack(packed: Packed) -> str:
    profile, record, readings = packed
    document = {
        "version": FORMAT_VERSION,
        "profile": asdict(profile),
        "graph": graph_to_json(record.graph),
        "lone": record.lone,
        "family": record.family,
        "kernels": [[kernel.nodes, kernel.timing is not None] for kernel in record.kernels],
        "visited_at": record.visited_at,
        "conditions": record.conditions,
        "references": [(PROBE_NAME, *reading) for reading in readings],
    }
    return base64.b64encode(zlib.compress(json.dumps(document).encode())).decode()


def unpack(text: str) -> Packed:
    try:
        document = json.loads(zlib.decompressobj().decompress(base64.b64decode(text), _MOST_BYTES))
        require_known_version(document["version"], FORMAT_VERSION, "It")
        graph = graph_from_json(document["graph"])
        kernels = [KernelRecord(tuple(nodes), AWAITED if timed else None) for nodes, timed in document["kernels"]]
        names = {node.name for node in graph.nodes}
        names |= {boundary_name(kind, t.name) for kind in (INPUT, OUTPUT) for t in (*graph.inputs, *graph.outputs)}
        if not all(kernel.nodes and names.issuperset(kernel.nodes) for kernel in kernels):
            raise ValueError("a kernel is not of this graph")
        record = Record(
            graph,
            str(document["family"]),
            bool(document["lone"]),
            kernels=kernels,
            visited_at=list(map(float, document["visited_at"])),
            conditions=list(map(dict, document["conditions"])),
        )
        readings = [ProbeReading(float(at), float(ms)) for name, at, ms in document["references"] if name == PROBE_NAME]
        return Packed(decode(Profile, document["profile"]), record, readings)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, zlib.error) as error:
        raise InputError("Its `packed` cell is damaged or cut short. Export the table again.") from error
