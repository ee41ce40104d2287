"""Writes a profile's rows as CSV."""

import csv
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hwprof.data.records import Record, Timing
from hwprof.data.table import open_table
from hwprof.errors import InputError
from hwprof.graph.graph import Tensor
from hwprof.graph.kernel import kernels_of
from hwprof.workdir import Workdir, replacing

_COLUMNS = (
    "profile", "run", "graph", "family", "scope", "source", "op", "kind", "nodes", "attributes", "inputs", "output",
    "producer", "consumer", "macs", "parameters", "latency_ms", "samples_ms", "device_ms", "transfer_ms", "launch_ms",
    "conditions", "error",
)  # fmt: skip


def export_csv(workdir: Workdir, device: str | None, out: Path) -> int:
    """Returns the number of rows written."""
    if out.suffix.lower() != ".csv":
        raise InputError(f"{out} is not the name of a CSV file. Give --out a name ending in .csv.")
    profile = workdir.choose_collected(device).name
    count = 0
    with (
        open_table(workdir.table) as table,
        replacing(out) as draft,
        draft.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, _COLUMNS)
        writer.writeheader()
        for number, (run, record) in enumerate(table.records(profile), 1):
            shared = {"profile": profile, "run": run, "graph": number, "family": record.family, "source": record.source}
            for row in _rows(record):
                writer.writerow({column: _as_text(value) for column, value in (shared | row).items()})
                count += 1
    return count


def _rows(record: Record) -> Iterator[dict[str, Any]]:
    graph = record.graph
    yield {
        "scope": "whole",
        "inputs": _shapes(graph.inputs),
        "output": _shapes(graph.outputs),
        "macs": graph.macs,
        "parameters": graph.parameters,
        "conditions": json.dumps(record.conditions) if record.conditions else None,
        "error": record.error,
        **_times(record.call),
    }
    nodes = {node.name: node for node in graph.nodes}
    timings = {kernel.nodes[0]: kernel.timing for kernel in record.kernels}
    groups = [[nodes[name] for name in kernel.nodes] for kernel in record.kernels if kernel.nodes[0] in nodes]
    for kernel in kernels_of(graph, groups):
        if timing := timings.get(kernel.name):
            yield {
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
    return " ".join("x".join(map(str, tensor.shape)) for tensor in tensors)


def _times(timing: Timing | None) -> dict[str, Any]:
    if timing is None:
        return {}
    times = {column: getattr(timing, column) for column in ("latency_ms", "device_ms", "transfer_ms", "launch_ms")}
    return times | {"samples_ms": " ".join(map(str, timing.samples_ms))}


def _as_text(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
