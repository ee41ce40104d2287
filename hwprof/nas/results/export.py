"""Writes a search's journal as CSV."""

import csv
from pathlib import Path
from typing import Any

from hwprof.data.export import as_text
from hwprof.data.workdir import Workdir
from hwprof.errors import InputError
from hwprof.nas.objectives import ENERGIES
from hwprof.nas.results.journal import FILE_NAME, Journal, Refusal, Trial, read_journal

# The details of a task's scores follow these, each in a column of its own.
_COLUMNS = (
    "step",
    "stage",
    "architecture",
    "accuracy",
    "energy",
    "latency_ms",
    "source",
    "measured_ms",
    "macs",
    "parameters",
    "updates",
    "repeat",
    "seconds",
    "onnx",
    "parent",
    "error",
)


def export_run(workdir: Workdir, run: str, out: Path) -> int:
    """Writes the search named `run` to `out`, and returns the number of rows.

    There is a row for each training, and for each network that was refused or failed.
    """
    runs = sorted(path.parent.name for path in workdir.searches.glob(f"*/{FILE_NAME}"))
    if run not in runs:
        cure = f"Choose --run from: {', '.join(runs)}." if runs else "Run `hwprof search`, or give its --workdir."
        raise InputError(f"{workdir.root} has no search {run!r}. {cure}")
    rows = _rows(read_journal(workdir.searches / run))
    columns = dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)])
    with out.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()
        for step, row in enumerate(rows, 1):
            writer.writerow({name: as_text(value) for name, value in row.items()} | {"step": step})
    return len(rows)


def _rows(journal: Journal) -> list[dict[str, Any]]:
    energy = ENERGIES[journal.settings["--energy"]]
    measured_ms = journal.measured_ms
    rows: list[dict[str, Any]] = []
    for entry in journal.entries:
        if isinstance(entry, Trial):
            rows.append(
                {
                    **{name: getattr(entry, name) for name in _COLUMNS if hasattr(entry, name)},
                    **entry.details,
                    "energy": energy(entry),
                    "source": journal.settings["source"],
                    "measured_ms": measured_ms.get(entry.onnx),
                    "stage": "finalist" if entry.final else "candidate",
                }
            )
        elif isinstance(entry, Refusal):
            stage = "failed" if entry.failed else "refused"
            rows.append({"stage": stage, "architecture": entry.architecture, "error": entry.problem})
    return rows
