"""What the commands print. Results go to standard output; progress, warnings and errors to standard error."""

import functools
import json
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import typer

from hwprof.budget import Progress
from hwprof.cli.stopping import stops_as_interrupts
from hwprof.errors import HwprofError, InputError
from hwprof.nas.tasks.printed_summary import Summary
from hwprof.tables import Table, printable

# The exit status of a command that worked and whose answer is no, as for a model that is over its latency limit.
EXIT_NO = 3
# The exit status that shells give a program which Ctrl-C ended.
_INTERRUPTED = 130
# The keys that an entry has only with a limit, a baseline or --layers.
_OPTIONAL_KEYS = ("passed", "verdict", "problems", "baseline", "baseline_ms", "slowdown", "changes", "kernels")
# The least time between two updates of the progress display: in a log, and in a terminal.
_LOG_INTERVAL_S = 15
_TERMINAL_INTERVAL_S = 0.25


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wraps a command, so that an expected error or an interrupt ends it with a message and an exit status."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            with stops_as_interrupts():
                command(**options)
        except BrokenPipeError:
            raise
        except (HwprofError, OSError) as cause:
            error = cause if isinstance(cause, HwprofError) else _from_os_error(cause)
            print_error(str(error))
            if options["as_json"]:
                print_json({"error": str(error)})
            raise typer.Exit(error.exit_status) from None
        except KeyboardInterrupt as stop:
            notes = getattr(stop, "__notes__", ())
            print(printable(" ".join(["Stopped.", *notes])), file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None

    return run


def _from_os_error(error: OSError) -> HwprofError:
    """Explains an error that no command caught. Any write to a temporary file can meet a full disk."""
    what = f"use {error.filename}" if error.filename else "read or write a file"
    return HwprofError(
        f"Cannot {what}: {error.strerror or error}. Check permissions and free space, also in the temporary folder."
    )


class PrintableFormatter(logging.Formatter):
    """A log formatter that escapes control characters."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def say(text: str = "") -> None:
    """Prints one line of a result."""
    print(printable(text))


def print_error(message: str) -> None:
    """Prints an error to standard error."""
    print(f"Error: {printable(message)}", file=sys.stderr)


def print_errors(errors: Iterable[HwprofError]) -> None:
    """Reports the bad models among several, after all the results so far, and each only once."""
    sys.stdout.flush()
    for line in dict.fromkeys(str(one) if one.model in str(one) else f"{one.model}: {one}" for one in errors):
        print_error(line)


def json_entry(result: Any) -> dict[str, Any]:
    """Returns a prediction's or a measurement's entry in a JSON list, or that of the error in its place."""
    if isinstance(result, HwprofError):
        return {"model": result.model, "device": result.device, "axes": result.axes, "error": str(result)}
    return {key: value for key, value in vars(result).items() if value is not None or key not in _OPTIONAL_KEYS}


def print_warnings(messages: Iterable[str]) -> None:
    """Prints warnings to standard error, after all the results so far."""
    sys.stdout.flush()
    for message in messages:
        print(f"Warning: {printable(message)}", file=sys.stderr)


def print_json(value: Any) -> None:
    """Prints a value, which may hold dataclasses, as JSON."""
    print(json.dumps(value, indent=2, default=asdict))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> None:
    """Prints rows in aligned columns. `align` has < or > for each column."""
    print_summary([Table(header, list(rows), align)])


@contextmanager
def progress_display(title: str) -> Iterator[Progress]:
    """Yields a progress callback that draws a bar in a terminal, and prints a line now and then in a log.

    It redraws only when called, so that no background thread disturbs timings.
    """
    import rich.progress
    from rich.console import Console

    console = Console(stderr=True)
    last_update = time.monotonic()
    with rich.progress.Progress(
        title,
        rich.progress.BarColumn(bar_width=20),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=1)

        def update(fraction: float, status: str) -> None:
            nonlocal last_update
            interval_s = _TERMINAL_INTERVAL_S if console.is_terminal else _LOG_INTERVAL_S
            if time.monotonic() - last_update < interval_s:
                return
            last_update = time.monotonic()
            # Work of unknown length stays at zero, and "0%" would look stuck.
            line = f"{fraction:.0%}, {printable(status)}" if fraction else printable(status)
            if console.is_terminal:
                bar.update(task, completed=fraction, description=line, refresh=True)
            else:
                print(f"{title}: {line}", file=sys.stderr, flush=True)

        yield update


def print_summary(summary: Summary) -> None:
    """Prints the lines and tables of a result."""
    for part in summary:
        if isinstance(part, Table):
            print(*part.lines(), sep="\n")
        else:
            say(part)


def choose_format(given: str | None, as_json: bool, formats: Sequence[str]) -> str:
    """Returns the value of --format, which defaults to the first of `formats`."""
    if given is not None and as_json:
        raise InputError("--format and --json both say how to print. Give one of them.")
    if given is not None and given.lower() not in formats:
        raise InputError(f"There is no --format {given}. Choose from: {', '.join(formats)}.")
    return (given or formats[0]).lower()
