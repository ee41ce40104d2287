from typing import TYPE_CHECKING, Annotated

from typer import Option

import hwprof
from hwprof.cli.options import JsonOption, OverwriteOption, ProfileOption, WorkdirOption
from hwprof.cli.output import print_json, print_table, print_warnings, progress_display, say

if TYPE_CHECKING:
    from hwprof.predictors.fit.metrics import Scores
    from hwprof.predictors.fit.result import Fitted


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
        _show_kernels(result)
    show(result)


def _show_kernels(result: "Fitted") -> None:
    say("Mean error on held-out kernels, in percent, by kind:")
    short = {
        "nearest_neighbours": "knn",
        "decision_tree": "tree",
        "random_forest": "forest",
        "gradient_boosting": "boost",
    }
    header = ["", *(short.get(entry.name, entry.name) for entry in result.regressors)]
    rows = [
        [kind, *(_capped(entry.kinds[kind].mape, 0) for entry in result.regressors)] for kind in result.mac_line.kinds
    ]
    print_table(header, rows, "<" + ">" * len(result.regressors))
    say()
    say(f"{result.kernels} held-out kernels, weighted by their share of a network's time:")
    _print_scores([(entry.name, entry.kernels) for entry in (*result.regressors, result.mac_line) if entry.kernels])
    say()


def show(result: "Fitted") -> None:
    scored = f"{result.networks} held-out whole networks"
    if result.networks < 3:
        scored = "Held-out single operators" + " and the networks' sums of them" * bool(result.networks)
    say(f"{scored} ({result.source}):")
    rows: list[tuple[str, Scores]] = [(entry.name, entry) for entry in (*result.regressors, result.mac_line)]
    _print_scores([*rows, ("noise floor", result.noise_floor)] if result.noise_floor else rows)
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
    if min(entry.mape for entry in result.regressors) > result.mac_line.mape:
        print_warnings(["No regressor beats the MAC line. Add more rows, from an otherwise idle machine."])
    print_warnings(result.warnings)


def _capped(percent: float, decimals: int) -> str:
    return "> 999" if percent > 999 else f"{percent:.{decimals}f}"


def _r2(value: float) -> str:
    return "< -99" if value < -99 else f"{value:.4f}"


def _print_scores(rows: list[tuple[str, "Scores"]]) -> None:
    cells = [
        (
            name.replace("mac_line", "MAC line"),
            _r2(s.r2),
            f"{s.mse:.4g}",
            _capped(s.mape, 1) + "%",
            f"{s.within_10:.0f}%",
        )
        for name, s in rows
    ]
    print_table(("", "R²", "MSE (ms²)", "mean error", "within ±10%"), cells, "<>>>>")
