"""Writes a profile's rows as CSV, for a spreadsheet or for `import` on another machine."""

import csv
import json
from collections import deque
from collections.abc import Iterable, Iterator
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
# A graph also carries the probe readings that were taken up to this long after its last visit.
_READINGS_AFTER_VISIT_S = 30
# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def export_csv(workdir: Workdir, device: str | None, out: Path) -> int:
    """Writes the rows of the profile that `device` means to `out`, and returns their number."""
    profile = workdir.choose_collected(device)
    count = 0
    with open_table(workdir.table) as table, out.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _COLUMNS)
        writer.writeheader()
        unwritten_readings: dict[int, deque[ProbeReading]] = {}
        for number, (run, record) in enumerate(table.records(profile.name), 1):
            if run not in unwritten_readings:
                unwritten_readings[run] = deque(table.probe_readings(profile.name, run))
            readings = _take_readings(unwritten_readings[run], record)
            packed = pack(Packed(profile, record, readings))
            shared = {
                "profile": profile.name,
                "run": run,
                "graph": number,
                "family": record.family,
                "source": record.source,
            }
            for row in (_call_row(record, packed), *_kernel_rows(record)):
                writer.writerow({column: as_text(value) for column, value in (shared | row).items()})
                count += 1
    return count


def _take_readings(waiting: deque[ProbeReading], record: Record) -> list[ProbeReading]:
    """Removes and returns the readings up to a record's last visit.

    They are spread over the graphs, since all of a run's would not fit one cell of a spreadsheet.
    """
    if not (record.call and record.visited_at):
        return []
    taken = []
    while waiting and waiting[0].taken_at <= record.visited_at[-1] + _READINGS_AFTER_VISIT_S:
        taken.append(waiting.popleft())
    return taken


def _call_row(record: Record, packed: str) -> dict[str, Any]:
    graph = record.graph
    return {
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


def _kernel_rows(record: Record) -> Iterator[dict[str, Any]]:
    """Yields a row for each kernel that has a time."""
    graph = record.graph
    nodes = {node.name: node for node in graph.nodes}
    groups = [[nodes[name] for name in kernel.nodes] for kernel in record.kernels if kernel.nodes[0] in nodes]
    described = {kernel.name: kernel for kernel in kernels_of(graph, groups, graph.read_counts())}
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
    return {
        "latency_ms": timing.latency_ms,
        "samples_ms": " ".join(map(str, timing.samples_ms)),
        "device_ms": timing.device_ms,
        "transfer_ms": timing.transfer_ms,
        "launch_ms": timing.launch_ms,
    }


def as_text(value: Any) -> Any:
    """Returns a cell's value, with a leading apostrophe if a spreadsheet would otherwise run it as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
