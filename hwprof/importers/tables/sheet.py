"""Reads a table as a spreadsheet saves it: any common separator, with titles and empty rows."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import TextIO

from hwprof.errors import InputError
from hwprof.importers.tables import workbook

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
# In characters. An export has a whole graph in one cell.
_LONGEST_CELL = 1 << 24
_UNREADABLE_SUFFIXES = (".xls", ".ods", ".numbers")

# The cells of a row, by the names of their columns.
Row = Mapping[str, str]


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens a UTF-8 file, or a workbook as CSV. Errors in reading it become an `InputError` that names the file."""
    csv.field_size_limit(_LONGEST_CELL)
    if path.suffix.lower() in _UNREADABLE_SUFFIXES:
        raise InputError(f"{path} is a spreadsheet in a format that is not read. Save it as .xlsx or as CSV.")
    try:
        if path.suffix.lower() in workbook.SUFFIXES:
            yield StringIO(workbook.workbook_text(path))
        else:
            with path.open(encoding="utf-8-sig", newline="") as file:
                yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the name.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table ({error}). Save it again as CSV.") from error


def column_name(cell: str) -> str:
    """Returns a header cell in its normal form: both "Latency (ms)" and "latency_ms" give latency_ms."""
    return "_".join(re.findall(r"[^\W_]+", cell.casefold()))


@dataclass(frozen=True)
class Sheet:
    """A table in a file, whose rows can be read any number of times.

    Attributes:
        path: The file.
        separator: The character between its cells.
        line: The line of its header, counted from 1.
        columns: The header's cells, as `column_name` gives them.
    """

    path: Path
    separator: str
    line: int
    columns: list[str]

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Yields each row with the line that it begins on. It refuses a table that has no rows."""
        found = False
        with open_text(self.path) as file:
            reader = csv.reader(islice(file, self.line, None), delimiter=self.separator, skipinitialspace=True)
            width = len(self.columns)
            lines_read = 0  # A quoted cell can span several lines.
            for cells in reader:
                line = self.line + lines_read + 1
                lines_read = reader.line_num
                cells = [cell.strip() for cell in cells]
                if self._has_no_data(cells):
                    continue
                if any(cells[width:]):
                    cure = "Quote any cell that has the separator in it, such as a decimal comma."
                    raise self.error(line, f"It has more cells than the header. {cure}")
                found = True
                yield line, dict(zip(self.columns, cells + [""] * (width - len(cells)), strict=False))
        if not found:
            raise self.error(self.line, "No rows follow the header. Add some.")

    def _has_no_data(self, cells: list[str]) -> bool:
        """Returns whether a row is empty, a Markdown rule, heading or fence, or a repeat of the header."""
        if not any(cell.strip("-:") for cell in cells) or cells[0].startswith(("# ", "```")):
            return True
        return len(cells) > 1 and all(
            column_name(cell) == name for cell, name in zip(cells, self.columns, strict=False)
        )

    def error(self, line: int, problem: object) -> InputError:
        """Returns an error that names the file and the line."""
        return InputError(f"{self.path}, line {line}: {problem}")

    def column(self, *spellings: str) -> str | None:
        """Returns the column that has any of these names, or None. It refuses a table that has several."""
        found = [name for name in self.columns if name in spellings]
        if len(found) > 1:
            raise self.error(self.line, f"The columns {' and '.join(found)} say the same. Rename or delete one.")
        return found[0] if found else None


def find_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """Returns the table under the first line whose cells pass `is_header`, or None if no early line does."""
    with open_text(path) as file:
        for line, text in enumerate(islice(file, _MOST_TITLE_LINES), 1):
            for separator in _SEPARATORS:
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
                columns = [column_name(cell) for cell in cells]
                if len(columns) > 1 and is_header(columns):
                    while not columns[-1]:
                        columns.pop()
                    return Sheet(path, separator, line, columns)
    return None
