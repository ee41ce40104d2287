"""Reads the table in an Excel workbook, as the text that saving it as CSV would give."""

import csv
import io
import warnings
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from zipfile import ZipFile

from hwprof.errors import InputError

SUFFIXES = (".xlsx", ".xlsm")
_MOST_BYTES = 1 << 30


def workbook_text(path: Path) -> str:
    """Returns the one visible sheet that has numbers, as CSV. A formula gives the value that was saved with it."""
    status = path.stat()
    return _text(path.resolve(), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _text(path: Path, changed_ns: int, size: int) -> str:
    """Does the conversion. The last two arguments keep the cache from answering for a file that was saved anew."""
    try:
        sheets = _visible_sheets(path)
    except InputError:
        raise
    except Exception as error:  # openpyxl's errors share no narrower class.
        raise InputError(f"{path} is damaged, or is no Excel workbook ({error}). Save it again, or as CSV.") from error
    tables = [name for name, rows in sheets.items() if any(type(cell) in (int, float) for row in rows for cell in row)]
    if len(tables) > 1:
        raise InputError(f"{path} has numbers on several sheets ({', '.join(tables)}). Save each as a file of its own.")
    rows = sheets[tables[0]] if tables else next(iter(sheets.values()), [])
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _visible_sheets(path: Path) -> dict[str, list[tuple[object, ...]]]:
    """Returns the rows of each visible sheet, by its title."""
    from openpyxl import load_workbook

    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
            raise InputError(f"{path} unpacks to over {_MOST_BYTES >> 30} GB, which is the limit. Save it as CSV.")
    with warnings.catch_warnings(action="ignore"), closing(load_workbook(path, read_only=True, data_only=True)) as book:
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in visible:
            sheet.reset_dimensions()  # Some programs store a wrong size, at which reading would stop.
        return {sheet.title: list(sheet.values) for sheet in visible}
