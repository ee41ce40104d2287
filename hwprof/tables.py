"""A table of text, and its forms for a terminal, for Markdown and for a notebook."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|#&~!$:]")
# Without what ends it or splits its cell, a code span shows any name as it is.
_SAFE_IN_CODE = str.maketrans({"`": "'", "|": "¦"})


class Table(NamedTuple):
    """A table of text. `align` has < or > for each column."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str

    def lines(self) -> list[str]:
        """Returns the rows in aligned columns. Nothing is wrapped or cut, so paths and names can be copied."""
        rows = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return [
            "  ".join(
                f"{cell:{side}{width}}" for cell, side, width in zip(row, self.align, widths, strict=True)
            ).rstrip()
            for row in rows
        ]

    def markdown(self) -> str:
        """Returns the table in GitHub's Markdown. The columns that are aligned left hold names, and are set as code."""

        def cell(text: str, side: str) -> str:
            return f"`{printable(text).translate(_SAFE_IN_CODE)}`" if text and side == "<" else as_markdown(text)

        rows = [
            list(map(as_markdown, self.header)),
            [":--" if side == "<" else "--:" for side in self.align],
            *(list(map(cell, row, self.align)) for row in self.rows),
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def html(self) -> str:
        """Returns the table as HTML."""

        def row(tag: str, cells: Sequence[str]) -> str:
            sides = ["left" if side == "<" else "right" for side in self.align]
            parts = (
                f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        return f"<table><thead>{row('th', self.header)}</thead><tbody>{body}</tbody></table>"

    def without_empty_columns(self) -> "Table":
        """Returns the table without the columns in which no row has any text."""
        kept = [index for index in range(len(self.header)) if any(row[index] for row in self.rows)]
        header, *rows = ([row[index] for index in kept] for row in (self.header, *self.rows))
        return Table(header, rows, "".join(self.align[index] for index in kept))


def printable(text: str) -> str:
    """Returns the text with control characters escaped, so that names from users' files cannot steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def as_markdown(text: str) -> str:
    """Returns Markdown that shows the text as it is. A word joiner keeps an @ from notifying anyone."""
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", printable(text)).replace("@", "@&#8288;")
