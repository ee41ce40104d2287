import json
import os
import platform
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image
from simulated_device import fitted_to, simulated
from support import ROOT, SHARED
from typer.testing import CliRunner

import hwprof
from hwprof.cli import app
from hwprof.data import fast_state, outputs
from hwprof.data.workdir import Workdir
from hwprof.plots.fit import plot_predicted_against_measured
from hwprof.predictors.file import write_predictor
from hwprof.predictors.fit import fit as fitting
from hwprof.predictors.fit.kernels import fit as kernel_fitting
from hwprof.predictors.fit.kernels.regressors import REGRESSORS
from hwprof.profiler.collect.sampling.networks import random_stereo
from hwprof.profiler.collect.sampling.transformers import random_transformer
from hwprof.profiler.devices.ncs2 import environment
from hwprof.profiler.devices.registry import open_device
from hwprof.profiler.timing import known_levels


@pytest.fixture(autouse=True)
def _away_from_the_checkout(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HWPROF_WORKDIR", raising=False)
    monkeypatch.setattr(environment, "_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(known_levels, "_folder", lambda: tmp_path / "probe-readings")
    checksums = tmp_path_factory.mktemp("outputs")
    monkeypatch.setattr(outputs, "_checksums_folder", lambda: checksums)


@pytest.fixture
def host_times(tmp_path, monkeypatch):
    """Keeps the times of a stereo search's host share out of the user's cache, also in the processes that it starts."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    return tmp_path / "user-cache/hwprof/host-times"


@pytest.fixture(autouse=True, scope="session")
def _always_calm():
    """Tests run side by side, and would wait for one another. `test_fast_state.py` has a machine of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fast_state, "CALM_RATIO", 100)
        yield


@pytest.fixture(autouse=True, scope="session")
def _brief_fits():
    """Comparing all ten regressors, and drawing every panel, would take most of the suite's time."""

    def plot_one_panel(panels, *rest):
        plot_predicted_against_measured(dict(list(panels.items())[:1]), *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel_fitting, "REGRESSORS", {name: REGRESSORS[name] for name in ("linear", "physical")})
        patch.setattr(fitting, "plot_predicted_against_measured", plot_one_panel)
        yield


@pytest.fixture
def whole_fits(monkeypatch):
    monkeypatch.setattr(kernel_fitting, "REGRESSORS", REGRESSORS)
    monkeypatch.setattr(fitting, "plot_predicted_against_measured", plot_predicted_against_measured)


@pytest.fixture
def cli():
    """Runs a command and checks its exit status. With --json, the result has `value`."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        if "--json" in arguments:
            result.value = json.loads(result.stdout)
        return result

    return run


@pytest.fixture(scope="session")
def _made_once(tmp_path_factory, worker_id):
    """Fills a folder, unless another of pytest's workers has."""

    def folder_for(name, fill):
        base = tmp_path_factory.getbasetemp()
        folder = (base if worker_id == "master" else base.parent) / name
        with FileLock(folder.with_suffix(".lock")):
            if not folder.with_suffix(".done").exists():
                folder.mkdir(exist_ok=True)
                fill(folder)
                folder.with_suffix(".done").touch()
        return folder

    return folder_for


@pytest.fixture(scope="session")
def _fitted(_made_once):
    def fill(folder):
        # The profile becomes this machine's, so that tests can collect into it and measure beside it.
        with open_device("cpu", Workdir(folder)) as device:
            settings = json.dumps(asdict(device.profile))
        table = shutil.copy(ROOT / "tests/tables/cpu.sqlite", Workdir(folder).table)
        with closing(sqlite3.connect(table)) as db, db:
            db.execute("UPDATE profiles SET settings = ?", (settings,))
        hwprof.fit(workdir=folder)

    return _made_once("fitted", fill)


@pytest.fixture
def workdir(_fitted, tmp_path):
    """The default work folder, with a stored table of a real CPU, and a predictor that is fitted to it."""
    return Path(shutil.copytree(_fitted, tmp_path / "hwprof-work"))


@pytest.fixture(scope="session")
def toy(_made_once):
    """The predictor file of a made-up device."""

    def fill(folder):
        records = [simulated(seed) for seed in range(80)]
        records += [simulated(seed, make=random_transformer) for seed in range(20)]
        records += [simulated(seed, make=random_stereo) for seed in range(15)]
        write_predictor(fitted_to(records), folder / "toy.json")

    return _made_once("toy", fill) / "toy.json"


@pytest.fixture(scope="session")
def _ncs2_cache(tmp_path_factory):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("Intel's Myriad compiler has a wheel for x86-64 Linux only")
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(environment, "_folder", lambda: folder)
        result = CliRunner().invoke(app, ["devices", "--setup", "ncs2"], catch_exceptions=False)
    assert result.stdout.startswith("Built"), result.output
    return folder


@pytest.fixture
def ncs2_env(_ncs2_cache, monkeypatch):
    """The real OpenVINO 2021.4.2, set up from nothing once for all tests."""
    monkeypatch.setattr(environment, "_folder", lambda: _ncs2_cache)
    yield environment.managed()
    environment.choose(None)


@pytest.fixture
def kitti(tmp_path):
    """A folder in KITTI's layout. Each frame is noise whose right view is shifted by 5 pixels plus its number."""
    rng, root = np.random.default_rng(0), tmp_path / "kitti"
    for number in range(4):
        height, width, shift = 40 + number, 200, 5 + number
        scene = rng.integers(0, 256, (height, width + shift, 1), np.uint8).repeat(3, axis=2)
        truth = np.full((height, width), shift * 256, np.uint16)
        truth[:, :shift] = 0
        for folder, image in (("image_2", scene[:, :width]), ("image_3", scene[:, shift:]), ("disp_noc_0", truth)):
            (root / "training" / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(root / "training" / folder / f"{number:06}_10.png")
    return root


@pytest.fixture
def real_stereo():
    folder = SHARED / "data/stereo"
    if not folder.is_dir():
        pytest.skip("the KITTI 2015 and Middlebury samples are not beside the checkout")
    return folder
