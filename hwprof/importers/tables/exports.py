"""Reads hwprof's own `export`. The times come from their columns, and the rest from each graph's `packed` cell."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace

from hwprof.data.packing import AWAITED, unpack
from hwprof.data.records import SOURCES, KernelRecord, Record, Timing
from hwprof.errors import InputError
from hwprof.importers.source import Entry, Source
from hwprof.importers.tables.numbers import Decimals, whole_number
from hwprof.importers.tables.sheet import Row, Sheet
from hwprof.profile import Profile

_TIMES = ("latency_ms", "samples_ms", "device_ms", "launch_ms")
_NEEDED = {"graph", "scope", "source", "kernel", "packed", *_TIMES}


def is_header(columns: list[str]) -> bool:
    return {"profile", "run", "graph", "scope"} <= set(columns)


def read_export(sheet: Sheet) -> Source:
    if missing := _NEEDED - set(sheet.columns):
        raise sheet.error(sheet.line, f"The export lacks the column {min(missing)}. Export the table again.")
    export = _Export(sheet)
    conditions = asdict(export.profile) if export.profile else {}
    return Source(
        f"{sheet.path}, an export of hwprof",
        export.entries(),
        {name: value for name, value in conditions.items() if name != "name"},
    )


class _Export:
    """The kernels' times are read first, since a spreadsheet may have sorted the rows."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet, self._decimals = sheet, Decimals(sheet)
        self._kernels: dict[str, dict[int, Timing | None]] = defaultdict(dict)
        self.profile: Profile | None = None
        graphs, first_lines = set(), dict[str, int]()
        for line, row in sheet.rows():
            try:
                if not _is_whole(row):
                    self._kernels[row["graph"]][whole_number(row["kernel"], "kernel")] = self._timing(row, line)
                    first_lines.setdefault(row["graph"], line)
                elif row["graph"] in graphs:
                    raise InputError(f"Graph {row['graph']} occurs twice. Import each export as a file of its own.")
                else:
                    graphs.add(row["graph"])
                    self.profile = self.profile or unpack(row["packed"]).profile
            except InputError as error:
                raise sheet.error(line, error) from error
        for graph in first_lines.keys() - graphs:
            raise sheet.error(first_lines[graph], f"Graph {graph} has no `whole` row. Keep all of its rows or none.")

    def entries(self) -> Iterator[Entry | None]:
        for line, row in self._sheet.rows():
            try:
                if _is_whole(row):
                    yield self._entry(row, line)
            except InputError as error:
                raise self._sheet.error(line, error) from error

    def _entry(self, row: Row, line: int) -> Entry | None:
        profile, record, readings = unpack(row["packed"])
        if profile != self.profile:
            raise InputError("It is of another profile than the first row. Import each export as a file of its own.")
        if (source := row["source"].casefold()) not in SOURCES:
            raise InputError(f"Unknown source {row['source']!r}. Choose from: {', '.join(SOURCES)}.")
        if (call := self._timing(row, line)) is None:
            return None
        kernels = self._timed(record, row["graph"])
        return Entry(
            replace(record, call=call, kernels=kernels, source=source),
            f"graph {row['graph']} of {self._sheet.path}",
            readings,
        )

    def _timed(self, record: Record, graph: str) -> list[KernelRecord]:
        times = self._kernels.pop(graph, {})
        if times.keys() != {index for index, kernel in enumerate(record.kernels) if kernel.timing is AWAITED}:
            raise InputError(f"Graph {graph} has lost some of its kernels' rows. Keep all of its rows or none.")
        return [replace(kernel, timing=times.get(index)) for index, kernel in enumerate(record.kernels)]

    def _timing(self, row: Row, line: int) -> Timing | None:
        latency_ms, device_ms, launch_ms = (
            self._decimals.milliseconds(row[column], 1.0, line) for column in ("latency_ms", "device_ms", "launch_ms")
        )
        samples = [self._decimals.number(sample, line) for sample in row["samples_ms"].lstrip("'").split()]
        return None if latency_ms is None else Timing(latency_ms, samples or [latency_ms], device_ms, launch_ms)


def _is_whole(row: Row) -> bool:
    return row["scope"].casefold() == "whole"
