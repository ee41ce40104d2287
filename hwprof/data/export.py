"""Writes a profile's rows as CSV, for a spreadsheet or for `import` on another machine."""

import csv
import json
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from hwprof.data.packing import Packed, pack
from hwprof.data.records import ProbeReading, Record, Timing
from hwprof.data.table import open_table
from hwprof.data.workdir import Workdir
from hwprof.graph.graph import Tensor
from hwprof.graph.kernel import kernels_of
from hwprof.graph.sizes import format_sizes

_COLUMNS = (
    "profile", "run", "graph", "family", "scope", "source", "op", "kind", "nodes", "attributes", "inputs", "output",
    "producer", "consumer", "macs", "parameters", "latency_ms", "samples_ms", "device_ms", "transfer_ms", "launch_ms",
    "conditions", "error", "kernel", "packed",
)  # fmt: skip
_SLACK_S = 30


def export_csv(workdir: Workdir, device: str | None, out: Path) -> int:
    """Returns the number of rows written."""
    profile = workdir.choose_collected(device)
    count = 0
    with open_table(workdir.table) as table, out.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _COLUMNS)
        writer.writeheader()
        readings = cache(lambda run: deque(table.probe_readings(profile.name, run)))
        for number, (run, record) in enumerate(table.records(profile.name), 1):
            shared = {"profile": profile.name, "run": run, "graph": number}
            shared |= {"family": record.family, "source": record.source}
            carried = _take_readings(readings(run), record)
            for row in _rows(record, pack(Packed(profile, record, carried))):
                writer.writerow({column: as_text(value) for column, value in (shared | row).items()})
                count += 1
    return count


def _take_readings(waiting: deque[ProbeReading], record: Record) -> list[ProbeReading]:
    """A graph carries those up to its last visit, since all of a run's would not fit one cell of a spreadsheet."""
    taken = []
    while record.call and record.visited_at and waiting and waiting[0].taken_at <= record.visited_at[-1] + _SLACK_S:
        taken.append(waiting.popleft())
    return taken


def _rows(record: Record, packed: str) -> Iterator[dict[str, Any]]:
    graph = record.graph
    yield {
        "scope": "whole",
        "inputs": _shapes(graph.inputs),
        "output": _shapes(graph.outputs),
        "macs": graph.macs,
        "parameters": graph.parameters,
        "conditions": json.dumps(record.conditions) if record.conditions else None,
        "error": record.error,
        "packed": packed,
        **_times(record.call),
    }
    nodes = {node.name: node for node in graph.nodes}
    groups = [[nodes[name] for name in kernel.nodes] for kernel in record.kernels if kernel.nodes[0] in nodes]
    described = {kernel.name: kernel for kernel in kernels_of(graph, groups)}
    for index, launched in enumerate(record.kernels):
        if timing := launched.timing:
            kernel = described[launched.nodes[0]]
            yield {
                "kernel": index,
                "scope": "alone" if record.lone else "in_network",
                "op": kernel.label,
                "kind": kernel.kind,
                "nodes": " ".join(kernel.file_names),
                "attributes": repr(kernel.head.op) if kernel.nodes else None,
                "inputs": _shapes(kernel.inputs),
                "output": _shapes([kernel.output]),
                "producer": kernel.producer,
                "consumer": kernel.consumer,
                "macs": kernel.macs,
                "parameters": kernel.parameters,
                **_times(timing),
            }


def _shapes(tensors: Iterable[Tensor]) -> str:
    return " ".join(format_sizes(tensor.shape) for tensor in tensors)


def _times(timing: Timing | None) -> dict[str, Any]:
    if timing is None:
        return {}
    times = {column: getattr(timing, column) for column in ("latency_ms", "device_ms", "transfer_ms", "launch_ms")}
    return times | {"samples_ms": " ".join(map(str, timing.samples_ms))}


def as_text(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
