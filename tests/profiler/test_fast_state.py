"""`collect`, `fit`, `predict` and `measure` give the undisturbed latency of a machine that has two speeds."""

import shutil
from dataclasses import replace
from random import Random

import numpy as np
import onnx
import own_spaces
import pytest
from simulated_device import simulated
from support import conv_model, save, stored
from two_speed_device import SLOWDOWN, Machine, spells, throttling, true_ms

import hwprof
from hwprof.data import fast_state
from hwprof.data.fast_state import CALM_RATIO, PROBE_MS, disturbed_share, fast_visits, in_visits, level_of
from hwprof.data.records import KernelRecord, ProbeReading, Timing
from hwprof.data.table import open_table
from hwprof.data.workdir import Workdir
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.predictors.file import read_predictor
from hwprof.predictors.model.latency import LatencyModel
from hwprof.profile import Profile
from hwprof.profiler.collect.sampling.networks import random_cnn
from hwprof.profiler.timing import known_levels

UNSEEN = [graph for seed in range(1000, 1060) if true_ms(graph := random_cnn(Random(seed))) < 30]
MODEL = conv_model(channels=128)
MODEL_MS = true_ms(from_onnx(MODEL).graph)


@pytest.fixture(autouse=True)
def _real_threshold(monkeypatch):
    monkeypatch.setattr(fast_state, "CALM_RATIO", CALM_RATIO)


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def always_slow(machine):
    return SLOWDOWN


def collect(machine, slowdown, budget=40, **options):
    machine.slowdown = slowdown
    return hwprof.collect("lab", budget=budget, space="cnn", **options)


def measure(machine, slowdown, device="lab", **options):
    machine.slowdown = slowdown
    return hwprof.measure(save(MODEL), device, **options)[0]


def predictions():
    latency_model = LatencyModel(read_predictor(Workdir().predictor(hwprof.fit().profile)))
    return [latency_model.predict(graph) for graph in UNSEEN]


def errors(predicted):
    return np.array([p.latency_ms / true_ms(graph) - 1 for p, graph in zip(predicted, UNSEEN, strict=True)])


@pytest.mark.parametrize("share", [0, 0.5, 0.8])
@pytest.mark.slow
def test_the_fast_latencies_are_recovered_and_the_slow_state_is_predicted(machine, share):
    collected = collect(machine, spells(share), budget=60 + 80 * share)
    predicted = predictions()
    covered = np.array([not prediction.doubts for prediction in predicted])
    assert covered.mean() > 0.6
    assert np.abs(errors(predicted))[covered].mean() < 0.02
    assert np.mean([p.low_ms <= true_ms(graph) <= p.high_ms for p, graph in zip(predicted, UNSEEN, strict=True)]) > 0.85
    first = predicted[0]
    assert (collected.throttles, first.sustained_ms) == (False, None)
    assert collected.disturbed_share == first.disturbed_share == pytest.approx(share, abs=0.1)
    if share:
        assert first.disturbed_ms == pytest.approx(SLOWDOWN * first.latency_ms, rel=0.03)
        assert collected.retaken > 0
    else:
        assert (first.disturbed_ms, first.disturbed_share, collected.warnings) == (None, 0, [])


