"""What the commands print. Results go to standard output; progress, warnings and errors to standard error."""

import functools
import json
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import typer

from hwprof.budget import Progress
from hwprof.cli.stopping import stops_as_interrupts
from hwprof.errors import HwprofError
from hwprof.units import milliseconds

if TYPE_CHECKING:
    from hwprof.predictors.prediction import Prediction
    from hwprof.profiler.timing.summary import Measurement

NO = 3
_INTERRUPTED = 130
_LOG_INTERVAL_S = 15


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            with stops_as_interrupts():
                command(**options)
        except BrokenPipeError:
            raise
        except (HwprofError, OSError) as cause:
            error = cause if isinstance(cause, HwprofError) else _of_the_system(cause)
            print_error(str(error))
            if options["as_json"]:
                print_json({"error": str(error)})
            raise typer.Exit(error.exit_status) from None
        except KeyboardInterrupt as stop:
            print(printable(" ".join(["Stopped.", *getattr(stop, "__notes__", ())])), file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None

    return run


def _of_the_system(error: OSError) -> HwprofError:
    """Scratch files can meet a full disk anywhere."""
    what = f"use {error.filename}" if error.filename else "read or write a file"
    return HwprofError(
        f"Cannot {what}: {error.strerror or error}. Check permissions and free space, also in the temporary folder."
    )


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


class PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def say(text: str = "") -> None:
    print(printable(text))


def say_slow_state(result: "Prediction | Measurement") -> None:
    """Says what the device's slow state costs, if it has one."""
    if result.sustained_ms is not None:
        say(f"  The load itself slows the device, as throttling does: {milliseconds(result.sustained_ms)} ms sustained")
    elif result.disturbed_ms is not None:
        share = f"{result.disturbed_share:.0%} of the time"
        say(f"  {milliseconds(result.disturbed_ms)} ms while the device is disturbed, as it was for {share}")


def print_error(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)


def error_entry(model: str, error: HwprofError) -> dict[str, Any]:
    """Reports one bad model among several, and gives its entry for the JSON list."""
    print_error(str(error) if model in str(error) else f"{model}: {error}")
    return {"model": model, "error": str(error)}


def print_warnings(messages: Iterable[str]) -> None:
    sys.stdout.flush()
    for message in messages:
        print(f"Warning: {printable(message)}", file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=asdict))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> None:
    """`align` has < or > for each column. Nothing is wrapped or cut, so paths and names can be copied."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(line, align, widths, strict=True)).rstrip()
        )


@contextmanager
def progress_display(title: str) -> Iterator[Progress]:
    """A bar in a terminal, and a line now and then in a log. It redraws only when called, to leave timings alone."""
    from rich import progress as bars
    from rich.console import Console

    console, last = Console(stderr=True), time.monotonic()
    columns = title, bars.BarColumn(20), bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=1)

        def update(fraction: float, status: str) -> None:
            nonlocal last
            if time.monotonic() - last < (0.25 if console.is_terminal else _LOG_INTERVAL_S):
                return
            last = time.monotonic()
            # Work of unknown length stays at zero, and "0%" would look stuck.
            line = f"{fraction:.0%}, {printable(status)}" if fraction else printable(status)
            if console.is_terminal:
                bar.update(task, completed=fraction, description=line, refresh=True)
            else:
                print(f"{title}: {line}", file=sys.stderr, flush=True)

        yield update
