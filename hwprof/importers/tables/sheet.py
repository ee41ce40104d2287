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

SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
_LONGEST_CELL = 1 << 24

Row = Mapping[str, str]


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    csv.field_size_limit(_LONGEST_CELL)
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a spreadsheet in a format that is not read. Save it as .xlsx or as CSV.")
    try:
        is_workbook = path.suffix.lower() in workbook.SUFFIXES
        with (
            StringIO(workbook.workbook_text(path))
            if is_workbook
            else path.open(encoding="utf-8-sig", newline="") as file
        ):
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the name.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table ({error}). Save it again as CSV.") from error


def column_name(cell: str) -> str:
    """Both "Latency (ms)" and "latency_ms" give latency_ms."""
    return "_".join(re.findall(r"[^\W_]+", cell.casefold()))


@dataclass(frozen=True)
class Sheet:
    """`line` is that of the header."""

    path: Path
    separator: str
    line: int
    columns: list[str]

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each row's line, and its cells by column."""
        found = False
        with open_text(self.path) as file:
            reader = csv.reader(islice(file, self.line, None), delimiter=self.separator, skipinitialspace=True)
            width, ended = len(self.columns), 0
            for cells in reader:
                line, ended = self.line + ended + 1, reader.line_num
                cells = [cell.strip() for cell in cells]
                if (
                    not any(cell.strip("-:") for cell in cells)
                    or cells[0].startswith(("# ", "```"))
                    or self._repeats_header(cells)
                ):
                    continue
                if any(cells[width:]):
                    cure = "Quote any cell that has the separator in it, such as a decimal comma."
                    raise self.error(line, f"It has more cells than the header. {cure}")
                found = True
                yield line, dict(zip(self.columns, cells + [""] * (width - len(cells)), strict=False))
        if not found:
            raise self.error(self.line, "No rows follow the header. Add some.")

    def _repeats_header(self, cells: list[str]) -> bool:
        return (
            all(column_name(cell) == name for cell, name in zip(cells, self.columns, strict=False)) and len(cells) > 1
        )

    def error(self, line: int, problem: object) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def column(self, *spellings: str) -> str | None:
        """The one column that has any of these names."""
        found = [name for name in self.columns if name in spellings]
        if len(found) > 1:
            raise self.error(self.line, f"The columns {' and '.join(found)} say the same. Rename or delete one.")
        return found[0] if found else None


def find_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    with open_text(path) as file:
        for line, text in enumerate(islice(file, _MOST_TITLE_LINES), 1):
            for separator in SEPARATORS:
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
                if len(cells) > 1 and is_header(columns := list(map(column_name, cells))):
                    while not columns[-1]:
                        columns.pop()
                    return Sheet(path, separator, line, columns)
    return None
