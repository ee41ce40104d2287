"""The columns of a table of times that describe no graph. Some still change what a row means."""

import hashlib
import re
from collections.abc import Collection
from typing import Any

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.serialize import graph_to_json
from hwprof.importers.tables.sheet import Row, Sheet

# The names of the columns that state a device, a precision, or another setting.
_DEVICE = re.compile(r"(device|board|hardware|platform|target|machine|chip|soc|gpu|cpu|accelerator)(_?(name|type|id))?")
_PRECISION = ("precision", "dtype", "data_type", "datatype")
_SETTING = re.compile(r"(n|num_?)?threads|runtime|backend|framework|(execution_)?provider|delegate|power_mode")
# A column whose name has only these words tells of one sample or of its result, so it may differ for one graph.
_HARMLESS_WORD = re.compile(
    r"(unnamed|id|idx|index|row|no|nr|number|name|label|model|arch|layer|node|run|trial|repeat|repetition|rep|iter|"
    r"iteration|sample|seed|date|datetime|timestamp|note|comment|remark|description|status|count|min|max|mean|avg|"
    r"average|median|std|stdev|stddev|var|variance|fps|throughput|time|latency|duration|energy|peak|memory|temp|"
    r"temperature|accuracy|acc|top|in|ms|us|ns|s|mb|mj|c)s?|(p|top)?\d+"
)
_MOST_VALUES_NAMED = 5
_PRECISION_SPELLINGS = {
    spelling: name
    for name, spellings in {
        "float32": "fp32 f32 float",
        "float16": "fp16 f16 half",
        "bfloat16": "bf16",
        "tf32": "",
        "int8": "i8 uint8 u8",
    }.items()
    for spelling in (name, *spellings.split())
}


class OtherColumns:
    """Keeps to the rows of the named device, and refuses a table that mixes conditions.

    Args:
        sheet: The table.
        read: The columns that give the graph and the time.
        device: The name of the profile.

    Attributes:
        conditions: The fields of its profile that the table states.
        reported: The one value of each other column that names a device or a setting.
        unread: The columns that neither choose rows nor describe the profile.
    """

    def __init__(self, sheet: Sheet, read: Collection[str], device: str) -> None:
        others = [name for name in sheet.columns if name and name not in read]
        devices = [name for name in others if _DEVICE.fullmatch(name)]
        settings = [name for name in others if name in _PRECISION or _SETTING.fullmatch(name)]
        self._device = _normalised(device)
        # The columns that choose the rows: those that list the named device among others. Until they are known, every
        # row counts as the device's.
        self._device_columns: list[str] = []
        for column, values in self._values(sheet, devices).items():
            if len(values) > 1 and self._device in values:
                self._device_columns.append(column)
        self.conditions: dict[str, Any] = {}
        self.reported: dict[str, str] = {}
        self._read_conditions(sheet, devices, settings)
        used = [*self._device_columns, *(_PRECISION if "precision" in self.conditions else ())]
        self.unread = [name for name in others if name not in used]
        # These could change what a row means, for all that hwprof knows.
        self._unknown_columns = [name for name in others if name not in devices + settings and not _is_harmless(name)]
        # The line, and the cells in the unknown columns, of the first row of each graph, by the graph's hash.
        self._first_rows: dict[bytes, tuple[int, list[str]]] = {}

    def _read_conditions(self, sheet: Sheet, devices: list[str], settings: list[str]) -> None:
        """Fills `conditions` and `reported` from these columns, each of which must have only one value."""
        for column, values in self._values(sheet, devices + settings).items():
            if len(values) > 1:
                shown = ", ".join(list(values.values())[:_MOST_VALUES_NAMED])
                cure = "Name one of them with --device, or split" if column in devices else "Split"
                raise InputError(
                    f"{sheet.path}: the column {column} has several values ({shown}), "
                    f"whose times must not share a profile. {cure} the table, and import each part under its own name."
                )
            value = next(iter(values), "")
            if column in _PRECISION and value in _PRECISION_SPELLINGS:
                self.conditions["precision"] = _PRECISION_SPELLINGS[value]
            elif value:
                self.reported[column] = value

    def is_of_device(self, row: Row) -> bool:
        """Returns whether the row is of the named device. In a table of one device, every row is."""
        return all(_normalised(row[column]) == self._device for column in self._device_columns)

    def require_unambiguous(self, row: Row, line: int, graph: Graph) -> None:
        """Refuses a row that only an unread column tells from an earlier one."""
        if not self._unknown_columns:
            return
        cells = [row[column].casefold() for column in self._unknown_columns]
        key = hashlib.blake2b(graph_to_json(graph).encode(), digest_size=16).digest()
        first_line, first_cells = self._first_rows.setdefault(key, (line, cells))
        for column, cell, first_cell in zip(self._unknown_columns, cells, first_cells, strict=True):
            if cell != first_cell:
                raise InputError(
                    f"It has the same graph as line {first_line}, but another value in the column {column}, which "
                    "hwprof does not read. Split the table by that column, or delete it if it changes nothing."
                )

    def _values(self, sheet: Sheet, columns: list[str]) -> dict[str, dict[str, str]]:
        """Returns each column's different values among the device's rows: as written, by their normalised form."""
        if not columns:
            return {}
        values: dict[str, dict[str, str]] = {column: {} for column in columns}
        for _, row in sheet.rows():
            if self.is_of_device(row):
                for column in columns:
                    values[column].setdefault(_normalised(row[column]), row[column] or "an empty cell")
        return values


def _is_harmless(column: str) -> bool:
    return all(_HARMLESS_WORD.fullmatch(word) for word in column.split("_"))


def _normalised(text: str) -> str:
    return re.sub(r"[\s_-]", "", text.casefold())
