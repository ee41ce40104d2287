"""Reads the synthesis and co-simulation reports of Vivado HLS and Vitis HLS. What a report leaves open is None."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from hwprof.errors import InputError

MOST_BYTES = 200 << 20
_RESOURCES = {"DSP48E": "DSP", "BRAM": "BRAM_18K"} | {name: name for name in ("BRAM_18K", "DSP", "FF", "LUT", "URAM")}
_CURE = "Give the csynth.xml, csynth.rpt or cosim.rpt that AMD's tool wrote."


class Latency(NamedTuple):
    """In cycles. Text synthesis reports give no average."""

    least: int
    average: int | None
    most: int


class Loop(NamedTuple):
    """A rolled loop has no `interval`, and its `depth` is one iteration's latency. A range counts as open."""

    name: str
    trips: int | None
    latency: int | None
    interval: int | None
    depth: int | None


@dataclass(frozen=True)
class SynthesisReport:
    top: str
    version: str
    part: str
    latency: Latency | None
    target_ns: float | None
    estimated_ns: float | None
    slack_ns: float | None
    resources: dict[str, int]
    loops: list[Loop]


@dataclass(frozen=True)
class CosimReport:
    """`latency` is that of one call, and None unless the simulation passed."""

    language: str
    status: str
    latency: Latency | None


def read_report(path: Path) -> SynthesisReport | CosimReport:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is over {MOST_BYTES >> 20} MB, which is the limit. {_CURE}")
        content = path.read_bytes()
        if path.suffix.lower() == ".xml":
            return _from_xml(ElementTree.fromstring(content))
        text = content.decode("utf-8", "replace")
        if "Synthesis Summary Report" in text:
            return _from_summary(text)
        return _from_details(text) if "HLS Report for" in text else _from_cosim(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {_CURE}") from error
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is cut short, or is no report of Vitis HLS or Vivado HLS. {_CURE}") from error


def _count(text: str | None) -> int | None:
    """Unknown is spelled undef, inf, ?, - or NA."""
    return int(text) if text and re.fullmatch(r"[0-9]{1,19}", text.strip()) else None


def _number(text: str | None) -> float | None:
    match = re.match(r"\s*-?[0-9]+(\.[0-9]+)?", text or "")
    return float(match[0]) if match else None


def _latency(least: str | None, average: str | None, most: str | None) -> Latency | None:
    low, high = _count(least), _count(most)
    return None if low is None or high is None else Latency(low, _count(average), high)


def _resources(cells: Mapping[str, str | None]) -> dict[str, int]:
    return {_RESOURCES[name]: int(_number(text) or 0) for name, text in cells.items() if name in _RESOURCES}


def _from_xml(root: ElementTree.Element) -> SynthesisReport:
    def text(path: str) -> str:
        if (found := root.findtext(path)) is None:
            raise LookupError(path)
        return found.strip()

    overall = "PerformanceEstimates/SummaryOfOverallLatency/{}-caseLatency".format
    loops = [
        Loop(
            loop.findtext("Name") or loop.tag,
            _count(loop.findtext("TripCount")),
            _count(loop.findtext("Latency")),
            _count(loop.findtext("PipelineII")),
            _count(loop.findtext("PipelineDepth") or loop.findtext("IterationLatency")),
        )
        for summary in root.iter("SummaryOfLoopLatency")
        for loop in summary.iterfind(".//*[TripCount]")
    ]
    return SynthesisReport(
        text("UserAssignments/TopModelName"),
        text("ReportVersion/Version"),
        text("UserAssignments/Part"),
        _latency(text(overall("Best")), text(overall("Average")), text(overall("Worst"))),
        _number(text("UserAssignments/TargetClockPeriod")),
        _number(root.findtext("PerformanceEstimates/SummaryOfTimingAnalysis/EstimatedClockPeriod")),
        None,
        _resources({entry.tag: entry.text for entry in root.iterfind("AreaEstimates/Resources/*")}),
        loops,
    )


def _rows(text: str, after: str = "") -> Iterator[list[str]]:
    """The cells of the first table after a title."""
    started = False
    for line in map(str.strip, text[text.index(after) :].splitlines()[bool(after) :]):
        if line.startswith("|"):
            started = True
            yield [cell.strip() for cell in line.strip("|").split("|")]
        elif line == "N/A" or (started and not line.startswith("+")):
            return


def _heading(text: str) -> list[str]:
    found = [
        re.search(pattern, text) for pattern in (r"Report \w+ '(.*)'", r"Version: +(\S+)", r"Target device: +(\S+)")
    ]
    if not all(found):
        raise LookupError("heading")
    return [match[1] for match in found if match]


def _from_details(text: str) -> SynthesisReport:
    top, version, part = _heading(text)
    clock, latency = list(_rows(text, "+ Timing"))[1], list(_rows(text, "+ Latency"))[2]
    names, *usage = _rows(text, "== Utilization Estimates")
    total = {row[0]: row for row in usage}["Total"]
    loops = [
        Loop(
            name.lstrip("-+ "), _count(trips), _count(most) if least == most else None, _count(interval), _count(depth)
        )
        for name, least, most, depth, interval, _, trips, _ in list(_rows(text, "* Loop:"))[2:]
    ]
    resources = _resources(dict(zip(names, total, strict=True)))
    times = _number(clock[1]), _number(clock[2]), None
    return SynthesisReport(top, version, part, _latency(latency[0], None, latency[1]), *times, resources, loops)


def _from_summary(text: str) -> SynthesisReport:
    name, version, part = _heading(text)
    upper, lower, *body = _rows(text, "PS: ")
    titles = [f"{first} {second}".strip() for first, second in zip(upper, lower, strict=True)]
    rows: Sequence[dict[str, str]] = [dict(zip(titles, cells, strict=True)) for cells in body]
    loops = [
        Loop(
            row[titles[0]][2:],
            *(_count(row[key]) for key in ("Trip Count", "Latency (cycles)", "Interval", "Iteration Latency")),
        )
        for row in rows
        if row[titles[0]].startswith("o ")
    ]
    top = rows[0]
    latency = _latency(top["Latency (cycles)"], None, top["Latency (cycles)"])
    return SynthesisReport(name, version, part, latency, None, None, _number(top["Slack"]), _resources(top), loops)


def _from_cosim(text: str) -> CosimReport:
    languages = [row for row in _rows(text) if row[0] in ("Verilog", "VHDL")]
    # A failure in either language counts.
    language, status, least, average, most, *_ = min(languages, key=lambda row: ("Fail", "Pass", "NA").index(row[1]))
    return CosimReport(language, status, _latency(least, average, most) if status == "Pass" else None)
