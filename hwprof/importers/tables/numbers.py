"""Numbers and times as people write them."""

import re
from decimal import Decimal
from math import isfinite

from hwprof.errors import InputError
from hwprof.importers.tables.sheet import Sheet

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
_FAILED = re.compile(r"|-+|[\u2013\u2014?]|#.*|[+-]?inf(inity)?|nan|n/?a|n\.a\.|none|null|oom|out of memory|"
                     r"(fail|err|crash|time[d ]*out|unsupported).*")  # fmt: skip
_NUMBER = re.compile(r"([+-]?[\d.,]*\d[.,]?)(e[+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_WITH_UNIT = re.compile(rf"(.*\d)\s*({'|'.join(UNITS_MS)})")


class Decimals:
    """Reads one file's numbers. "1,234" counts as a decimal; `confirm` refuses it unless the file bears that out."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._certain: set[str] = set()
        self._doubtful: dict[str, tuple[int, str]] = {}
        self._whole_digits = 0

    def milliseconds(self, cell: str, unit_ms: float | None, line: int) -> float | None:
        """None for a failed or non-positive time."""
        text = cell.casefold()
        if _FAILED.fullmatch(text):
            return None
        if match := _WITH_UNIT.fullmatch(text):
            text, unit_ms = match[1], UNITS_MS[match[2]]
        value = self.number(text, line)
        if unit_ms is None:
            raise InputError("The time has no unit. Put s, ms or us in its column's name, as in latency_ms.")
        if value * unit_ms > _LONGEST_MS:
            raise InputError(f"{cell!r} is too long for a latency. Correct it or its unit.")
        return float(Decimal(repr(value)) * Decimal(repr(unit_ms))) if value > 0 else None

    def number(self, cell: str, line: int) -> float:
        match = _NUMBER.fullmatch(_GROUPING_SPACE.sub("", cell.casefold().replace("−", "-")))
        digits = self._with_point(match[1], bool(match[2]), line) if match else None
        if match is None or digits is None or not isfinite(value := float(digits + (match[2] or ""))):
            raise InputError(f"{cell!r} is not a number. Correct it, or leave the time of a failed run empty.")
        return value

    def _with_point(self, digits: str, has_exponent: bool, line: int) -> str | None:
        marks = [character for character in digits if character in ".,"]
        if not marks:
            self._whole_digits = max(self._whole_digits, len(digits.lstrip("+-0")))
            return digits
        mark = marks[-1]
        whole, _, fraction = digits.rpartition(mark)
        if len(marks) == 1:
            if _GROUPED.fullmatch(digits) and not has_exponent:
                self._doubtful.setdefault(mark, (line, digits))
            else:
                self._certain.add(mark)
            return f"{whole}.{fraction}"
        if _GROUPED.fullmatch(digits):
            self._certain |= {".", ","} - {mark}
            return digits.replace(mark, "")
        if mark not in whole and _GROUPED.fullmatch(whole):
            self._certain.add(mark)
            return f"{whole.replace(marks[0], '')}.{fraction}"
        return None

    def confirm(self) -> None:
        for mark, (line, digits) in self._doubtful.items():
            other = "," if mark == "." else "."
            # Beside 987, but no 1234, a 1.234 looks like grouping. Only plain CSV is taken at its word.
            looks_grouped = self._whole_digits == 3 and self._sheet.separator != ","
            usual = (mark == "." or self._sheet.separator == ";") and not looks_grouped
            if other in self._certain | self._doubtful.keys() or not (usual or mark in self._certain):
                raise self._sheet.error(
                    line,
                    f"{digits!r} could be a decimal or have a thousands separator. "
                    "Save the numbers without thousands separators, and with a decimal point.",
                )


def whole_number(cell: str, what: str) -> int:
    if not (match := re.fullmatch(r"\+?(\d{1,12})([.,]0{0,2})?", _GROUPING_SPACE.sub("", cell))):
        raise InputError(f"{what} is {cell!r}, but must be a whole number without separators. Correct it.")
    return int(match[1])
