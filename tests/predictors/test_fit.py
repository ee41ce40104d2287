import json
from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random

import numpy as np
import pytest
import xgboost
from simulated_device import simulated
from sklearn import metrics
from sklearn.base import RegressorMixin
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import PolynomialFeatures
from support import LIGHT_MODELS

import hwprof
from hwprof.data.records import KernelRecord, Record, Timing
from hwprof.data.table import open_table
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.fusion import FusionRules
from hwprof.predictors.features import context_of, describe_all
from hwprof.predictors.file import read_predictor, write_predictor
from hwprof.predictors.fit.kernels import cross_validation as comparison
from hwprof.predictors.fit.kernels import regressors
from hwprof.predictors.fit.kernels.dataset import build_dataset, kernel_times
from hwprof.predictors.fit.kernels.roofline import Samples, fit_rates
from hwprof.predictors.fit.metrics import score
from hwprof.predictors.model.kernel_model import LEAST_MS, physical_ms
from hwprof.predictors.model.latency import LatencyModel
from hwprof.profile import Profile
from hwprof.profiler.collect.sampling.networks import random_cnn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def data():
    return build_dataset([simulated(seed % 60) for seed in range(70)])


def test_no_network_and_no_shape_is_on_both_sides_of_a_split(data):
    assert list(data.fold[60:]) == list(data.fold[:10])
    splits = list(data.splits())
    assert (sum(tested.astype(int) for _, tested in splits) == 1).all()
    for fitted, tested in splits:
        assert fitted.any()
        assert not set(data.owner[fitted]) & set(data.owner[tested])
        assert not set(data.shapes[fitted]) & set(data.shapes[tested])


def test_the_physical_regressor_recovers_known_costs_on_held_out_networks(data):
    held_out = comparison.cross_validate(data, regressors.REGRESSORS["physical"], comparison.fit_folds(data))
    baseline = comparison.cross_validate_mac_line(data)
    assert score(held_out.graphs_ms, data.call_ms).mape < 1 < score(baseline.graphs_ms, data.call_ms).mape


@pytest.mark.parametrize("lanes", [8, 16])
def test_grouped_convolutions_are_slow_only_where_a_group_fits_no_vector(lanes):
    def timed(widths):
        kernels = []
        for width, groups, size in product(widths, (2, 4, 8), (14, 28)):
            builder = GraphBuilder()
            x = builder.input("x", (1, width * groups, size, size))
            graph = builder.build(builder.add(conv2d(width * groups, 3, groups=groups), x))
            (kernel,) = (kernel for kernel in FusionRules().kernels(graph) if kernel.nodes)
            kernels.append((kernel, context_of(graph), 2e-8 * kernel.macs * (3 if width % lanes else 1)))
        return describe_all([entry[:2] for entry in kernels]), np.array([entry[2] for entry in kernels])

    rows, latency_ms = timed((4, 8, 12, 16, 20, 32, 40))
    rates = fit_rates(Samples(rows, latency_ms, np.ones(len(rows))))
    rows, latency_ms = timed((6, 24, 28, 48))
    np.testing.assert_allclose(physical_ms(rates, rows), latency_ms, rtol=0.02)


def test_kernels_that_the_runtime_absorbed_do_not_cheapen_the_others():
    def timed(depths):
        kernels = []
        for depth, size in product(depths, range(40, 120, 8)):
            builder = GraphBuilder()
            graph = builder.build(builder.add(ops.Activation("Relu"), builder.input("x", (1, depth, size, size))))
            (kernel,) = (kernel for kernel in FusionRules().kernels(graph) if kernel.nodes)
            kernels.append((kernel, context_of(graph)))
        return describe_all(kernels), np.array([5e-7 * kernel.output.elements for kernel, _ in kernels])

    rows, latency_ms = timed(range(20, 60))
    latency_ms[::4] = LEAST_MS
    model = regressors.REGRESSORS["physical"](Samples(rows, latency_ms, latency_ms / 10))
    rows, latency_ms = timed((100, 128))
    np.testing.assert_allclose(physical_ms(model.rates, rows), latency_ms, rtol=0.02)


def test_slices_that_ran_as_one_split_share_its_time():
    builder = GraphBuilder()
    x = builder.input("x", (1, 8, 4, 4))
    cuts = [builder.add(ops.Slice((0, a, 0, 0), (1, b, 4, 4), (1,) * 4), x) for a, b in ((0, 2), (2, 8))]
    record = Record(builder.build(*cuts), "cnn", False, None, [KernelRecord((cuts[1].name,), Timing(4.0, [4.0]))])
    slices = [kernel for kernel in FusionRules().kernels(record.graph) if kernel.nodes]
    assert kernel_times(record, slices) == [1.0, 3.0]


