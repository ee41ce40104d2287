"""Tables of times: one row for each model file, or for each single operator."""

import re
from collections.abc import Iterator

from hwprof.data.records import KernelRecord, Record
from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.importers.source import Entry, Reading, Source, single_timing
from hwprof.importers.tables.model_columns import MODEL, ModelColumns
from hwprof.importers.tables.numbers import UNITS_MS, Decimals
from hwprof.importers.tables.operator_columns import OPERATOR, OperatorColumns
from hwprof.importers.tables.other_columns import OtherColumns
from hwprof.importers.tables.sheet import Sheet

# In order of preference. A table of `device` times leaves out the transfers.
_TIMES = ("latency", "median_latency", "inference_time", "time", "duration", "device", "device_time")
_TIME_COLUMN = re.compile(rf"({'|'.join(_TIMES)})(?:_?(?:in_)?({'|'.join(UNITS_MS)}))?")


def is_header(columns: list[str]) -> bool:
    return any(name in (*MODEL, *OPERATOR) for name in columns) and bool(_time_columns(columns))


def _time_columns(columns: list[str]) -> list[re.Match[str]]:
    matches = [match for name in columns if (match := _TIME_COLUMN.fullmatch(name)) and name != "device"]
    return [match for match in matches if _rank(match) == min(map(_rank, matches))]


def _rank(match: re.Match[str]) -> int:
    return _TIMES.index(match[1])


def read_table(sheet: Sheet, reading: Reading) -> Source:
    times = _time_columns(sheet.columns)
    time = sheet.column(*(match[0] for match in times)) or ""
    lone = bool(sheet.column(*OPERATOR))
    graphs = OperatorColumns(sheet) if lone else ModelColumns(sheet, reading)
    others = OtherColumns(sheet, {time, *graphs.names}, reading.device)
    if others.unread:
        reading.warnings.append(f"{sheet.path}: these columns were not read: {', '.join(others.unread)}.")
    device_only = lone or reading.device_times or times[0][1].startswith("device")

    def entries() -> Iterator[Entry | None]:
        decimals, unit_ms = Decimals(sheet), UNITS_MS.get(times[0][2])
        of_other_devices = []
        for line, row in sheet.rows():
            if not others.is_of_device(row):
                of_other_devices.append(line)
                continue
            try:
                if (latency_ms := decimals.milliseconds(row[time], unit_ms, line)) is None:
                    yield None
                    continue
                others.require_unambiguous(row, line, graph := graphs.graph(row))
                origin = f"{graphs.label(row)} in line {line} of {sheet.path}"
                yield Entry(_record(graph, latency_ms, lone, device_only), origin)
            except InputError as error:
                raise sheet.error(line, error) from error
        decimals.confirm()
        if of_other_devices:
            count = f"{len(of_other_devices)} rows of other devices than {reading.device}"
            reading.warnings.append(f"{sheet.path}: {count} were left out, from line {of_other_devices[0]} on.")

    columns = [name for name in sheet.columns if name and name not in others.unread]
    description = f"{sheet.path}, a table of {'operators' if lone else 'models'} with the columns {', '.join(columns)}"
    return Source(description, entries(), others.conditions, others.reported)


def _record(graph: Graph, latency_ms: float, lone: bool, device_only: bool) -> Record:
    names = tuple(node.name for node in graph.nodes)
    kernels = [KernelRecord(names, single_timing(latency_ms, device_only=False))] if lone else []
    family = "operator" if lone else "model"
    return Record(graph, family, lone, single_timing(latency_ms, device_only), kernels, source="imported")
