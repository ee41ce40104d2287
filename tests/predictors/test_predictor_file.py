"""The predictor file keeps all that is written to it, and a damaged one is refused."""

import json
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path
from random import Random

import pytest
from simulated_device import fitted_to, simulated
from support import ROOT

import hwprof
from hwprof.data.fast_state import Disturbance
from hwprof.predictors.file import read_predictor, write_predictor
from hwprof.predictors.fit.kernels.components import fit_kinds
from hwprof.predictors.fit.kernels.dataset import build_dataset
from hwprof.predictors.fit.kernels.regressors import REGRESSORS
from hwprof.predictors.model.latency import LatencyModel
from hwprof.profiler.collect.sampling.networks import random_cnn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

STORED = ROOT / "tests/samples/v2/work/predictors"


@pytest.fixture(scope="module")
def data():
    return build_dataset([simulated(seed) for seed in range(15)])


def without(name, *keys):
    """Returns a copy of a stored predictor that lacks the value at this chain of keys."""
    document = json.loads((STORED / f"{name}.json").read_text())
    del reduce(getitem, keys[:-1], document)[keys[-1]]
    path = Path("edited.json")
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("name", REGRESSORS)
def test_every_regressor_survives_the_predictor_file(name, data, workdir):
    models = fit_kinds(data, REGRESSORS[name], chosen=data.graph_index >= 0)
    parameters = replace(read_predictor(workdir / "predictors/cpu.json"), models=models, regressor=name)
    write_predictor(parameters, Path("p.json"))
    graph = random_cnn(Random(99))
    reread = LatencyModel(read_predictor(Path("p.json")))
    assert reread.latency_ms(graph) == pytest.approx(LatencyModel(parameters).latency_ms(graph))
    assert json.loads(Path("p.json").read_text())["version"] == 2


def test_a_file_with_every_optional_part_is_written_again_as_it_was_read():
    queued = fitted_to([simulated(seed, launch_ms=0.2) for seed in range(6)])
    parameters = replace(
        read_predictor(STORED / "sums.json"),
        rules=queued.rules,
        models=queued.models,
        launches=queued.launches,
        about={"origin": "made up"},
        fast_level_ms=1.5,
        disturbance=Disturbance(slowdown=1.4, share=0.3, throttles=True),
        adapted=True,
        dropped_runs=[2, 3],
    )
    write_predictor(parameters, Path("first.json"))
    write_predictor(read_predictor(Path("first.json")), Path("second.json"))
    assert Path("second.json").read_text() == Path("first.json").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"log_macs"', '"log_luck"'), "damaged"),
        (lambda text: text.replace('"call": {', '"call": {"luck": 1, '), "damaged"),
        (lambda text: text.replace('"device_only": false', '"device_only": "no"'), "damaged"),
        (lambda text: text.replace('"version": 2', '"version": 99'), "newer hwprof"),
    ],
)
def test_a_bad_predictor_file_is_refused(change, message, workdir):
    Path("bad.json").write_text(change((workdir / "predictors/cpu.json").read_text()))
    with pytest.raises(hwprof.InputError, match=message):
        hwprof.load_predictor("bad.json")


@pytest.mark.parametrize(
    "lost",
    [
        ("sums", "corrections"),
        ("sums", "uncertainty", "familiar"),
        ("kernels", "rules", "observed"),
        ("kernels", "models", "conv", "rates"),
        ("kernels", "models", "conv", "curve"),
        ("kernels", "models", "conv", "curve_type"),
    ],
    ids="-".join,
)
def test_no_default_stands_in_for_a_lost_part(lost):
    with pytest.raises(hwprof.InputError, match="damaged"):
        read_predictor(without(*lost))


@pytest.mark.parametrize(("key", "expected"), [("newest_record", None), ("adapted", None), ("dropped_runs", [])])
def test_keys_that_were_added_within_a_version_may_be_missing(key, expected):
    assert getattr(read_predictor(without("kernels", key)), key) == expected
