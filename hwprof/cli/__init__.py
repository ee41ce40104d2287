"""The command line: one thin module for each command."""

import logging
from importlib.metadata import version
from typing import Annotated

import typer

from hwprof.cli import (
    check,
    collect,
    demo,
    devices,
    disparity,
    evaluate,
    export,
    fit,
    hls,
    import_,
    measure,
    predict,
    report,
    search,
    suggest,
    train,
)
from hwprof.cli.output import PrintableFormatter, reporting_errors
from hwprof.cli.stopping import stopping_on_signals

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    demo.demo, devices.devices, collect.collect, import_.import_, fit.fit, suggest.suggest, predict.predict,
    measure.measure, check.check, search.search, train.train, disparity.disparity, evaluate.evaluate, hls.hls,
    export.export, report.report,
):  # fmt: skip
    app.command(_command.__name__.rstrip("_"))(reporting_errors(_command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"hwprof {version('hwprof')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Profile a device, predict neural network latency on it, and search for networks that fit.

    Start with `hwprof demo`, or with `hwprof collect --device cpu` and `hwprof fit`.
    """


def main() -> None:
    (handler := logging.StreamHandler()).setFormatter(PrintableFormatter())
    logging.getLogger("hwprof").addHandler(handler)
    logging.getLogger("hwprof").propagate = False
    with stopping_on_signals():
        app(prog_name="hwprof")
