"""Timing with the NCS2's worker: on the real old OpenVINO's CPU plugin, and on made-up sticks with faults."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from support import HELPERS, can_be_fitted, collect_until, conv_model, recovered, save, stored

from hwprof.errors import DeviceGoneError
from hwprof.profiler.devices import device
from hwprof.profiler.devices.registry import KINDS

pytestmark = [pytest.mark.network, pytest.mark.slow]


@pytest.fixture
def sticks(ncs2_env, monkeypatch):
    monkeypatch.setitem(KINDS, "ncs2", replace(KINDS["ncs2"], script=HELPERS.joinpath("fake_stick_worker.py")))
    monkeypatch.setattr(device, "_SHORTEST_TIMEOUT_S", 4)


def test_without_a_stick_collect_says_what_to_do(ncs2_env, cli):
    if next(entry for entry in cli("devices", "--json").value if entry["name"] == "ncs2")["available"]:
        pytest.skip("a stick is plugged in")
    message = cli("collect", "--device", "ncs2", status=1).stderr
    assert "No free Neural Compute Stick 2" in message
    assert "udev" in message
    assert not Path("hwprof-work").exists()


def test_the_same_worker_collects_on_the_cpu_plugin_under_a_profile_that_says_so(ncs2_env, cli):
    assert collect_until(can_be_fitted, "ncs2:CPU").profile == "ncs2-CPU"
    for _, record in stored():
        convolutions = {node.name for node in record.graph.nodes if node.op.label == "Conv"}
        # With AVX2, a depthwise layer may run inside the one before it.
        convolutions -= {node.name for node in record.graph.nodes if node.layer.kind == "depthwise"}
        assert all(len(convolutions.intersection(kernel.nodes)) <= 1 for kernel in record.kernels)
    assert cli("fit", "--json").value["profile"] == "ncs2-CPU"
    assert "2021.4.2 CPU plugin" in Path("hwprof-work/predictors/ncs2-CPU.json").read_text()
    assert cli("predict", save(conv_model()), "--json").value[0]["kernels"][0]["op"] == "Conv+Relu"


def test_measure_splits_the_time_and_records_the_chosen_sticks_state(sticks, cli):
    options = save(conv_model()), "--budget", 0.3, "--device"
    (result,) = cli("measure", *options, "ncs2:MYRIAD.1.2-ma2480", "--json").value
    assert result["device_ms"] + result["transfer_ms"] == pytest.approx(result["latency_ms"])
    assert result["device_ms"] > 0
    assert result["transfer_ms"] > 0
    assert re.fullmatch("[0-9a-f]{12}", result["conditions"].pop("firmware"))
    assert (result["device"], result["conditions"]) == (
        "ncs2",
        {"temperature_c": 45, "stick": "1.2-ma2480", "streams": 1},
    )
    assert "ncs2:1.1-ma2480, ncs2:1.2-ma2480" in cli("measure", *options, "ncs2:9", status=1).stderr


@pytest.mark.parametrize(("fault", "reason"), [("hang", "no answer"), ("unplug", "NC_ERROR"), ("memory", "OF_MEMORY")])
def test_a_fault_is_recorded_and_loses_no_row(fault, reason, sticks, monkeypatch):
    monkeypatch.setenv("FAULT", fault)
    result = collect_until(recovered, "ncs2", space="stereo")
    records = [record for _, record in stored()]
    (failure,) = [record for record in records if record.error]
    assert reason in failure.error
    assert all(record.call.device_ms is not None and record.conditions for record in records if record is not failure)
    assert sum(record.rows for record in records if record.call) == result.rows
    assert len(records) >= 7  # Four were loaded before the fault.


def test_a_hot_stick_is_waited_for_and_its_timings_are_dropped(sticks, monkeypatch):
    monkeypatch.setenv("FAULT", "heat")
    result = collect_until(lambda records: len(records) > 4, "ncs2", space="stereo")
    assert (result.failed, "too hot" in result.warnings[0]) == (0, True)
    assert {state["temperature_c"] for _, record in stored() for state in record.conditions} == {45}


def test_a_stick_that_stays_away_ends_the_run_and_keeps_its_rows(sticks, monkeypatch):
    monkeypatch.setenv("FAULT", "gone")
    monkeypatch.setattr(device, "_RETURN_S", 1)
    with pytest.raises(DeviceGoneError, match=r"did not come back.*rows so far are stored"):
        collect_until(recovered, "ncs2", space="stereo")
    assert sum(bool(record.call) for _, record in stored()) == 4


@pytest.mark.parametrize("fault", ["hang", "unplug", "memory"])
def test_measure_survives_a_fault(fault, sticks, monkeypatch, cli):
    monkeypatch.setenv("FAULT", fault)
    results = cli("measure", *[save(conv_model())] * 7, "--device", "ncs2", "--budget", 0.5, "--json").value
    assert all(result["latency_ms"] > 0 for result in results)
    assert "restarted" in results[4]["warnings"][0]
