"""Every later hwprof must open the files in `samples`, whole, and refuse those of a later one still."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import own_spaces
import pytest
from support import SAMPLES, conv_model, save, stored

import hwprof
from hwprof.data import packing
from hwprof.workers import zynq_host


@pytest.fixture(params=sorted(SAMPLES.parent.glob("v*")), ids=lambda folder: folder.name)
def expected(request, monkeypatch):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    monkeypatch.setenv("HWPROF_WORKDIR", "work")
    return json.loads(Path("expected.json").read_text())


def test_tables_exports_predictors_and_searches(expected):
    assert [len(stored(name)) for name in ("kernels", "sums")] == [8, 4]
    assert hwprof.import_files("export.csv", "sums").duplicates == 4
    for name in ("kernels", "sums"):
        prediction = hwprof.load_predictor(name).predict(save(conv_model(channels=16)))
        assert prediction.latency_ms == pytest.approx(expected[name])
    report = hwprof.write_report("report.html", devices="sums")
    assert (report.searches, report.warnings) == (["first"], [])
    resumed = hwprof.search(own_spaces.space, "kernels", steps=3, strategy="random", run="first")
    assert (resumed.resumed, resumed.best.architecture) == (3, expected["best"])


def test_only_a_measured_predictor_of_version_1_asks_for_a_new_fit(expected):
    version = json.loads(Path("work/predictors/kernels.json").read_text())["version"]
    for name, asks in (("kernels", version == 1), ("sums", False)):
        warnings = hwprof.load_predictor(name).predict(save(conv_model(channels=16))).warnings
        assert any("earlier hwprof" in warning for warning in warnings) == asks


def test_a_run_can_be_dropped_and_restored(expected):
    assert [(run.device, run.dropped) for run in hwprof.runs(drop=2)] == [("kernels", False), ("sums", True)]
    assert stored("sums") == []
    hwprof.runs(restore=2)
    assert len(stored("sums")) == 4


def test_an_adapted_predictor_of_version_1_is_not_fitted_anew_in_silence(expected):
    hwprof.fit("sums", adapt_from="kernels")
    document = json.loads((path := Path("work/predictors/sums.json")).read_text())
    path.write_text(json.dumps({key: value for key, value in document.items() if key != "adapted"} | {"version": 1}))
    shutil.rmtree("work/adapted-from")
    with pytest.raises(hwprof.InputError, match="--from again"):
        hwprof.fit("sums")


@pytest.mark.slow
def test_networks_and_checkpoints(expected):
    assert hwprof.evaluate("stereo.onnx").d1_raw == pytest.approx(expected["d1_raw"], abs=0.5)
    classifier = hwprof.evaluate("classifier.onnx", "images.npz")
    assert (classifier.accuracy, classifier.warnings) == (expected["accuracy"], [])
    assert hwprof.train("valid3x32", out="stopped.onnx", updates=2).resumed == 1


def test_a_newer_export_is_refused(expected, monkeypatch):
    monkeypatch.setattr(packing, "FORMAT_VERSION", 0)
    with pytest.raises(hwprof.InputError, match="newer hwprof"):
        hwprof.import_files("export.csv", "sums")


def test_an_hls_project_is_read_and_can_be_written_over(expected, monkeypatch):
    assert zynq_host.read_project(Path("project"))["lanes"] == 4
    with monkeypatch.context() as older, pytest.raises(zynq_host.BoardError, match="newer"):
        older.setattr(zynq_host, "PROJECT_VERSION", 0)
        zynq_host.read_project(Path("project"))
    assert hwprof.generate_hls(save(conv_model()), "project", overwrite=True).supported


@pytest.mark.parametrize("name", ["fits/sums.json", "searches/first/result.json", "searches/first/journal.jsonl"])
def test_a_newer_file_in_the_work_folder_is_named(name, expected):
    path = Path("work", name)
    path.write_text(path.read_text().replace('"version": 1', '"version": 99'))
    (warning,) = hwprof.write_report("report.html", devices="sums").warnings
    assert "newer hwprof" in warning


def test_newer_networks_and_checkpoints_are_refused(expected, cli):
    for name in ("stereo.onnx", "classifier.onnx"):
        model = onnx.load(name)
        for entry in model.metadata_props:
            entry.value = re.sub(r'"version": \d+', '"version": 99', entry.value)
        assert "newer hwprof" in cli("train", save(model), "--out", "a.onnx", status=2).stderr
    np.savez("a.onnx.checkpoint.npz", about='{"version": 99}')
    assert "newer hwprof" in cli("train", "valid3x32", "--out", "a.onnx", status=2).stderr


def test_a_table_of_version_1_says_version_2_once_it_gains_a_run(expected):
    def version():
        with closing(sqlite3.connect("work/latency.sqlite")) as db:
            return db.execute("PRAGMA user_version").fetchone()[0]

    before = version()
    assert len(stored("kernels")) == 8
    assert version() == before
    Path("times.csv").write_text(f"model,latency_ms\n{save(conv_model())},2\n")
    hwprof.import_files("times.csv", "other")
    assert (version(), len(stored("kernels"))) == (2, 8)
