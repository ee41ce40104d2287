"""The list of several models' results, which also is a table."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from hwprof.data.export import as_text
from hwprof.errors import HwprofError
from hwprof.extras import require_extra
from hwprof.graph.sizes import format_sizes
from hwprof.tables import Table
from hwprof.units import megabytes, milliseconds

# The columns that come last, in this order.
_TEXT_COLUMNS = ("problems", "warnings", "error")
# The columns of the short table, with the form of their cells.
_SHOWN = {
    "latency_ms": milliseconds,
    "low_ms": milliseconds,
    "high_ms": milliseconds,
    "memory_bytes": megabytes,
    "slowdown": "{:+.1%}".format,
}
_MOST_ERROR_CHARACTERS = 100


class _HasRow(Protocol):
    def row(self) -> dict[str, Any]: ...


_Result = TypeVar("_Result", bound=_HasRow | HwprofError)


class Results(list[_Result]):
    """A list with a result for each model, or the error that took its place. A notebook shows it as a short table."""

    def to_pandas(self) -> Any:
        """Returns a DataFrame with a row for each entry. That of a failed model has only its names and its `error`."""
        return data_frame(*self._columns_and_rows())

    def to_csv(self) -> str:
        """Returns the same table as CSV, fastest first."""
        columns, rows = self._columns_and_rows()
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(as_text, columns))
        for row in sorted(rows, key=lambda row: row.get("latency_ms", float("inf"))):
            writer.writerow(as_text(row.get(column)) for column in columns)
        return text.getvalue()

    def __repr__(self) -> str:
        return "\n".join(self.table().lines()) if self else "[]"

    def _repr_html_(self) -> str:
        return self.table().html()

    def table(self) -> Table:
        """Returns the short table."""
        rows = []
        for entry in self:
            row = _row_of(entry)
            names = [row["model"], row["device"], format_axes(getattr(entry, "axes", {})), row.get("source", "")]
            numbers = ["" if row.get(column) is None else form(row[column]) for column, form in _SHOWN.items()]
            warnings = str(len(getattr(entry, "warnings", ())) or "")
            error = row.get("error", "")[:_MOST_ERROR_CHARACTERS]
            rows.append([*names, *numbers, row.get("verdict") or "", warnings, error])
        header = ["model", "device", "sizes", "source", "ms", "low", "high", "memory", "change", "limit", "warnings"]
        return Table([*header, "error"], rows, "<<<<>>>>><><").without_empty_columns()

    def _columns_and_rows(self) -> tuple[list[str], list[dict[str, Any]]]:
        rows = [_row_of(entry) for entry in self]
        axes = [axis_column(axis) for entry in self for axis in getattr(entry, "axes", {})]
        found = [column for row in rows for column in row if column not in _TEXT_COLUMNS]
        return list(dict.fromkeys(["model", "device", *axes, "latency_ms", *found, *_TEXT_COLUMNS])), rows


def data_frame(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Any:
    """Returns a pandas DataFrame."""
    require_extra("notebook", "pandas")
    import pandas

    return pandas.DataFrame(list(rows), columns=columns)


class _HasSlowState(Protocol):
    @property
    def sustained_ms(self) -> float | None: ...
    @property
    def disturbed_ms(self) -> float | None: ...
    @property
    def disturbed_share(self) -> float: ...


def slow_state_lines(result: _HasSlowState) -> list[str]:
    """Returns a line with the latency in the device's slow state, if it has one."""
    if result.sustained_ms is not None:
        sustained = milliseconds(result.sustained_ms)
        return [f"  The load itself slows the device, as throttling does: {sustained} ms sustained"]
    if result.disturbed_ms is None:
        return []
    share = f"{result.disturbed_share:.0%} of the time"
    return [f"  {milliseconds(result.disturbed_ms)} ms while the device is disturbed, as it was for {share}"]


def verdict_line(problems: Sequence[str]) -> str:
    """Returns the line that says whether a model meets its limits."""
    return f"FAIL: {'; '.join(problems)}." if problems else "PASS"


def axis_column(axis: str) -> str:
    """Returns the name of the column for an axis that is swept. It cannot be that of another column."""
    return f"axis_{axis}"


def format_axes(axes: Mapping[str, int]) -> str:
    """Returns sizes as text like "batch=8 sequence=128"."""
    return " ".join(f"{axis}={size}" for axis, size in axes.items())


def format_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    """Returns the inputs' shapes as text like "image=1x3x224x224"."""
    return " ".join(f"{name}={format_sizes(shape)}" for name, shape in shapes.items())


def _row_of(entry: _HasRow | HwprofError) -> dict[str, Any]:
    row = {"error": str(entry)} if isinstance(entry, HwprofError) else entry.row()
    axes = {axis_column(axis): size for axis, size in getattr(entry, "axes", {}).items()}
    return {"model": getattr(entry, "model", ""), "device": getattr(entry, "device", ""), **axes, **row}
