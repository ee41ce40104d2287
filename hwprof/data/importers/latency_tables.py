"""Tables of times: one row for each model file, or for each single operator."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from hwprof.data.importers.numbers import UNITS_MS, Decimals, whole_number
from hwprof.data.importers.operators import OPERATOR, OperatorColumns
from hwprof.data.importers.sheet import Row, Sheet
from hwprof.data.importers.source import Entry, Reading, Source, single_timing
from hwprof.data.records import KernelRecord, Record
from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.sizes import parse_shapes

_MODEL = ("model", "model_path", "model_file", "onnx", "file", "network")
# In order of preference. A table of `device` times leaves out the transfers.
_TIMES = ("latency", "median_latency", "inference_time", "time", "duration", "device", "device_time")
_TIME_COLUMN = re.compile(rf"({'|'.join(_TIMES)})(?:_?(?:in_)?({'|'.join(UNITS_MS)}))?")


def is_header(columns: list[str]) -> bool:
    return any(name in (*_MODEL, *OPERATOR) for name in columns) and bool(_time_columns(columns))


def _time_columns(columns: list[str]) -> list[re.Match[str]]:
    matches = [match for name in columns if (match := _TIME_COLUMN.fullmatch(name)) and name != "device"]
    return [match for match in matches if _rank(match) == min(map(_rank, matches))]


def _rank(match: re.Match[str]) -> int:
    return _TIMES.index(match[1])


def read_table(sheet: Sheet, reading: Reading) -> Source:
    times = _time_columns(sheet.columns)
    time = sheet.column(*(match[0] for match in times)) or ""
    graph_of: Callable[[Row], Graph]
    if lone := bool(sheet.column(*OPERATOR)):
        operators = OperatorColumns(sheet)
        graph_of, used = operators.graph, operators.names
    else:
        model, shape = sheet.column(*_MODEL) or "", sheet.column("shape", "shapes")
        batch = sheet.column("batch", "batch_size")
        used = {model, shape or "", batch or ""}

        def graph_of(row: Row) -> Graph:
            if not row[model]:
                raise InputError("It names no model. Give the path of an ONNX file.")
            shapes = parse_shapes(re.findall(r"\S[^=]*=\S+|\S+", row[shape].lstrip("'"))) if shape else None
            graph = reading.model(sheet.path.parent / Path(row[model].replace("\\", "/")), shapes).graph
            if batch and row[batch] and (whole_number(row[batch], batch),) not in [t.shape[:1] for t in graph.inputs]:
                raise InputError(f"The model is not at batch {row[batch]}. Set its sizes in a column named shape.")
            return graph

    if ignored := [name for name in sheet.columns if name and name != time and name not in used]:
        reading.warnings.append(f"{sheet.path}: these columns were not read: {', '.join(ignored)}.")
    device_only = lone or reading.device_times or times[0][1].startswith("device")

    def entries() -> Iterator[Entry | None]:
        decimals, unit_ms = Decimals(sheet), UNITS_MS.get(times[0][2])
        for line, row in sheet.rows():
            try:
                latency_ms = decimals.milliseconds(row[time], unit_ms, line)
                yield None if latency_ms is None else Entry(_record(graph_of(row), latency_ms, lone, device_only))
            except InputError as error:
                raise sheet.error(line, error) from error
        decimals.confirm()

    return Source(entries())


def _record(graph: Graph, latency_ms: float, lone: bool, device_only: bool) -> Record:
    names = tuple(node.name for node in graph.nodes)
    kernels = [KernelRecord(names, single_timing(latency_ms, device_only=False))] if lone else []
    family = "operator" if lone else "model"
    return Record(graph, family, lone, single_timing(latency_ms, device_only), kernels, source="imported")