@pytest.mark.slow
def test_a_device_that_throttles_is_reported_with_its_sustained_time(machine, cli):
    assert collect(machine, throttling, budget=120).throttles
    predicted = predictions()
    assert np.abs(errors(predicted)).mean() < 0.02
    assert predicted[0].sustained_ms == pytest.approx(SLOWDOWN * predicted[0].latency_ms, rel=0.03)
    assert "ms sustained" in cli("predict", save(MODEL)).stdout
    measured = measure(machine, throttling, budget=60)
    assert (measured.latency_ms, measured.sustained_ms) == pytest.approx((MODEL_MS, SLOWDOWN * MODEL_MS), rel=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_a_neighbour_is_not_taken_for_throttling(machine, seed):
    measured = measure(machine, spells(0.3 + 0.1 * seed, seed, cycle_s=4 + 2 * seed), budget=60)
    assert (measured.latency_ms, measured.disturbed_ms) == pytest.approx((MODEL_MS, SLOWDOWN * MODEL_MS), rel=0.02)
    assert (measured.sustained_ms, measured.saw_fast_state, measured.warnings) == (None, True, [])
    assert measured.low_ms < MODEL_MS < measured.high_ms < 1.1 * measured.low_ms


def test_the_interval_of_a_measurement_covers_a_clock_that_wanders_within_the_calm_band(machine):
    covered = []
    for clock in np.linspace(1.005, 1.095, 10):
        measured = measure(machine, lambda machine, clock=clock: clock, budget=1)
        covered.append(measured.low_ms < 1.05 * MODEL_MS < measured.high_ms)
    assert np.mean(covered) >= 0.9


@pytest.mark.slow
def test_safe_holds_the_limit_against_the_disturbed_time(machine, cli):
    collect(machine, spells(0.5))
    cli("fit")
    (result,) = cli("predict", save(MODEL), "--json").value
    between = (result["high_ms"] + result["disturbed_ms"]) / 2
    assert result["high_ms"] < between
    assert "PASS" in cli("predict", "model.onnx", "--max-latency", between).stdout
    refused = cli("predict", "model.onnx", "--max-latency", between, "--safe", status=3).stdout
    assert "FAIL: its time while the device is disturbed" in refused
    assert "PASS" in cli("predict", "model.onnx", "--max-latency", 1.01 * result["disturbed_ms"], "--safe").stdout


@pytest.mark.slow
def test_a_later_run_in_a_slow_spell_moves_no_prediction_and_asks_for_more_time(machine):
    assert collect(machine, spells(0), budget=25).drift is None
    before = errors(predictions())
    second = collect(machine, always_slow, budget=600)
    assert (second.drift, second.disturbed_share) == (pytest.approx(SLOWDOWN - 1, abs=0.03), 1)
    assert second.more_time_s >= 600
    assert "Collect for about" in second.warnings[0]
    np.testing.assert_allclose(errors(predictions()), before)


@pytest.mark.slow
def test_an_earlier_run_in_a_slow_spell_is_left_out_once_the_fast_state_is_seen(machine):
    first = collect(machine, always_slow, budget=15)
    assert "disturbed throughout" in collect(machine, spells(0), budget=60).warnings[0]
    assert hwprof.fit().disturbed_graphs == first.networks + first.lone_kernels
    assert np.abs(errors(predictions())).mean() < 0.03


@pytest.mark.slow
def test_with_too_few_calm_networks_the_interval_still_holds_the_fast_latency(machine):
    collect(machine, lambda machine: 1 if machine.spent_s < 4 else SLOWDOWN)
    assert "slower timings were fitted too" in hwprof.fit().warnings[0]
    assert np.mean([p.low_ms <= true_ms(g) <= p.high_ms for p, g in zip(predictions(), UNSEEN, strict=True)]) > 0.85


def test_timing_moves_to_a_calm_core_and_starts_on_the_fastest(machine):
    machine.cores = {0, 1, 2}
    swapping = measure(machine, lambda m: 1 if m.core == 1 + m.spent_s // 3 % 2 else SLOWDOWN, budget=12)
    assert (swapping.latency_ms, swapping.disturbed_ms) == (pytest.approx(MODEL_MS, rel=0.02), None)


def test_several_threads_wait_for_the_fast_state(machine):
    machine.cores = {0, 1}
    measured = measure(machine, spells(0.8), threads=2, budget=20)
    assert (measured.device, measured.latency_ms) == ("lab-2threads", pytest.approx(MODEL_MS, rel=0.02))


def test_an_accelerators_own_clock_is_not_scaled_by_its_hosts_state(machine):
    machine.own_clock = True
    measured = measure(machine, spells(0.8), budget=20)
    assert (measured.device_ms, measured.transfer_ms) == pytest.approx((MODEL_MS, MODEL_MS), rel=0.03)
    collect(machine, spells(0.5), budget=10)
    for _, record in stored():
        kernels_ms = sum(kernel.timing.latency_ms for kernel in record.kernels if kernel.timing)
        assert kernels_ms == pytest.approx(true_ms(record.graph) - 0.05, abs=1e-3)


def test_a_default_measure_waits_for_the_fast_state_that_it_saw_before(machine):
    measure(machine, spells(0))
    ends = machine.spent_s + 50
    waited = measure(machine, lambda machine: SLOWDOWN if machine.spent_s < ends else 1)
    assert (waited.latency_ms, waited.disturbed_ms) == pytest.approx((MODEL_MS, SLOWDOWN * MODEL_MS), rel=0.02)
    assert not Workdir().root.exists()


@pytest.mark.parametrize("source", ["cache", "table", "predictor"])
def test_measure_in_a_slow_spell_says_that_it_never_saw_the_fast_state(machine, source, cli):
    if source == "cache":
        measure(machine, spells(0))
    else:
        collect(machine, spells(0), budget=15)
    if source == "predictor":
        hwprof.fit(out="lab.json")
        shutil.rmtree(Workdir().root)
    device = "lab.json" if source == "predictor" else "lab"
    result = measure(machine, always_slow, device, budget=5)
    assert (result.saw_fast_state, result.more_time_s > 5) == (False, True)
    assert 0.9 * MODEL_MS < result.low_ms < MODEL_MS
    assert "never saw the fast state" in cli("measure", "model.onnx", "--device", device, "--budget", 1).stderr


def test_the_cache_of_readings_expires_and_may_be_damaged(machine):
    measure(machine, spells(0))
    machine.rest(25 * 3600)
    assert measure(machine, always_slow).saw_fast_state
    (path,) = known_levels._folder().iterdir()
    path.write_text("[[1,")
    assert measure(machine, spells(0)).latency_ms == pytest.approx(MODEL_MS, rel=0.02)


@pytest.mark.slow
def test_a_search_keeps_only_finalists_times_from_the_fast_state(machine):
    collect(machine, spells(0), budget=15)
    hwprof.fit()
    calm = hwprof.search(own_spaces.space, steps=2, strategy="random")
    assert calm.best.measured_ms == pytest.approx(true_ms(from_onnx(onnx.load(calm.best.onnx)).graph), rel=0.03)
    machine.slowdown = always_slow
    slow = hwprof.search(own_spaces.space, steps=2, strategy="random")
    assert (slow.best.measured_ms, "disturbed throughout" in slow.warnings[0]) == (None, True)


def test_a_device_that_refuses_the_probe_is_still_timed(machine):
    machine.refuses_probe = True
    measured = measure(machine, spells(0.5), budget=20)
    assert measured.latency_ms == pytest.approx(MODEL_MS, rel=0.02)
    assert "no depthwise layers" in measured.warnings[0]
    assert collect(machine, spells(0), budget=3).rows > 0
    assert not any(PROBE_MS in state for _, record in stored() for state in record.conditions)


@pytest.mark.slow
def test_fit_alone_corrects_a_table_whose_visits_have_no_readings_of_their_own():
    """As hwprof 0.1 wrote it: the median of five visits, and a reading every second. It is slow for 70% of the time."""

    def slowdown(at):
        return SLOWDOWN if at % 20 < 14 else 1

    def visited(timing, times):
        samples = [timing.latency_ms * slowdown(at) for at in times]
        return Timing(float(np.median(samples)), samples)

    with open_table(Workdir().table) as table, table.transaction():
        run = table.add_run(Profile("old", "cpu", "made up", "none", "float32", 1, "unknown"), {})
        table.save_probe_readings(run, [ProbeReading(at, slowdown(at)) for at in range(300)])
        for seed in range(60):
            record = simulated(seed)
            times = [4.5 * seed + 2 * visit + 0.2 for visit in range(5)]
            kernels = [KernelRecord(kernel.nodes, visited(kernel.timing, times)) for kernel in record.kernels]
            table.save(run, replace(record, call=visited(record.call, times), kernels=kernels, visited_at=times))
    fitted = hwprof.fit()
    latency_model = LatencyModel(read_predictor(Workdir().predictor("old")))
    unseen = [simulated(seed) for seed in range(100, 120)]
    misses = [abs(latency_model.latency_ms(record.graph) / record.call.latency_ms - 1) for record in unseen]
    assert np.mean(misses) < 0.03
    assert (fitted.disturbed_share, fitted.disturbed_graphs > 0) == (pytest.approx(0.7, abs=0.01), True)


def test_a_stall_between_two_calm_readings_and_a_spike_in_one_kernel_are_left_out():
    assert fast_visits([9.0, 1.0, 1.02, 0.5], [True, True, True, False]) == [1, 2]
    record = replace(simulated(0), call=Timing(2, [2, 2]), kernels=[KernelRecord(("a",), Timing(0.2, [0.1, 0.3]))])
    assert in_visits(record, [0, 1]).kernels[0].timing.latency_ms == 0.1


def test_blips_are_no_slow_state_and_hours_of_slowness_do_not_raise_the_level():
    blips = [ProbeReading(step / 4, 2.0 if step % 10 == 0 else 1.0) for step in range(400)]
    assert disturbed_share(blips, level_of(blips)) == 0
    assert level_of(blips + [ProbeReading(100 + step / 4, 2.0) for step in range(50_000)]) == 1
