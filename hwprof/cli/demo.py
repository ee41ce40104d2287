from dataclasses import asdict

import hwprof
from hwprof.budget import DEFAULT_BUDGET, Budget, parse_duration
from hwprof.cli import collect, fit, search_output
from hwprof.cli.options import BudgetOption, JsonOption, WorkdirOption
from hwprof.cli.output import print_json, print_warnings, progress_display, say, say_slow_state
from hwprof.errors import HwprofError, InputError
from hwprof.extras import require_extra
from hwprof.nas.keras.backend import choose_backend
from hwprof.units import milliseconds

_SHORTEST_S = 60
_COLLECT_SHARE, _MEASURE_SHARE = 0.3, 0.04


def demo(budget: BudgetOption = DEFAULT_BUDGET, workdir: WorkdirOption = None, as_json: JsonOption = False) -> None:
    """Profile this CPU, fit a predictor, and search for a stereo network with it.

    Example: hwprof demo
    """
    clock = Budget(parse_duration(budget))
    if clock.seconds < _SHORTEST_S:
        raise InputError(f"The demo needs a --budget of at least {_SHORTEST_S}s.")
    choose_backend()
    require_extra("nas", "skimage")
    with progress_display("1/3 collect") as progress:
        collected = hwprof.collect("cpu", budget=clock.seconds * _COLLECT_SHARE, workdir=workdir, progress=progress)
    if not as_json:
        collect.show(collected)
    with progress_display("2/3 fit") as progress:
        fitted = hwprof.fit(collected.profile, workdir=workdir, progress=progress)
    if not as_json:
        say()
        fit.show(fitted)
    with progress_display("3/3 search") as progress:
        seconds = max(clock.left - clock.seconds * _MEASURE_SHARE, clock.seconds / 4)
        found = hwprof.search("stereo", fitted.profile, budget=seconds, workdir=workdir, progress=progress)
    assert found.best
    (measured,) = hwprof.measure([found.best.onnx], fitted.profile, workdir=workdir)
    if isinstance(measured, HwprofError):
        raise measured
    if as_json:
        best = asdict(found.best) | ({"measured_ms": measured.latency_ms} if measured.saw_fast_state else {})
        print_json(asdict(found) | {"best": best, "warnings": found.warnings + measured.warnings})
        return
    say()
    search_output.show(found)
    say()
    say(f"Winner: {found.best.onnx}")
    state = "" if measured.saw_fast_state else " while the CPU was disturbed, so the two do not compare"
    say(f"Predicted {milliseconds(found.best.latency_ms)} ms, measured {milliseconds(measured.latency_ms)} ms{state}.")
    say_slow_state(measured)
    print_warnings(measured.warnings)
    say(f"Its disparity picture: {found.plots['disparity']}")
