"""The cycle model: what a layer's loops and bursts would take. Its results are always estimates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hwprof.hls.codegen.descriptors import LAYER_FIELDS, TERM_FIELDS
from hwprof.hls.design import BURST_BEATS
from hwprof.hls.lowering.layers import Template
from hwprof.hls.lowering.plan import Plan
from hwprof.hls.lowering.tiling import MATRIX_TEMPLATES
from hwprof.hls.timing.work import STAGES, Work, count_work

Counts = np.ndarray | int


class Pipeline(NamedTuple):
    interval: int
    depth: int

    def cycles(self, trips: Counts) -> np.ndarray:
        """The rule that AMD's reports follow."""
        return np.where(np.greater(trips, 0), self.interval * (trips - 1) + max(self.depth - 1, self.interval), 0)


# Assumed until a synthesis report says otherwise.
PIPELINES = {
    **dict.fromkeys(("descriptor_words", "curve_words", "term_words"), Pipeline(1, 3)),
    **dict.fromkeys(("patch_beats", "weight_beats", "result_beats", "matrix_rows"), Pipeline(1, 3)),
    "matrix_pixels": Pipeline(1, 16),
    "lanewise_taps": Pipeline(1, 12),
    "argmax_pixels": Pipeline(1, 8),
    "finish_pixels": Pipeline(1, 12),
}
MEMORY_LATENCY = 64
_LOOP_ENTRY, _FUNCTION_CALL = 2, 4
_BURST_SETUP, _BURST_GAP = 7, 4
_PAGE_BYTES = 4096


@dataclass(frozen=True)
class Schedule:
    """What the model cannot count. `basis` says what it was calibrated on, if anything."""

    pipelines: Mapping[str, Pipeline] = field(default_factory=lambda: PIPELINES)
    memory_latency: float = MEMORY_LATENCY
    transfer_factor: float = 1.0
    compute_factor: float = 1.0
    basis: str = ""

    def loop(self, label: str, trips: Counts) -> np.ndarray:
        return self.pipelines[label].cycles(trips) + _LOOP_ENTRY


class Turns(NamedTuple):
    """For each turn of the engine's main loop: its cycles, and the bytes through each of the three wide ports."""

    cycles: np.ndarray
    port_bytes: np.ndarray


def cycles_by_layer(plan: Plan, schedule: Schedule) -> list[float]:
    return [layer_cycles(count_work(tiled, plan.design), schedule) for tiled in plan.layers]


def layer_cycles(work: Work, schedule: Schedule) -> float:
    tables = ("descriptor_words", len(LAYER_FIELDS)), ("curve_words", work.curve_words)
    start = sum(_transfer(work, schedule, label, words, 4) for label, words in tables)
    return float(start + turns(work, schedule).cycles.sum() + _FUNCTION_CALL)


def turns(work: Work, schedule: Schedule) -> Turns:
    """A turn lasts as long as its slowest stage, or as DDR needs for all of them together."""
    design, beat = work.design, 2 * work.design.beat_lanes

    def at(stage: int, values: np.ndarray) -> np.ndarray:
        return np.pad(values, (stage, STAGES - 1 - stage))

    stages = [
        at(0, np.full(len(work.taps), _transfer(work, schedule, "term_words", len(TERM_FIELDS), 4))),
        at(1, work.patch_rows * _transfer(work, schedule, "patch_beats", work.patch_beats, beat)),
        at(1, _transfer(work, schedule, "weight_beats", work.weight_beats, beat)),
        at(2, _compute(work, schedule) * schedule.compute_factor),
        at(3, work.result_rows * _transfer(work, schedule, "result_beats", work.result_beats, beat)),
    ]
    moved = (1, work.patch_rows * work.patch_beats), (1, work.weight_beats), (3, work.result_rows * work.result_beats)
    port_bytes = beat * np.array([at(stage, beats) for stage, beats in moved])
    all_bytes = port_bytes.sum(axis=0) + 4 * len(TERM_FIELDS)
    ddr = all_bytes / design.board.ddr_bytes_per_s * design.clock_mhz * 1e6 * schedule.transfer_factor
    return Turns(np.maximum.reduce([*stages, ddr]) + 2 * _FUNCTION_CALL, port_bytes)


def _transfer(work: Work, schedule: Schedule, label: str, beats: Counts, beat_bytes: int) -> np.ndarray:
    """One stretch of memory. Later bursts are requested early, so only the first waits for DDR."""
    design = work.design
    port = beats * beat_bytes / design.board.port_bytes_per_s * design.clock_mhz * 1e6 * schedule.transfer_factor
    moving = np.maximum(schedule.pipelines[label].cycles(beats), np.maximum(port, beats * schedule.transfer_factor))
    further_bursts = (beats - 1) // min(BURST_BEATS, _PAGE_BYTES // beat_bytes)
    waiting = schedule.memory_latency + _BURST_SETUP + _BURST_GAP * further_bursts
    return np.where(np.greater(beats, 0), moving + waiting, 0) + _LOOP_ENTRY


def _compute(work: Work, schedule: Schedule) -> np.ndarray:
    if work.template in MATRIX_TEMPLATES:
        sums = work.taps * (
            schedule.loop("matrix_rows", work.design.lanes) + schedule.loop("matrix_pixels", work.pixels)
        )
    else:
        label = "argmax_pixels" if work.template == Template.ARGMAX else "lanewise_taps"
        sums = schedule.loop(label, work.taps * work.pixels)
    return sums + schedule.loop("finish_pixels", work.finished_pixels)
