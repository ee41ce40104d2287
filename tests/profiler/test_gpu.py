"""The `gpu` device over a made-up card, and the predictor's model of a launch queue."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from simulated_device import fitted_to, simulated
from support import HELPERS, can_be_fitted, collect_until, conv_model, save, stored

from hwprof.predictors.file import read_predictor, write_predictor
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.model.launches import with_waits
from hwprof.profiler.devices.registry import KINDS

NVIDIA_SMI = """#!/bin/sh
case "$2" in
    --query-gpu=power.limit) echo 700.00 ;;
    --query-gpu=*) echo "1980, 2619, [N/A]" ;;
    *) printf '11\\n12\\n' ;;
esac
"""


@pytest.fixture
def card(monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, "gpu", replace(KINDS["gpu"], script=HELPERS.joinpath("fake_cuda_worker.py")))
    Path("nvidia-smi").write_text(NVIDIA_SMI)
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.slow
def test_without_a_card_nothing_runs_on_the_cpu(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "finds no NVIDIA GPU" in cli("collect", "--device", "gpu", status=1).stderr


@pytest.mark.slow
def test_collect_stores_transfers_launches_clocks_and_a_lack_of_memory(card, cli):
    result = collect_until(can_be_fitted, "gpu")
    records = [record for _, record in stored()]
    assert ["out of memory" in record.error for record in records if record.error] == [True, True]
    assert "Other processes" in result.warnings[0]
    for record in filter(lambda record: record.call, records):
        assert 0 < record.call.device_ms < record.call.latency_ms
        assert all(kernel.timing.launch_ms > 0 for kernel in record.kernels if kernel.timing)
        assert record.conditions[0].pop("probe_ms") > 0
        assert record.conditions[0] == {"clock_mhz": 1980, "memory_clock_mhz": 2619, "other_processes": 1}
    fitted = read_predictor(Path(cli("fit", "--json").value["predictor"]))
    assert fitted.profile.power_mode == "700 W"
    kernels = cli("predict", save(conv_model()), "--json").value[0]["kernels"]
    assert {kernel["op"] for kernel in kernels} == {"Conv", "Relu"}


@pytest.mark.parametrize(
    ("options", "profile"),
    [("gpu --precision tf32", "gpu-tf32"), ("gpu:1 --precision float16 --mode graph", "gpu-1-float16-graph")],
)
@pytest.mark.slow
def test_precisions_and_modes_are_separate_profiles(options, profile, card, cli, monkeypatch):
    if "tf32" in options:
        monkeypatch.setenv("TF32", "expected")
    result = cli("collect", "--space", "stereo", "--budget", 0.1, "--device", *options.split(), "--json").value
    launches = [k.timing.launch_ms for _, record in stored() for k in record.kernels if k.timing]
    assert (result["profile"], any(launches)) == (profile, "graph" not in options)


def test_a_launch_costs_nothing_while_there_is_a_backlog():
    assert with_waits(np.array([1.0, 10, 1, 1]), np.full(4, 2.0)).tolist() == [3, 11, 1, 1]


@pytest.mark.slow
def test_the_predictor_does_not_count_launches_twice():
    write_predictor(fitted_to([simulated(seed, launch_ms=0.2) for seed in range(60)]), Path("gpu.json"))
    latency_model = LatencyModel(read_predictor(Path("gpu.json")))
    unseen = [simulated(seed, launch_ms=0.2) for seed in range(100, 130)]
    truth = np.array([record.call.latency_ms for record in unseen])
    predicted = [latency_model.predict(record.graph).latency_ms for record in unseen]
    added_up = [sum(kernel.timing.latency_ms + 0.2 for kernel in record.kernels) for record in unseen]
    assert np.abs(predicted / truth - 1).mean() < 0.03 < 0.2 < np.abs(added_up / truth - 1).mean()
    assert latency_model.latencies_ms(record.graph for record in unseen) == pytest.approx(predicted)
