"""A machine that sleeps, turns slow or drifts, on a made-up device with a made-up clock."""

import time
from random import Random
from types import SimpleNamespace

import pytest
from simulated_device import simulated
from support import stored

from hwprof.budget import Budget, no_progress
from hwprof.data.table import open_table
from hwprof.profile import Profile
from hwprof.profiler import collector
from hwprof.profiler.device_kind import DeviceKind
from hwprof.profiler.visits import LoadedModel, Visit
from hwprof.workdir import Workdir

RECORD = simulated(0)


class Machine:
    """Every call takes a millisecond, times the `slowdown` at that second."""

    profile, kind, memory_bytes = Profile("lab", "cpu", "", "", "float32", 1, ""), DeviceKind, None

    def __init__(self, monkeypatch):
        self.now, self.slept, self.warnings = 1000.0, 0.0, []
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(time, "time", lambda: self.now + self.slept)
        monkeypatch.setattr(time, "sleep", self.wait)
        monkeypatch.setattr(collector, "CounterMap", lambda *arguments: None)
        monkeypatch.setattr(collector, "kernel_records", lambda *arguments: [])

    def wait(self, seconds):
        self.now += seconds

    def load_graph(self, graph, counters, timeout_s):
        self.wait(0.5)
        return LoadedModel(counters, 1, [])

    def unload(self, model):
        pass

    def visit(self, model, span_ms=20):
        self.wait(0.03)
        model.visits.append(Visit([self.slowdown(self.now - self.start, model)], [], time.time()))

    def collect(self, slowdown):
        self.slowdown, self.start = slowdown, self.now
        subject = SimpleNamespace(record=RECORD, file=None, makers={})
        sampler = SimpleNamespace(draw=lambda *_: subject, estimate_ms=lambda _: 1, observe=lambda _: None)
        with open_table(Workdir().table) as table:
            run = table.start_run(self.profile, {})
            return collector.Collector(self, table, run, sampler, Random(0)).run(Budget(100), no_progress)


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def samples():
    return [sample for _, record in stored() for sample in record.call.samples_ms]


def test_a_slow_spell_is_waited_out_and_its_timings_are_taken_again(machine):
    result = machine.collect(lambda at, model: 2.5 if 30.2 < at < 45 else 1)
    assert (set(samples()), result.retaken > 0, result.warnings) == ({1}, True, [])


def test_a_stall_that_the_references_miss_is_taken_again(machine):
    rng = Random(0)
    result = machine.collect(lambda at, model: 9 if model.key and 30 < at < 60 and rng.random() < 0.05 else 1)
    assert (set(samples()), result.retaken > 0) == ({1}, True)


def test_timings_around_a_sleep_are_taken_again(machine):
    def napping(at, model):
        if at > 30 and model.key and len(model.visits) == 2 and not machine.slept:
            machine.slept = 3600
            return 1.5
        return 1

    assert machine.collect(napping).retaken > 0
    assert set(samples()) == {1}


def test_a_machine_that_stays_slow_is_reported_and_its_usual_swings_are_kept(machine):
    swinging = machine.collect(lambda at, model: 1.6 if at % 20 > 12 else 1)
    assert (swinging.retaken, set(samples())) == (0, {1, 1.6})
    for slowdown in (lambda at, _: 2.5 if at > 50 else 1, lambda at, _: 2.5 if at > 20 and at % 17 > 2 else 1):
        assert "much of the run" in machine.collect(slowdown).warnings[0]


@pytest.mark.parametrize("start", [85.1, 85.6, 86.1, 86.6])
def test_a_spell_that_lasts_to_the_end_leaves_no_graph_that_was_timed_in_it(start, machine):
    result = machine.collect(lambda at, model: 2.5 if at > start else 1)
    assert {record.call.latency_ms for _, record in stored()} == {1}
    assert ("slow at the end" in result.warnings[0], result.networks) == (True, len(stored()))


def test_drift_since_the_last_collection_is_reported(machine):
    first, second, third = (machine.collect(lambda *_, by=by: by) for by in (1, 1.3, 1.3))
    assert (first.drift, second.drift, third.drift) == (None, pytest.approx(0.3), 0)
    assert ("30% more time" in second.warnings[0], third.warnings) == (True, [])
