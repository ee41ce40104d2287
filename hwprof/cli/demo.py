"""`hwprof demo`: collects on this CPU, fits a predictor, searches with it, and sets the winner beside OpenCV."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

import hwprof
from hwprof.budget import DEFAULT_BUDGET, Budget, parse_duration
from hwprof.cli import collect, fit, search_output
from hwprof.cli.options import BudgetOption, JsonOption, WorkdirOption
from hwprof.cli.output import EXIT_NO, print_json, print_table, print_warnings, progress_display, say
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.results.result import SearchResult
from hwprof.units import milliseconds

if TYPE_CHECKING:
    from hwprof.nas.tasks.stereo.opencv.sample import SampleContest

_SHORTEST_BUDGET_S = 60
_COLLECT_BUDGET_SHARE = 0.3
_CONTEST_BUDGET_SHARE = 0.05
# The search gets what is left, but at least this much, however long collecting and fitting took.
_LEAST_SEARCH_BUDGET_SHARE = 0.25


def demo(budget: BudgetOption = DEFAULT_BUDGET, workdir: WorkdirOption = None, as_json: JsonOption = False) -> None:
    """Profile this CPU, fit a predictor, and search for a stereo network that is as fast as OpenCV.

    Example: hwprof demo
    """
    clock = Budget(parse_duration(budget))
    if clock.seconds < _SHORTEST_BUDGET_S:
        raise InputError(f"The demo needs a --budget of at least {_SHORTEST_BUDGET_S}s.")
    choose_backend()
    require_extra("nas", "skimage", "numba")
    from hwprof.nas.tasks.stereo.opencv.sample import contest_on_sample, opencv_ms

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
        limit_ms = round(opencv_ms(), 1)
        left_s = clock.left - clock.seconds * _CONTEST_BUDGET_SHARE
        search_s = max(left_s, clock.seconds * _LEAST_SEARCH_BUDGET_SHARE)
        result = hwprof.search(
            "stereo", fitted.profile, budget=search_s, max_latency_ms=limit_ms, workdir=workdir, progress=progress
        )
        contest = contest_on_sample(Path(result.best.onnx)) if result.best else None
    if as_json:
        print_json(asdict(result) | {"beside_opencv": asdict(contest.evaluation) if contest else None})
    else:
        _show(result, limit_ms, contest)
    if contest is None:
        raise Exit(EXIT_NO)


def _show(result: SearchResult, limit_ms: float, contest: "SampleContest | None") -> None:
    say()
    say(f"The limit is {milliseconds(limit_ms)} ms, the time of OpenCV's SGBM in MODE_HH here.")
    search_output.show(result)
    if result.best is None or contest is None:
        return
    score = contest.evaluation
    rows = [
        ("The winner", f"{score.d1_refined:.2f}%", milliseconds(score.total_ms)),
        ("OpenCV, tuned for that time", f"{score.d1_sgbm:.2f}%", milliseconds(score.sgbm_ms)),
    ]
    say()
    print_table(("", "D1 on the held-out rows", "ms a frame"), rows, "<>>")
    say("Those rows also chose the winner, which flatters it a little.")
    print_warnings(score.warnings)
    say(f"Winner: {result.best.onnx}")
    say(f"Predicted {milliseconds(result.best.latency_ms)} ms, measured {milliseconds(score.total_ms)} ms.")
    say(f"Its disparity map beside OpenCV's: {contest.picture}")
