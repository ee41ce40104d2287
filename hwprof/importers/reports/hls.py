"""Turns a model's synthesis and co-simulation reports into one record."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hwprof.data.records import Record
from hwprof.errors import InputError
from hwprof.hls.amd.reports import CosimReport, SynthesisReport, read_report
from hwprof.hls.design import design_named_in
from hwprof.hls.lowering.plan import make_plan
from hwprof.hls.timing.recalibration import engine_conditions
from hwprof.importers.source import Entry, Reading, Source, single_timing

SUFFIXES = (".xml", ".rpt")


def join_hls_reports(paths: Sequence[Path], model: Path, reading: Reading) -> Source:
    """A co-simulation's cycles count before synthesis's, which gives the clock."""
    reports = {path: read_report(path) for path in paths}
    syntheses = {path: report for path, report in reports.items() if isinstance(report, SynthesisReport)}
    simulations = {path: report for path, report in reports.items() if isinstance(report, CosimReport)}
    if (
        len(simulations) > 1
        or len({(report.top, report.latency and report.latency.most) for report in syntheses.values()}) > 1
    ):
        raise InputError(f"The reports for {model} are of several designs or modules. Give the top function's alone.")
    synthesis = max(syntheses.values(), key=lambda report: len(report.loops), default=None)
    path = next(iter(simulations or syntheses))
    report, graph = reports[path], reading.model(model).graph
    if report.latency is None or not report.latency.most:
        raise InputError(f"{path} {_failure(report)}")
    simulated = path.name.removesuffix("_cosim.rpt")
    if synthesis and simulations and simulated not in ("", path.name, synthesis.top):
        raise InputError(f"{path} is of {simulated}, and the synthesis report of {synthesis.top}. Give one design's.")
    clock_mhz, cycles = _clock_mhz(list(syntheses.values()), path, reading), report.latency.most
    conditions = []
    if design := design_named_in(synthesis.top if synthesis else path.name):
        conditions.append(engine_conditions(design := replace(design, clock_mhz=clock_mhz), synthesis))
        layers = len(make_plan(graph, design).layers)
        # Our testbench makes one call for each layer.
        cycles = (report.latency.average or cycles) * layers if simulations else cycles
    elif report.latency.least != cycles:
        reading.warnings.append(f"{path} gives {report.latency.least:,} to {cycles:,} cycles. The worst case is kept.")
    call, source = single_timing(cycles / clock_mhz / 1000, device_only=True), "cosim" if simulations else "synthesis"
    record = Record(graph, "report", False, call, source=source, conditions=conditions)
    return Source(
        f"{path}, a {source} report of {model}",
        [Entry(record, str(model))],
        {"runtime": "AMD HLS", "mode": source} | _hardware(synthesis, clock_mhz),
    )


def _failure(report: SynthesisReport | CosimReport) -> str:
    if isinstance(report, CosimReport):
        return f"has no latency: the co-simulation's status is {report.status}. Import a run that passed."
    return "leaves the latency undefined. Add loop_tripcount pragmas, or import it with its co-simulation report."


def _clock_mhz(syntheses: Sequence[SynthesisReport], path: Path, reading: Reading) -> float:
    timed = next((report for report in syntheses if report.target_ns), None)
    if not (clock_mhz := reading.clock_mhz or (timed and timed.target_ns and 1000 / timed.target_ns)):
        raise InputError(f"{path} names no clock. Import it with its csynth.xml, or give --clock in MHz.")
    if timed and (timed.estimated_ns or 0) > 1000 / clock_mhz:
        reading.warnings.append(
            f"{timed.top} is estimated to need {timed.estimated_ns} ns, so it may not reach the {clock_mhz:.0f} MHz "
            "that its time assumes. --clock sets another."
        )
    return clock_mhz


def _hardware(synthesis: SynthesisReport | None, clock_mhz: float) -> dict[str, str]:
    """Releases spell a part with and without its first hyphen."""
    return {"hardware": f"{synthesis.part.replace('-', '').lower()}, {clock_mhz:.0f} MHz"} if synthesis else {}
