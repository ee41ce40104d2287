"""Reads the CSV of `hwprof export`. The times come from their columns, and the rest from each graph's `packed` cell."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace

from hwprof.data.packing import TIME_IN_OTHER_ROW, unpack
from hwprof.data.records import SOURCES, KernelRecord, Record, Timing
from hwprof.errors import InputError
from hwprof.importers.base import Entry, Measurements
from hwprof.importers.tables.numbers import Decimals, whole_number
from hwprof.importers.tables.sheet import Row, Sheet
from hwprof.profile import Profile

_NEEDED_COLUMNS = {"graph", "scope", "source", "kernel", "packed", "latency_ms", "samples_ms", "device_ms", "launch_ms"}


def is_header(columns: list[str]) -> bool:
    """Returns whether these are the columns of an export."""
    return {"profile", "run", "graph", "scope"} <= set(columns)


def read_export(sheet: Sheet) -> Measurements:
    """Returns the records of an export, with the conditions of the profile that it came from."""
    if missing := _NEEDED_COLUMNS - set(sheet.columns):
        raise sheet.error(sheet.line, f"The export lacks the column {min(missing)}. Export the table again.")
    export = _Export(sheet)
    conditions = asdict(export.profile) if export.profile else {}
    conditions.pop("name", None)
    return Measurements(f"{sheet.path}, an export of hwprof", export.entries(), conditions)


class _Export:
    """Reads an export in two passes, since a spreadsheet may have sorted its rows: the kernels, then the graphs.

    `profile` is that of its first graph.
    """

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._decimals = Decimals(sheet)
        # By the cell in the column `graph`, and then by the kernel's index.
        self._kernel_times: dict[str, dict[int, Timing | None]] = defaultdict(dict)
        self.profile: Profile | None = None
        self._read_kernel_times()

    def _read_kernel_times(self) -> None:
        """Makes the first pass, which also checks that each graph has exactly one `whole` row."""
        graphs = set()
        first_kernel_lines: dict[str, int] = {}
        for line, row in self._sheet.rows():
            graph = row["graph"]
            try:
                if not _is_whole(row):
                    timing = self._timing(row, line)
                    self._kernel_times[graph][whole_number(row["kernel"], "kernel")] = timing
                    first_kernel_lines.setdefault(graph, line)
                elif graph in graphs:
                    raise InputError(f"Graph {graph} occurs twice. Import each export as a file of its own.")
                else:
                    graphs.add(graph)
                    if self.profile is None:
                        self.profile = unpack(row["packed"]).profile
            except InputError as error:
                raise self._sheet.error(line, error) from error
        for graph, line in first_kernel_lines.items():
            if graph not in graphs:
                raise self._sheet.error(line, f"Graph {graph} has no `whole` row. Keep all of its rows or none.")

    def entries(self) -> Iterator[Entry | None]:
        """Makes the second pass, and yields an entry for each graph, or None for one that failed."""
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
        source = row["source"].casefold()
        if source not in SOURCES:
            raise InputError(f"Unknown source {row['source']!r}. Choose from: {', '.join(SOURCES)}.")
        call = self._timing(row, line)
        if call is None:
            return None
        record = replace(record, call=call, kernels=self._timed_kernels(record, row["graph"]), source=source)
        return Entry(record, origin=f"graph {row['graph']} of {self._sheet.path}", probe_readings=readings)

    def _timed_kernels(self, record: Record, graph: str) -> list[KernelRecord]:
        """Returns an unpacked record's kernels with the times from their rows."""
        times = self._kernel_times.pop(graph, {})
        expected = {index for index, kernel in enumerate(record.kernels) if kernel.timing is TIME_IN_OTHER_ROW}
        if times.keys() != expected:
            raise InputError(f"Graph {graph} has lost some of its kernels' rows. Keep all of its rows or none.")
        return [KernelRecord(kernel.nodes, times.get(index)) for index, kernel in enumerate(record.kernels)]

    def _timing(self, row: Row, line: int) -> Timing | None:
        latency_ms = self._decimals.milliseconds(row["latency_ms"], unit_ms=1.0, line=line)
        device_ms = self._decimals.milliseconds(row["device_ms"], unit_ms=1.0, line=line)
        launch_ms = self._decimals.milliseconds(row["launch_ms"], unit_ms=1.0, line=line)
        samples = [self._decimals.number(sample, line) for sample in row["samples_ms"].lstrip("'").split()]
        if latency_ms is None:
            return None
        return Timing(latency_ms, samples or [latency_ms], device_ms=device_ms, launch_ms=launch_ms)


def _is_whole(row: Row) -> bool:
    return row["scope"].casefold() == "whole"
