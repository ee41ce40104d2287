"""Prints a search's result."""

from hwprof.cli.output import print_table, print_warnings, say
from hwprof.graph.sizes import format_sizes
from hwprof.nas.objectives import LABELS
from hwprof.nas.results.result import Network, SearchResult
from hwprof.units import milliseconds


def show(result: SearchResult) -> None:
    remarks = {
        "from the journal": result.resumed,
        "more over a limit": result.over_limit,
        "failed the device's check": result.unsupported,
        "failed in training": result.failed,
    }
    counts = [f"{count} {remark}" for remark, count in remarks.items() if count]
    say("; ".join([f"Candidates trained: {result.evaluations}", *counts]) + ".")
    best = result.best
    if result.shown:
        _show_runs(result)
        if result.held_out:
            part = "parts of " * bool(result.refine and not result.finalists)
            refined = f", with --refine {result.refine}" if result.refine else ""
            say(f"Scored on {part}{', '.join(result.held_out)}{refined}.")
        frame = f" at {format_sizes(result.frame)}" if result.frame else ""
        say(f"Latencies are predicted from {result.source} rows, for {result.device}{frame}.")
        title = "Finalists, retrained on equal terms" if result.finalists else "Pareto front"
        say(f"{title} (*: lowest {LABELS[result.energy]} within the limits):")
        marked = [("*" * (n == best) + "start" * (n == result.start), n) for n in result.shown]
        cells = [(mark, _figures(network), network) for mark, network in marked]
        rows = [(mark, *figures.values(), network.onnx, network.architecture) for mark, figures, network in cells]
        print_table(("", *cells[0][1], "file", "architecture"), rows, f"<{'>' * len(cells[0][1])}<<")
        if best and best.spread is not None:
            say("±: the standard deviation, in points, of trainings with other seeds.")
        if best and (refining_ms := best.details.get("refinement_ms")):
            say(f"Refinement is not in these latencies. It took {milliseconds(refining_ms)} ms on this machine's CPU.")
        finishing = " `hwprof train` finishes a network." * (result.space != "own")
        say(f"The journal and the plots are in {result.folder}.{finishing}")
    print_warnings(result.warnings)


def _figures(network: Network) -> dict[str, str]:
    measured = milliseconds(network.measured_ms) if network.measured_ms else ""
    times = {"predicted ms": milliseconds(network.latency_ms), "measured ms": measured}
    if "d1_raw" in network.details:
        return {"refined D1": f"{1 - network.accuracy:.2%}", "raw D1": f"{network.details['d1_raw']:.1f}%"} | times
    spread = "" if network.spread is None else f" ±{100 * network.spread:.1f}"
    costs = {"parameters": f"{network.parameters:,}", "MACs": f"{network.macs:,}"}
    return {"accuracy": f"{network.accuracy:.2%}{spread}"} | times | costs


def _show_runs(result: SearchResult) -> None:
    if result.runs:
        say("Greedy runs, as position=choice with the points gained:")
    for run in result.runs:
        steps = ", ".join(f"{step.element} ({100 * step.gain:+.1f})" for step in run.additions) or "nothing"
        say(f"  {run.ratio}: {steps}{'' if run.complete else '; cut short'}")