@pytest.mark.parametrize("name", regressors.REGRESSORS)
def test_plain_arrays_predict_what_the_librarys_own_model_does(name, data, monkeypatch):
    made = []

    def remembering(make):
        return lambda *arguments, **options: made.append(make(*arguments, **options)) or made[-1]

    for attribute, value in list(vars(regressors).items()):
        if isinstance(value, type) and issubclass(value, RegressorMixin):
            monkeypatch.setattr(regressors, attribute, remembering(value))
    monkeypatch.setattr(xgboost, "train", remembering(xgboost.train))
    conv = data.samples[data.kinds == "conv"]
    conv = conv[np.unique(conv.rows, axis=0, return_index=True)[1]]
    fitted, unseen = conv[np.arange(len(conv)) % 4 > 0], conv[np.arange(len(conv)) % 4 == 0]
    fitted = replace(fitted, latency_ms=fitted.latency_ms * np.random.default_rng(0).lognormal(0, 0.2, len(fitted)))
    model = regressors.REGRESSORS[name](fitted)
    x, target = model.scaling(unseen.rows), np.log(fitted.latency_ms)
    if name == "nearest_neighbours":
        expected = KNeighborsRegressor(3).fit(model.scaling(fitted.rows), target).predict(x)
    elif name == "polynomial":
        expected = made[0].predict(PolynomialFeatures(2, include_bias=False).fit_transform(x))
    elif isinstance(made[0], xgboost.Booster):
        expected = made[0].predict(xgboost.DMatrix(x), output_margin=True)
    else:
        expected = made[0].predict(x)
    np.testing.assert_allclose(model.curve(x), expected + (name in ("mlp", "xgboost")) * target.mean(), atol=2e-3)


@pytest.mark.parametrize("name", regressors.REGRESSORS)
def test_every_regressor_survives_the_predictor_file(name, data, workdir):
    models = comparison.fit_kinds(data, regressors.REGRESSORS[name], data.owner < 15)
    parameters = replace(read_predictor(workdir / "predictors/cpu.json"), models=models, regressor=name)
    write_predictor(parameters, Path("p.json"))
    graph = random_cnn(Random(99))
    assert LatencyModel(read_predictor(Path("p.json"))).latency_ms(graph) == pytest.approx(
        LatencyModel(parameters).latency_ms(graph)
    )
    assert json.loads(Path("p.json").read_text())["version"] == 2


def test_a_kernel_that_was_never_launched_does_not_make_its_graph_a_bare_total():
    record = simulated(0)
    unlaunched = replace(record, kernels=[replace(kernel, timing=None) for kernel in record.kernels])
    with open_table(Path("table.sqlite")) as table:
        run = table.start_run(Profile("toy", "cpu", "", "", "float32", 1, ""), {})
        keys = [table.save(run, entry) for entry in (record, unlaunched, replace(record, kernels=[]))]
        assert [table.timed_keys("toy", with_kernels) for with_kernels in (True, False)] == [keys[:2], keys[2:]]


def test_scores_equal_scikit_learns():
    measured, predicted = np.array([1.0, 2, 4, 10]), np.array([1.05, 2.5, 4, 8])
    scores = score(predicted, measured)
    assert scores.r2 == pytest.approx(metrics.r2_score(measured, predicted))
    assert scores.mse == pytest.approx(metrics.mean_squared_error(measured, predicted))
    assert scores.mape == pytest.approx(100 * metrics.mean_absolute_percentage_error(measured, predicted))
    assert scores.within_10 == 50


@pytest.mark.parametrize(("rule", "pick", "compared"), [("mape", min, 2), ("r2", max, 10)])
def test_fit_selects_by_the_rule_and_its_file_works_without_the_table(rule, pick, compared, workdir, cli, request):
    if compared > 2:
        request.getfixturevalue("whole_fits")
    result = cli("fit", "--select", rule, "--out", "team/cpu.json", "--json").value
    assert len(result["regressors"]) == compared
    assert all({"name", "r2", "mse", "mape", "within_10", "kernels"} <= entry.keys() for entry in result["regressors"])
    assert result["best"] == pick(result["regressors"], key=lambda entry: entry[rule])["name"]
    assert all(Path(plot).read_bytes().startswith(b"\x89PNG") for plot in result["plots"])
    model = LIGHT_MODELS / "light_squeezenet.onnx"
    assert hwprof.load_predictor("team/cpu.json", workdir="none").predict(model) == hwprof.load_predictor().predict(
        model
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"log_macs"', '"log_luck"'), "damaged"),
        (lambda text: text.replace('"version": 2', '"version": 99'), "newer hwprof"),
    ],
)
def test_a_bad_predictor_file_is_refused(change, message, workdir):
    Path("bad.json").write_text(change((workdir / "predictors/cpu.json").read_text()))
    with pytest.raises(hwprof.InputError, match=message):
        hwprof.load_predictor("bad.json")
