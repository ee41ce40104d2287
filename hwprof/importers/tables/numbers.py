"""Parses numbers and times as people write them."""

import re
from decimal import Decimal
from math import isfinite

from hwprof.errors import InputError
from hwprof.importers.tables.sheet import Sheet

# The milliseconds in each spelling of a unit.
UNITS_MS = {
    spelling: factor
    for factor, spellings in {
        1e3: "s sec secs second seconds",
        1.0: "ms msec millisecond milliseconds",
        1e-3: "us μs usec microsecond microseconds",
        1e-6: "ns nanosecond nanoseconds",
    }.items()
    for spelling in spellings.split()
}
_LONGEST_MS = 1e9
# What people write for a run that failed, in lower case. An empty cell matches too.
_FAILED = re.compile(
    r"|-+|[\u2013\u2014?]|#.*|[+-]?inf(inity)?|nan|n/?a|n\.a\.|none|null|oom|out of memory|"
    r"(fail|err|crash|time[d ]*out|unsupported).*"
)
# The digits with their points and commas, and the exponent.
_NUMBER = re.compile(r"([+-]?[\d.,]*\d[.,]?)(e[+-]?\d+)?")
# A whole number in groups of three digits, such as 1,234 or 12.345.678.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
# A space or an apostrophe between groups of three digits.
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_WITH_UNIT = re.compile(rf"(.*\d)\s*({'|'.join(UNITS_MS)})")


class Decimals:
    """Reads one file's numbers, whether its decimal mark is a point or a comma.

    A number such as "1,234" is read as a decimal. `confirm` then refuses it unless the rest of the file bears that out.
    """

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        # The marks that some number has shown to be decimal ones.
        self._decimal_marks: set[str] = set()
        # For each mark, the line and the text of the first number in which it could also separate thousands.
        self._ambiguous: dict[str, tuple[int, str]] = {}
        # The most digits in any number that has no mark.
        self._most_plain_digits = 0

    def milliseconds(self, cell: str, unit_ms: float | None, line: int) -> float | None:
        """Returns a cell's time, or None for a failed or non-positive one. A unit in the cell overrides `unit_ms`."""
        text = cell.casefold()
        if _FAILED.fullmatch(text):
            return None
        if match := _WITH_UNIT.fullmatch(text):
            text = match[1]
            unit_ms = UNITS_MS[match[2]]
        value = self.number(text, line)
        if unit_ms is None:
            raise InputError("The time has no unit. Put s, ms or us in its column's name, as in latency_ms.")
        if value * unit_ms > _LONGEST_MS:
            raise InputError(f"{cell!r} is too long for a latency. Correct it or its unit.")
        if value <= 0:
            return None
        # In decimal arithmetic, converting the unit adds no rounding error.
        return value if unit_ms == 1 else float(Decimal(repr(value)) * Decimal(repr(unit_ms)))

    def number(self, cell: str, line: int) -> float:
        """Returns the finite number in a cell, or refuses the cell."""
        text = _GROUPING_SPACE.sub("", cell.casefold().replace("−", "-"))
        if match := _NUMBER.fullmatch(text):
            exponent = match[2] or ""
            digits = self._with_point(match[1], bool(exponent), line)
            if digits is not None and isfinite(value := float(digits + exponent)):
                return value
        raise InputError(f"{cell!r} is not a number. Correct it, or leave the time of a failed run empty.")

    def _with_point(self, digits: str, has_exponent: bool, line: int) -> str | None:
        """Returns the digits as Python writes them, or None if their marks make no sense. It notes what they show."""
        marks = [character for character in digits if character in ".,"]
        if not marks:
            self._most_plain_digits = max(self._most_plain_digits, len(digits.lstrip("+-0")))
            return digits
        mark = marks[-1]
        whole, _, fraction = digits.rpartition(mark)
        if len(marks) == 1:  # As in 1,5 or 1,234.
            if _GROUPED.fullmatch(digits) and not has_exponent:
                self._ambiguous.setdefault(mark, (line, digits))
            else:
                self._decimal_marks.add(mark)
            return f"{whole}.{fraction}"
        if _GROUPED.fullmatch(digits):  # As in 1,234,567.
            self._decimal_marks.add(_other_mark(mark))
            return digits.replace(mark, "")
        if mark not in whole and _GROUPED.fullmatch(whole):  # As in 1,234.5.
            self._decimal_marks.add(mark)
            return f"{whole.replace(marks[0], '')}.{fraction}"
        return None

    def confirm(self) -> None:
        """After the last row, refuses a number that was read as a decimal but may have a thousands separator."""
        # If the table has numbers like 987 but none like 1234, then 1.234 may well mean 1234. In a comma-separated
        # file, a point is taken as a decimal mark even so.
        looks_grouped = self._most_plain_digits == 3 and self._sheet.separator != ","
        for mark, (line, digits) in self._ambiguous.items():
            is_contradicted = _other_mark(mark) in self._decimal_marks | self._ambiguous.keys()
            is_usual = (mark == "." or self._sheet.separator == ";") and not looks_grouped
            if is_contradicted or not (is_usual or mark in self._decimal_marks):
                raise self._sheet.error(
                    line,
                    f"{digits!r} could be a decimal or have a thousands separator. "
                    "Save the numbers without thousands separators, and with a decimal point.",
                )


def _other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def whole_number(cell: str, what: str) -> int:
    """Returns the whole number in a cell, which may end in .0 or .00. `what` names the cell in an error."""
    match = re.fullmatch(r"\+?(\d{1,12})([.,]0{0,2})?", _GROUPING_SPACE.sub("", cell))
    if not match:
        raise InputError(f"{what} is {cell!r}, but must be a whole number without separators. Correct it.")
    return int(match[1])
