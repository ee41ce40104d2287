"""`hwprof demo`: collects on this CPU, fits a predictor and searches with it, all within one budget."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import hwprof
from hwprof.budget import DEFAULT_BUDGET, Budget, parse_duration
from hwprof.cli import collect, fit, search_output
from hwprof.cli.options import BudgetOption, JsonOption, WorkdirOption
from hwprof.cli.output import print_json, print_warnings, progress_display, say, say_slow_state
from hwprof.errors import HwprofError, InputError
from hwprof.extras import require_extra
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.results.result import Network, SearchResult
from hwprof.units import milliseconds

if TYPE_CHECKING:
    from hwprof.profiler.timing.summary import Measurement

_SHORTEST_BUDGET_S = 60
_COLLECT_BUDGET_SHARE = 0.3
_MEASURE_BUDGET_SHARE = 0.04
# The search gets what is left, but at least this much, however long collecting and fitting took.
_LEAST_SEARCH_BUDGET_SHARE = 0.25


def demo(budget: BudgetOption = DEFAULT_BUDGET, workdir: WorkdirOption = None, as_json: JsonOption = False) -> None:
    """Profile this CPU, fit a predictor, and search for a stereo network with it.

    Example: hwprof demo
    """
    clock = Budget(parse_duration(budget))
    if clock.seconds < _SHORTEST_BUDGET_S:
        raise InputError(f"The demo needs a --budget of at least {_SHORTEST_BUDGET_S}s.")
    choose_backend()
    require_extra("nas", "skimage")

    with progress_display("1/3 collect") as progress:
        collect_s = clock.seconds * _COLLECT_BUDGET_SHARE
        collected = hwprof.collect("cpu", budget=collect_s, workdir=workdir, progress=progress)
    if not as_json:
        collect.show(collected)

    with progress_display("2/3 fit") as progress:
        fitted = hwprof.fit(collected.profile, workdir=workdir, progress=progress)
    if not as_json:
        say()
        fit.show(fitted)

    with progress_display("3/3 search") as progress:
        left_s = clock.left - clock.seconds * _MEASURE_BUDGET_SHARE
        search_s = max(left_s, clock.seconds * _LEAST_SEARCH_BUDGET_SHARE)
        result = hwprof.search("stereo", fitted.profile, budget=search_s, workdir=workdir, progress=progress)
    assert result.best
    (measured,) = hwprof.measure([result.best.onnx], fitted.profile, workdir=workdir)
    if isinstance(measured, HwprofError):
        raise measured
    if as_json:
        _print_json(result, result.best, measured)
    else:
        _show(result, result.best, measured)


def _print_json(result: SearchResult, winner: Network, measured: "Measurement") -> None:
    """Prints the search's result with the winner's new measurement, unless that was disturbed throughout."""
    best = asdict(winner)
    if measured.saw_fast_state:
        best["measured_ms"] = measured.latency_ms
    print_json(asdict(result) | {"best": best, "warnings": result.warnings + measured.warnings})


def _show(result: SearchResult, winner: Network, measured: "Measurement") -> None:
    say()
    search_output.show(result)
    say()
    say(f"Winner: {winner.onnx}")
    state = "" if measured.saw_fast_state else " while the CPU was disturbed, so the two do not compare"
    say(f"Predicted {milliseconds(winner.latency_ms)} ms, measured {milliseconds(measured.latency_ms)} ms{state}.")
    say_slow_state(measured)
    print_warnings(measured.warnings)
    say(f"Its disparity picture: {result.plots['disparity']}")
