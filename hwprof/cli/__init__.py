"""The command line: one thin module for each command."""

import logging
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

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
    runs,
    search,
    shrink,
    suggest,
    train,
)
from hwprof.cli.output import PrintableFormatter, reporting_errors
from hwprof.cli.stopping import stopping_on_signals


class _Command(TyperCommand):
    """Refuses an option that takes one value and is given twice. The parser would keep the last without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            if not isinstance(option, TyperOption) or option.multiple or option.is_flag:
                continue
            if given.count(option) > 1:
                raise typer.BadParameter("it is given more than once, and takes one value.", ctx, option)
        return super().parse_args(ctx, args)


# In the order of `hwprof --help`.
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "devices": devices.devices,
    "collect": collect.collect,
    "import": import_.import_,
    "fit": fit.fit,
    "suggest": suggest.suggest,
    "predict": predict.predict,
    "measure": measure.measure,
    "check": check.check,
    "shrink": shrink.shrink,
    "search": search.search,
    "train": train.train,
    "disparity": disparity.disparity,
    "evaluate": evaluate.evaluate,
    "hls": hls.hls,
    "runs": runs.runs,
    "export": export.export,
    "report": report.report,
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=_Command)(reporting_errors(_command))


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
    """Runs the command in `sys.argv`, with hwprof's log on standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(PrintableFormatter())
    logger = logging.getLogger("hwprof")
    logger.addHandler(handler)
    logger.propagate = False
    with stopping_on_signals():
        app(prog_name="hwprof")
