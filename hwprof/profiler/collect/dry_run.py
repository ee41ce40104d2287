"""`collect --dry-run`: compiles the graphs that a budget would buy, and times none."""

from dataclasses import dataclass, field
from random import Random
from typing import Any

from hwprof.budget import Budget, Progress
from hwprof.errors import DeviceError
from hwprof.profiler.collect.loop import Collected, load_timeout_s, timing_seconds
from hwprof.profiler.collect.sampling.sampler import Sampler
from hwprof.profiler.collect.sampling.subject import Subject
from hwprof.profiler.devices.device import Device
from hwprof.profiler.devices.ncs2.memory import memory_problem


@dataclass(frozen=True)
class DryRun(Collected):
    """`planned` graphs, of which `failed` did not compile. `estimated_s` is `compile_s` and a guess at the timing."""

    planned: int = 0
    failures: list[str] = field(default_factory=list)
    compile_s: float = 0.0
    estimated_s: float = 0.0


def compile_planned_graphs(device: Device, sampler: Sampler, rng: Random, clock: Budget, progress: Progress) -> DryRun:
    """A real run starts with the same draws, then departs from them as it learns the device's speed."""
    timing_s = 0.0
    failures: list[str] = []
    compiled: list[bool] = []
    while (left_s := clock.left - timing_s) > 0 or not (compiled or failures):
        subject = sampler.draw(rng, left_s)
        record, number = subject.record, len(compiled) + len(failures) + 1
        try:
            problem = memory_problem(_compile(device, subject, load_timeout_s(clock)))
        except DeviceError as error:
            problem = str(error)
        if problem:
            failures.append(f"Graph {number} ({record.family}{', lone kernel' * record.lone}): {problem}")
        else:
            compiled.append(record.lone)
            timing_s += timing_seconds(sampler.estimate_ms(record.graph), record.lone)
        progress(min((clock.spent + timing_s) / clock.seconds, 1), f"{len(compiled)} compiled, {len(failures)} failed")
    return DryRun(
        device.profile.name, 0, len(failures), compiled.count(False), compiled.count(True), "estimate", device.warnings,
        planned=len(compiled) + len(failures), failures=failures, compile_s=clock.spent,
        estimated_s=clock.spent + timing_s,
    )  # fmt: skip


def _compile(device: Device, subject: Subject, timeout_s: float) -> dict[str, Any]:
    if subject.file:
        return device.compile_only(subject.file, subject.inputs, (), timeout_s)
    return device.compile_graph(subject.record.graph, (), timeout_s)
