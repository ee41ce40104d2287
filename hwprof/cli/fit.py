"""The `fit` command, and how it prints the regressors' scores."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import hwprof
from hwprof.cli.options import JsonOption, OverwriteOption, ProfileOption, WorkdirOption
from hwprof.cli.output import print_json, print_table, print_warnings, progress_display, say

if TYPE_CHECKING:
    from hwprof.predictors.fit.metrics import Scores
    from hwprof.predictors.fit.result import Fitted

# For the table that has a column for each regressor.
_SHORT_NAMES = {
    "nearest_neighbours": "knn",
    "decision_tree": "tree",
    "random_forest": "forest",
    "gradient_boosting": "boost",
}
# With fewer networks, none is held out whole, and single operators are scored.
_FEWEST_HELD_OUT_NETWORKS = 3
# Worse scores are shown as these bounds, to keep the columns narrow.
_MOST_PERCENT_SHOWN = 999
_LEAST_R2_SHOWN = -99


def fit(
    device: ProfileOption = None,
    adapt_from: Annotated[
        str | None, Option("--from", metavar="PREDICTOR", help="Adapt this predictor to the profile's networks.")
    ] = None,
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="Forget the predictor that an earlier --from gave the profile.")
    ] = False,
    out: Annotated[str | None, Option(metavar="FILE", help="Also write the predictor to this file.")] = None,
    select: Annotated[str, Option(help="Choose the regressor by mape, r2 or mse on held-out networks.")] = "mape",
    overwrite: OverwriteOption = False,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare regressors on the latency table, and save the best as a predictor.

    Example: hwprof fit --device cpu --out cpu.json
    """
    with progress_display("fit") as progress:
        result = hwprof.fit(
            device,
            adapt_from=adapt_from,
            out=out,
            select=select,
            from_scratch=from_scratch,
            overwrite=overwrite,
            workdir=workdir,
            progress=progress,
        )
    if as_json:
        print_json(result)
        return
    if result.mac_line.kernels:
        _show_kernel_scores(result)
    show(result)


def show(result: "Fitted") -> None:
    """Prints the scores on whole networks, what was left out or could not be told apart, and where the files are."""
    say(f"{_what_was_scored(result)} ({result.source}):")
    rows: list[tuple[str, Scores]] = [(scores.name, scores) for scores in (*result.regressors, result.mac_line)]
    if result.noise_floor:
        rows.append(("noise floor", result.noise_floor))
    _print_scores(rows)
    for group in result.confounded:
        say(f"The data cannot tell apart the costs of: {', '.join(group.kinds)} ({group.share:.0%} of the time).")
    if result.confounded:
        say("Totals hold for networks like these, but that part of a breakdown is a guess. More varied ones settle it.")
    if result.disturbed_graphs:
        say(f"{result.disturbed_graphs} graphs were left out: the device was disturbed in all of their visits.")
    if result.adapted_from:
        say(f"Adapted from {result.adapted_from}. Later fits of this profile are too, until one has --from-scratch.")
    say(f"Best: {result.best}. Predictor: {result.predictor}")
    say(f"Plots: {', '.join(result.plots)}")
    if min(scores.mape for scores in result.regressors) > result.mac_line.mape:
        print_warnings(["No regressor beats the MAC line. Add more rows, from an otherwise idle machine."])
    print_warnings(result.warnings)


def _what_was_scored(result: "Fitted") -> str:
    if result.networks >= _FEWEST_HELD_OUT_NETWORKS:
        return f"{result.networks} held-out whole networks"
    if result.networks:
        return "Held-out single operators and the networks' sums of them"
    return "Held-out single operators"


def _show_kernel_scores(result: "Fitted") -> None:
    """Prints each regressor's error on each kind of kernel, and then its scores on all kernels."""
    say("Mean error on held-out kernels, in percent, by kind:")
    header = ["", *(_SHORT_NAMES.get(scores.name, scores.name) for scores in result.regressors)]
    rows = [
        [kind, *(_format_percent(scores.kinds[kind].mape, decimals=0) for scores in result.regressors)]
        for kind in result.mac_line.kinds
    ]
    print_table(header, rows, "<" + ">" * len(result.regressors))
    say()
    say(f"{result.kernels} held-out kernels, weighted by their share of a network's time:")
    _print_scores([(scores.name, scores.kernels) for scores in (*result.regressors, result.mac_line) if scores.kernels])
    say()


def _print_scores(rows: list[tuple[str, "Scores"]]) -> None:
    cells = [
        (
            name.replace("mac_line", "MAC line"),
            _format_r2(scores.r2),
            f"{scores.mse:.4g}",
            _format_percent(scores.mape, decimals=1) + "%",
            f"{scores.within_10:.0f}%",
        )
        for name, scores in rows
    ]
    print_table(("", "R²", "MSE (ms²)", "mean error", "within ±10%"), cells, "<>>>>")


def _format_percent(percent: float, decimals: int) -> str:
    return f"> {_MOST_PERCENT_SHOWN}" if percent > _MOST_PERCENT_SHOWN else f"{percent:.{decimals}f}"


def _format_r2(r2: float) -> str:
    return f"< {_LEAST_R2_SHOWN}" if r2 < _LEAST_R2_SHOWN else f"{r2:.4f}"
