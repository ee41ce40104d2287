"""`search` and `demo` from the command line, on the stereo task."""

import csv
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from simulated_device import fitted_to, simulated

import hwprof
from hwprof.cli import demo
from hwprof.predictors.file import write_predictor


def exported(cli, run):
    cli("export", "--run", run, "--out", "run.csv")
    with Path("run.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_search_gives_trained_files_whose_figures_the_other_commands_confirm(workdir, kitti, cli):
    options = "--data", kitti, "--disparities", 16, "--frame", "48x96", "--run", "first", "--steps", 2, "--updates", 3
    result = cli("search", *options, "--json").value
    assert (result["evaluations"], result["held_out"], result["source"]) == (2, ["000003_10"], "measured")
    assert result["best"] == min(result["front"], key=lambda network: network["latency_ms"] / network["accuracy"])
    for network in result["finalists"]:
        prediction = hwprof.load_predictor().predict(network["onnx"])
        assert prediction.shape == {"left": (1, 3, 48, 96), "right": (1, 3, 48, 96)}
        assert prediction.latency_ms == pytest.approx(network["latency_ms"], rel=0.02)
        d1 = hwprof.evaluate(network["onnx"], kitti, frames=["3"]).d1_refined
        assert d1 == pytest.approx(100 - 100 * network["accuracy"])
        assert network["measured_ms"] > 0
    assert [Path(path).read_bytes()[:4] for path in result["plots"].values()] == [b"\x89PNG"] * 5
    rows = [(row["stage"], row["parent"], bool(row["measured_ms"])) for row in exported(cli, "first")]
    assert rows == [
        ("candidate", "", False),
        ("candidate", "candidate-001.onnx", False),
        ("finalist", "", True),
        ("finalist", "", True),
    ]
    assert "4 from the journal" in cli("search", *options).stdout
    assert "--patch was not given, and is now 9" in cli("search", *options, "--patch", 9, status=2).stderr


@pytest.mark.slow
def test_a_search_that_is_terminated_goes_on_to_the_same_end(toy, kitti, cli):
    options = "--device", toy, "--data", kitti, "--disparities", 16, "--frame", "100x100", "--max-latency", 15, "--safe"
    command = ["search", *map(str, options), "--steps", "2", "--updates", "3", "--freeze", "--run"]
    with subprocess.Popen([Path(sys.executable).with_name("hwprof"), *command, "cut"], stderr=subprocess.PIPE) as child:
        journal = Path("hwprof-work/searches/cut/journal.jsonl")
        while child.poll() is None and not (journal.exists() and '"trial"' in journal.read_text()):
            time.sleep(0.02)
        child.send_signal(signal.SIGTERM)
        assert b"--run cut goes on" in child.communicate()[1]
    assert child.returncode == 130
    resumed, whole = (cli(*command, run, "--json").value for run in ("cut", "whole"))
    assert resumed["resumed"] > 0
    assert resumed["over_limit"] > 0
    resumed_files, whole_files = (sorted(Path(result["folder"]).glob("*.onnx")) for result in (resumed, whole))
    assert list(map(Path.read_bytes, resumed_files)) == list(map(Path.read_bytes, whole_files))
    assert max(prediction.high_ms for prediction in hwprof.load_predictor(toy).predict_many(resumed_files)) <= 15


def test_an_impossible_limit_trains_nothing_and_answers_no(toy, cli):
    result = cli("search", "--device", toy, "--max-latency", "0.001", "--json", status=3).value
    assert (result["evaluations"], result["best"], result["front"]) == (0, None, [])
    assert "the fastest found" in result["warnings"][0]


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ("--patch 8", "odd number"),
        ("--frame 3", "375x1242"),
        ("--data nowhere", "image_2"),
        ("--disparities 0", "from 2"),
        ("--budget 1", "Raise --budget"),
    ],
)
def test_bad_search_options(options, cure, toy, cli):
    assert cure in cli("search", "--device", toy, *options.split(), status=2).stderr


@pytest.mark.slow
def test_the_demo_ends_with_the_winners_predicted_and_measured_latency(cli, monkeypatch):
    # The search then gets only its least share of the shortest budget, as it does after a slow fit.
    monkeypatch.setattr(demo, "_MEASURE_BUDGET_SHARE", 1)
    *_, winner, latencies, picture = cli("demo", "--budget", "60s").stdout.splitlines()
    assert Path(winner.removeprefix("Winner: ")).is_file()
    assert latencies.startswith("Predicted ")
    assert " ms, measured " in latencies
    assert Path(picture.partition(": ")[2]).is_file()


def test_a_limit_is_refused_where_the_table_lacks_stereos_operators(cli):
    write_predictor(fitted_to([simulated(seed) for seed in range(9)]), Path("cnn.json"))
    assert "--space stereo" in cli("search", "--device", "cnn.json", "--max-latency", 5000, status=2).stderr
