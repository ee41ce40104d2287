"""Corrects the cycle model from the work folder's reports and board times of the same engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hwprof.data.records import Record
from hwprof.data.table import open_table
from hwprof.data.workdir import Workdir
from hwprof.hls.amd.reports import SynthesisReport
from hwprof.hls.design import Design
from hwprof.hls.lowering.layers import UnfitError
from hwprof.hls.lowering.plan import make_plan
from hwprof.hls.timing.cycles import MEMORY_LATENCY, PIPELINES, Pipeline, Schedule, layer_cycles
from hwprof.hls.timing.work import Work, count_work

_NEWEST_RECORDS, _MOST_TIMES = 100, 300
_PRIOR_STRENGTH = 0.03
# The work of one layer or of a whole network, and the cycles that it took.
Timed = tuple[list[Work], float]


def engine_conditions(design: Design, report: SynthesisReport | None) -> dict[str, Any]:
    """Stored with a row, so that it can recalibrate the model."""
    loops = [
        loop for loop in (report.loops if report else ()) if loop.name in PIPELINES and loop.interval and loop.depth
    ]
    pipelines = {loop.name: [loop.interval, loop.depth] for loop in loops}
    return {"engine": design.top, "clock_mhz": design.clock_mhz, "pipelines": pipelines}


def calibrated_schedule(workdir: Workdir, design: Design) -> Schedule:
    """Intervals and depths come from the newest report. A board's times, else co-simulation's, fit the rest."""
    if not workdir.table.exists():
        return Schedule()
    with open_table(workdir.table) as table:
        records = list(table.records_at(table.keys_with_condition("engine", design.top, _NEWEST_RECORDS)))
    reports = [record.conditions[0]["pipelines"] for record in records if record.conditions[0].get("pipelines")]
    reported = reports[-1] if reports else {}
    pipelines = PIPELINES | {label: Pipeline(*figures) for label, figures in reported.items()}
    schedule, basis = Schedule(pipelines), ["a synthesis report"] * bool(reported)
    for source in ("measured", "cosim"):
        if times := [timed for r in records if r.source == source for timed in _times(r, design)][-_MOST_TIMES:]:
            schedule = _fitted(schedule, times)
            if source == "cosim":  # Its memory is ideal, so it cannot show that DDR is faster than assumed.
                schedule = replace(schedule, transfer_factor=max(schedule.transfer_factor, 1))
            basis.append(f"{len(times)} {source} times")
            break
    return replace(schedule, basis=" and ".join(basis))


def _times(record: Record, design: Design) -> Iterator[Timed]:
    design = replace(design, clock_mhz=record.conditions[0]["clock_mhz"])
    try:
        works = {tiled.layer.head.name: count_work(tiled, design) for tiled in make_plan(record.graph, design).layers}
    except UnfitError:
        return
    parts = [(kernel.nodes, kernel.timing.latency_ms) for kernel in record.kernels if kernel.timing]
    if not parts and record.call:
        parts = [(tuple(works), record.call.device_ms or record.call.latency_ms)]
    for names, latency_ms in parts:
        if own := [works[name] for name in names if name in works]:
            yield own, latency_ms * design.clock_mhz * 1000


def _fitted(schedule: Schedule, times: Sequence[Timed]) -> Schedule:
    from scipy.optimize import least_squares

    def scaled(logs: np.ndarray) -> Schedule:
        latency, transfer, compute = np.exp(logs).tolist()
        return replace(
            schedule, memory_latency=MEMORY_LATENCY * latency, transfer_factor=transfer, compute_factor=compute
        )

    def misses(logs: np.ndarray) -> np.ndarray:
        trial = scaled(logs)
        ratios = [sum(layer_cycles(work, trial) for work in works) / cycles for works, cycles in times]
        return np.append(np.log(ratios), _PRIOR_STRENGTH * logs)

    return scaled(least_squares(misses, np.full(3, 0.01), loss="soft_l1", f_scale=0.1, max_nfev=30).x)
