"""Times without a board: from co-simulation, from synthesis reports, or from the cycle model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from hwprof.budget import Budget
from hwprof.data.records import KernelRecord, Record, Timing
from hwprof.errors import DeviceError
from hwprof.hls.amd.reports import SynthesisReport
from hwprof.hls.amd.vitis import Tool, ToolRunner
from hwprof.hls.codegen.build import build_untrained
from hwprof.hls.codegen.descriptors import program_words
from hwprof.hls.codegen.project import project_files
from hwprof.hls.design import Design
from hwprof.hls.lowering.plan import Plan, make_plan
from hwprof.hls.timing.cycles import Schedule, cycles_by_layer
from hwprof.hls.timing.recalibration import engine_conditions

# Co-simulation copies this many beats for each port, and manages a few thousand cycles a second.
_CAPACITY, _MOST_SIMULATED_CYCLES = 1 << 17, 200_000
# A report counts the three turns that empty the pipeline as full ones.
_FEWEST_SYNTHESISED_STEPS, _MOST_SYNTHESISED_CYCLES = 30, 3_000_000
_LONGEST_RUN_S = 3600.0


class CycleModel:
    name = "estimate"

    def __init__(self, design: Design, schedule: Schedule) -> None:
        self.design, self.schedule, self.warnings = design, schedule, list[str]()

    def choose(self, record: Record, plan: Plan, rng: Random) -> Record | None:
        """What to time of a sampled network."""
        return record

    def time(self, record: Record, plan: Plan, clock: Budget) -> Record:
        return self._timed(record, plan, cycles_by_layer(plan, self.schedule))

    def _timed(self, record: Record, plan: Plan, cycles: Sequence[float]) -> Record:
        times = list(map(self.design.milliseconds, cycles))
        kernels = [
            KernelRecord(tuple(node.name for node in layer.nodes), Timing(latency_ms, [latency_ms]))
            for layer, latency_ms in zip(plan.network.layers, times, strict=True)
        ]
        kernels += [KernelRecord((node.name,), None) for node in plan.network.free]
        return replace(record, call=Timing(sum(times), [sum(times)], sum(times)), kernels=kernels, source=self.name)


class Synthesis(CycleModel):
    """Synthesises the engine with one layer's trip counts, and takes the report's latency."""

    name = "synthesis"

    def __init__(self, design: Design, tool: Tool, cache: Path) -> None:
        super().__init__(design, Schedule())
        self._runner = ToolRunner(tool, design, cache)

    def choose(self, record: Record, plan: Plan, rng: Random) -> Record | None:
        """One layer that is small enough. Rare kinds are as likely as common ones."""
        by_kind: dict[str, list[Record]] = {}
        for tiled, cycles in zip(plan.layers, cycles_by_layer(plan, self.schedule), strict=True):
            if cycles <= _MOST_SYNTHESISED_CYCLES:
                lone = Record(record.graph.part(tiled.layer.nodes), record.family, lone=True)
                if self._suits(make_plan(lone.graph, self.design), cycles):
                    by_kind.setdefault(tiled.layer.head.layer.kind, []).append(lone)
        return rng.choice(rng.choice(list(by_kind.values()))) if by_kind else None

    def time(self, record: Record, plan: Plan, clock: Budget) -> Record:
        files = project_files(build_untrained(record.graph, self.design))
        report = self._runner.synthesise(files, min(clock.left, _LONGEST_RUN_S))
        if report.latency is None:
            raise DeviceError("The synthesis report leaves the latency undefined.")
        return self._reported(record, plan, report.latency.most, report)

    def _suits(self, plan: Plan, cycles: float) -> bool:
        return len(plan.layers) == 1 and plan.layers[0].steps >= _FEWEST_SYNTHESISED_STEPS

    def _reported(self, record: Record, plan: Plan, cycles: int, report: SynthesisReport) -> Record:
        if (report.estimated_ns or 0) > (report.target_ns or 0) and not self.warnings:
            self.warnings.append(
                f"Synthesis estimates a period of {report.estimated_ns} ns, over the target. Lower --clock."
            )
        return replace(self._timed(record, plan, [cycles]), conditions=[engine_conditions(self.design, report)])


class Cosimulation(Synthesis):
    """Synthesises the engine once, and simulates its Verilog on one layer after another."""

    name = "cosim"

    def time(self, record: Record, plan: Plan, clock: Budget) -> Record:
        files = project_files(build_untrained(record.graph, self.design), _CAPACITY)
        synthesis = self._runner.synthesise(files, min(clock.left, _LONGEST_RUN_S), keep_project=True)
        report = self._runner.cosimulate(files, min(clock.left, _LONGEST_RUN_S))
        if report.latency is None:
            raise DeviceError(f"The co-simulation gave no latency: its status is {report.status}.")
        return self._reported(record, plan, report.latency.most, synthesis)

    def _suits(self, plan: Plan, cycles: float) -> bool:
        needed = max(plan.vectors * self.design.vector_beats, program_words(plan.layers))
        return len(plan.layers) == 1 and cycles <= _MOST_SIMULATED_CYCLES and needed <= _CAPACITY
