"""Prints a search's result, for `hwprof search` and `hwprof demo`."""

from hwprof.cli.output import print_table, print_warnings, say
from hwprof.graph.sizes import format_sizes
from hwprof.nas.objectives import LABELS
from hwprof.nas.results.result import Network, SearchResult
from hwprof.units import milliseconds


def show(result: SearchResult) -> None:
    """Prints the counts, the table of networks with its notes, and the warnings."""
    _show_counts(result)
    if result.shown:
        _show_greedy_runs(result)
        _show_conditions(result)
        _show_table(result)
        _show_notes(result)
    print_warnings(result.warnings)


def _show_counts(result: SearchResult) -> None:
    remarks = {
        "from the journal": result.resumed,
        "more over a limit": result.over_limit,
        "failed the device's check": result.unsupported,
        "failed in training": result.failed,
    }
    counts = [f"{count} {remark}" for remark, count in remarks.items() if count]
    say("; ".join([f"Candidates trained: {result.evaluations}", *counts]) + ".")


def _show_greedy_runs(result: SearchResult) -> None:
    if result.runs:
        say("Greedy runs, as position=choice with the points gained:")
    for run in result.runs:
        steps = ", ".join(f"{step.element} ({100 * step.gain:+.1f})" for step in run.additions) or "nothing"
        ending = "" if run.complete else "; cut short"
        say(f"  {run.ratio}: {steps}{ending}")


def _show_conditions(result: SearchResult) -> None:
    """Says what the accuracies and the latencies refer to."""
    if result.held_out:
        # Where maps are refined, only finalists are scored on whole frames.
        part = "parts of " if result.refine and not result.finalists else ""
        refined = f", with --refine {result.refine}" if result.refine else ""
        say(f"Scored on {part}{', '.join(result.held_out)}{refined}.")
    frame = f" at {format_sizes(result.frame)}" if result.frame else ""
    say(f"Latencies are predicted from {result.source} rows, for {result.device}{frame}.")


def _show_table(result: SearchResult) -> None:
    title = "Finalists, retrained on equal terms" if result.finalists else "Pareto front"
    say(f"{title} (*: lowest {LABELS[result.energy]} within the limits):")
    headings = list(_figures(result.shown[0]))
    rows = [
        (_mark(network, result), *_figures(network).values(), network.onnx, network.architecture)
        for network in result.shown
    ]
    alignment = "<" + ">" * len(headings) + "<<"
    print_table(("", *headings, "file", "architecture"), rows, alignment)


def _show_notes(result: SearchResult) -> None:
    from hwprof.nas.tasks.registry import can_be_trained  # Every command loads this module, and few need the tasks.

    best = result.best
    if best and best.spread is not None:
        say("±: the standard deviation, in points, of trainings with other seeds.")
    if best and (refinement_ms := best.details.get("refinement_ms")):
        say(f"Refinement is not in these latencies. It took {milliseconds(refinement_ms)} ms on this machine's CPU.")
    next_step = " `hwprof train` finishes a network." if can_be_trained(result.space) else ""
    say(f"The journal and the plots are in {result.folder}.{next_step}")


def _mark(network: Network, result: SearchResult) -> str:
    mark = "*" if network == result.best else ""
    return f"{mark}start" if network == result.start else mark


def _figures(network: Network) -> dict[str, str]:
    """Returns the network's numeric cells, by their headings. One that has a raw D1 shows errors, not accuracy."""
    measured = milliseconds(network.measured_ms) if network.measured_ms else ""
    times = {"predicted ms": milliseconds(network.latency_ms), "measured ms": measured}
    if "d1_raw" in network.details:
        return {"refined D1": f"{1 - network.accuracy:.2%}", "raw D1": f"{network.details['d1_raw']:.1f}%"} | times
    spread = "" if network.spread is None else f" ±{100 * network.spread:.1f}"
    costs = {"parameters": f"{network.parameters:,}", "MACs": f"{network.macs:,}"}
    return {"accuracy": f"{network.accuracy:.2%}{spread}"} | times | costs
