"""`hwprof shrink` from end to end."""

import json
import shutil
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
import simulated_device
from simulated_device import fitted_to, simulated
from sklearn.metrics import r2_score
from small_networks import exported, inputs_for
from support import parse, run_onnx, save

import hwprof
from hwprof.graph.onnx_io.quantisers import has_quantisers
from hwprof.graph.quantise import quantise
from hwprof.nas.results.journal import Trial, read_journal
from hwprof.nas.strategies import STRATEGIES
from hwprof.nas.tasks.shrink import deployment, task
from hwprof.nas.tasks.shrink.agreement import Reference
from hwprof.nas.tasks.shrink.deployment import ShrinkDeployment
from hwprof.nas.tasks.shrink.distilling import training
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Form, Plan
from hwprof.nas.tasks.shrink.preparation import Preparation
from hwprof.nas.tasks.shrink.samples.reading import read_samples
from hwprof.predictors.file import write_predictor
from hwprof.profiler.collect.sampling.networks import random_cnn


@pytest.fixture(scope="module")
def device_in(tmp_path_factory):
    """Gives the predictor file of a made-up device on which even a tiny network's time is mostly its MACs."""

    @cache
    def predictor(precision):
        make = random_cnn if precision == "float32" else lambda rng: quantise(random_cnn(rng))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(simulated_device, "KERNEL_MS", 1e-5)
            patch.setattr(simulated_device, "CALL_MS", 1e-5)
            fitted = fitted_to([simulated(seed, make) for seed in range(30)], precision)
        path = tmp_path_factory.mktemp("predictors") / f"{precision}.json"
        write_predictor(replace(fitted, profile=replace(fitted.profile, name=precision)), path)
        return path

    return predictor


@pytest.fixture
def toy(device_in):
    return device_in("float32")


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(import_module("hwprof.nas.strategies.sweep"), "_MOST_CLIMBED", 1)
    monkeypatch.setattr(deployment, "_LEAST_MEASURING_S", 0.2)
    monkeypatch.setattr(training, "_STARTING_S", 1e9)


def files(name, batch=None):
    np.savez("data.npz", **inputs_for(name, 120))
    return save(exported(name, batch=batch)), "--data", "data.npz"


def ports(path):
    graph = onnx.load(path).graph
    return list(graph.input), list(graph.output)


@pytest.mark.parametrize(("name", "limit"), [("resnet", 0.6), ("detector", 0.7), ("encoder", 0.8)])
def test_the_result_meets_the_limit_and_follows_the_original_on_new_inputs(name, limit, cli, toy):
    options = "--device", toy, "--max-latency", f"{limit:.0%}", "--keep-input", "--force"
    result = cli("shrink", *files(name), *options, "--json").value
    assert (result["onnx"], result["measured_ms"], result["accuracy"]) == ("model-shrunk.onnx", None, None)
    assert ports(result["onnx"]) == ports("model.onnx")
    predictor = hwprof.load_predictor(toy)
    before, after = (predictor.predict(path, result["shape"]).latency_ms for path in ("model.onnx", result["onnx"]))
    assert (result["baseline_ms"], result["latency_ms"]) == pytest.approx((before, after))
    assert after / before <= limit
    assert after / before > 0.9 * limit or name == "encoder"  # That one must lose a whole block.
    feed = inputs_for(name, 50, seed=1)
    expected, found = (run_onnx(onnx.load(path), feed)[0].reshape(50, -1) for path in ("model.onnx", result["onnx"]))
    assert min(result["agreement"], r2_score(expected, found, multioutput="variance_weighted")) > 0.8
    assert result["changes"]


def test_a_smaller_input_labels_the_printed_result_and_the_report(cli, toy):
    model, *_ = files("resnet", batch=1)
    images = inputs_for("resnet", 120)["image"]
    np.savez("data.npz", image=images, labels=run_onnx(exported("resnet"), {"image": images})[0].argmax(axis=1))
    options = "--device", toy, "--max-latency", "25%", "--force", "--run", "first", "--min-agreement", 0.5
    printed = cli("shrink", model, "--data", "data.npz", *options, "--out", "small.onnx").stdout
    assert "Its input is smaller" in printed
    assert [line.split()[1] for line in printed.splitlines() if line.startswith("accuracy")] == ["100.0%"]
    assert ports("small.onnx")[0][0].type.tensor_type.shape.dim[2].dim_value < 32
    cli("report", "--out", "report.html")
    assert "<th>agreement</th>" in Path("report.html").read_text()


def test_a_limit_that_wrecks_the_model_or_cannot_be_met_is_a_no(cli, toy):
    command = "shrink", *files("resnet"), "--device", toy, "--force", "--keep-input", "--json", "--max-latency"
    wrecked = cli(*command, "30%", "--min-agreement", 0.9999, status=3).value
    assert "only by wrecking the model" in wrecked["problem"]
    unreachable = cli(*command, 0.0001, status=3).value
    assert "4 groups of channels and 2 residual blocks" in unreachable["problem"]
    assert "% of the original's time" in unreachable["problem"]
    assert wrecked["onnx"] is unreachable["onnx"] is None
    assert not Path("model-shrunk.onnx").exists()


def forms_tried(result):
    return [Plan.parse(trial.architecture).form for trial in read_journal(Path(result.folder)).of(Trial)]


@pytest.fixture
def shrink_after(toy, monkeypatch):
    """Shrinks with a budget of 1,000 s, of which the preparations seem to take the given time."""
    files("resnet", batch=1)
    prepare = Preparation.task

    def shrink(preparing_s, **options):
        def slowly(self, *arguments):
            self._clock._start -= preparing_s
            return prepare(self, *arguments)

        monkeypatch.setattr(Preparation, "task", slowly)
        defaults = {"data": "data.npz", "max_latency": "60%", "force": True, "budget": 1000}
        return hwprof.shrink("model.onnx", toy, **defaults | options)

    return shrink


def test_long_preparations_leave_time_for_every_input_size(shrink_after):
    assert len(set(forms_tried(shrink_after(600)))) == len(set(forms_tried(shrink_after(0)))) > 2


def test_a_spent_budget_tries_the_whole_input_and_does_not_blame_the_limit(shrink_after):
    result = shrink_after(1001, min_agreement=0.9999, run="first")
    assert forms_tried(result) == [Form()]
    assert "input sizes and precisions untried" in result.problem
    resumed = shrink_after(0, min_agreement=0.9999, run="first", budget=1500)
    assert len(set(forms_tried(resumed))) > 2
    assert "only by wrecking the model" in resumed.problem


def test_a_quick_repair_leaves_its_time_to_distilling(toy, monkeypatch):
    """A quarter of the budget is too little for distilling, and all that the repair leaves is enough."""
    monkeypatch.setattr(training, "_STARTING_S", 500)
    monkeypatch.setattr(training, "_MOST_EPOCHS", 1)
    files("resnet")
    result = hwprof.shrink("model.onnx", toy, data="data.npz", max_latency="60%", force=True, budget=1000)
    assert not [warning for warning in result.warnings if "not distilled" in warning]


@pytest.mark.parametrize(
    ("labels_from", "warning"),
    [
        (lambda scores: scores.argmax(axis=1), None),
        (lambda scores: scores.argmin(axis=1), "accuracy on the held-out inputs is 0%"),
        (lambda scores: scores.argmax(axis=1)[:10], "not one class number for each input"),
        (lambda scores: scores, "not one class number for each input"),
        (lambda scores: scores.argmax(axis=1) + 99, "not those of the model's output"),
    ],
)
def test_labels_that_give_no_accuracy_or_a_suspect_one_get_a_warning(labels_from, warning):
    model = exported("resnet")
    inputs = inputs_for("resnet", 40)
    np.savez("data.npz", **inputs, labels=labels_from(run_onnx(model, inputs)[0]))
    samples = read_samples(Path("data.npz"), model, {}, {}, None)
    warnings = Reference(Original(model, samples.first_call, {}), samples).label_warnings()
    assert [warning in one for one in warnings] == [True] if warning else not warnings


def test_data_in_memory_gets_its_cure(toy):
    with pytest.raises(hwprof.InputError, match="Save it, and give its path"):
        hwprof.shrink(files("resnet")[0], toy, data=np.zeros((40, 3, 32, 32)), max_latency="50%")


@pytest.mark.parametrize("speed_up", [1.3, 0.9])
def test_it_warns_exactly_when_the_file_would_fail_a_predicted_gate(speed_up, cli, workdir, monkeypatch):
    predictor = hwprof.load_predictor()

    def real_ms(path):
        return predictor.predict(path).latency_ms / speed_up

    monkeypatch.setattr(ShrinkDeployment, "measure_original", lambda self, _: real_ms("model.onnx"))
    monkeypatch.setattr(ShrinkDeployment, "measure_files", lambda self, _, paths, forms: list(map(real_ms, paths)))
    arguments = files("resnet", batch=1)
    limit = "--max-latency", 0.8 * real_ms("model.onnx")
    result = cli("shrink", *arguments, *limit, "--keep-input", "--min-agreement", 0, "--json").value
    predicted_ms = predictor.predict(result["onnx"]).latency_ms
    assert result["uncorrected_ms"] == pytest.approx(predicted_ms)
    assert ("would fail it" in " ".join(result["warnings"])) == (predicted_ms > limit[1]) == (speed_up > 1)


def test_a_model_within_the_limit_is_written_unchanged(cli, toy):
    result = cli("shrink", *files("resnet"), "--device", toy, "--force", "--max-latency", "100%", "--json").value
    assert (onnx.load(result["onnx"]), result["agreement"]) == (exported("resnet"), 1)


def test_a_stopped_search_goes_on_from_its_journal_with_its_own_settings_only(toy, monkeypatch):
    files("resnet")
    options = {"data": "data.npz", "max_latency": "60%", "force": True, "run": "first", "max_params": "30k"}
    jobs = []
    train = task.ShrinkTask.train

    def stop_at_the_third(self, job):
        jobs.append((job.candidate, job.final))
        if len(jobs) == 3:
            raise KeyboardInterrupt
        return train(self, job)

    monkeypatch.setattr(task.ShrinkTask, "train", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        hwprof.shrink("model.onnx", toy, **options)
    result = hwprof.shrink("model.onnx", toy, **options)
    assert jobs[2] == jobs[3] and len(set(jobs)) == len(jobs) - 1
    assert result.parameters <= 30_000
    for change, said in (
        ({"keep_input": True}, "--keep-input was"),
        ({"max_latency": "50%"}, "was 60%, and is now 50%"),
    ):
        with pytest.raises(hwprof.InputError, match=f"begun with other settings: .*{said}"):
            hwprof.shrink("model.onnx", toy, **options | change)


@pytest.mark.parametrize(("slowdown", "status"), [(1.3, 0), (100, 3)])
def test_what_is_measured_decides_and_a_drifting_clock_does_not(slowdown, status, cli, workdir, monkeypatch):
    """The device takes longer than predicted for cut models only, and gets slower at every measurement."""
    predictor = hwprof.load_predictor()
    drifts = iter(np.arange(1, 99, 0.2))
    measure_files = ShrinkDeployment.measure_files

    def real_ms(path):
        return predictor.predict(path).latency_ms * (1 if Path(path).name == "model.onnx" else slowdown)

    def on_device(timed, seconds):
        drift = next(drifts)
        return [drift * real_ms(file.path) for file in timed]

    monkeypatch.setattr(ShrinkDeployment, "measure_original", lambda self, _: real_ms("model.onnx"))
    monkeypatch.setattr(ShrinkDeployment, "measure_files", lambda self, _, *rest: measure_files(self, on_device, *rest))
    options = "--max-latency", "70%", "--keep-input", "--min-agreement", 0, "--json"
    result = cli("shrink", *files("resnet", batch=1), *options, status=status).value
    if status == 0:
        assert result["measured_ms"] == pytest.approx(real_ms(result["onnx"]))
        assert 0.6 < result["measured_ms"] / result["baseline_ms"] <= 0.7
    else:
        assert result["onnx"] is None


def test_a_smaller_model_stands_in_if_the_only_candidate_measures_too_slow(cli, workdir, monkeypatch):
    def measure(self, request):
        if request.files[0].name == "candidate-001.onnx":
            return [0.801 * self.baseline_ms]
        return [self.latency_ms(Plan.parse(architecture), None) for architecture in request.architectures]

    monkeypatch.setitem(STRATEGIES, "sweep", STRATEGIES["sweep"]._replace(run=lambda problem, start: start))
    monkeypatch.setattr(ShrinkDeployment, "measure_original", lambda self, _: self.baseline_ms)
    monkeypatch.setattr(ShrinkDeployment, "measure_files", lambda self, _, paths, forms: ["busy"] * len(paths))
    monkeypatch.setattr(ShrinkDeployment, "measure", measure)
    options = "--max-latency", "80%", "--keep-input", "--min-agreement", 0, "--json"
    result = cli("shrink", *files("inverted", batch=4), *options).value
    assert result["measured_ms"] <= result["limit_ms"]
    assert result["latency_ms"] < 0.95 * result["limit_ms"]


@pytest.mark.slow
def test_workers_repair_the_candidates_and_the_real_cpu_measures_them(cli, workdir):
    options = "--max-latency", "80%", "--keep-input", "--min-agreement", 0, "--workers", 2, "--budget", 15, "--json"
    result = cli("shrink", *files("resnet", batch=4), *options).value
    assert result["baseline_measured"]
    assert result["measured_ms"] <= result["limit_ms"]


def test_int8_is_a_choice_where_the_device_has_such_a_profile(cli, toy, device_in):
    folder = Path("hwprof-work/predictors")
    folder.mkdir(parents=True)
    shutil.copy(device_in("int8"), folder)
    command = "shrink", *files("resnet"), "--max-latency", "55%", "--keep-input", "--force", "--json", "--device"
    assert "needs one for floats" in cli(*command, "int8", status=2).value["error"]
    shutil.copy(toy, folder)
    result = cli(*command, "float32").value
    journal = Path(result["folder"], "journal.jsonl").read_text().splitlines()[1:]
    trials = [trial for trial in map(json.loads, journal) if "int8" in trial["architecture"]]
    assert has_quantisers(onnx.load(Path(result["folder"], trials[0]["onnx"])))
    assert trials[0]["accuracy"] > 0.9
    assert result["int8"] == has_quantisers(onnx.load(result["onnx"]))
    assert "int8 " not in Path(cli(*command, "float32", "--keep-float").value["folder"], "journal.jsonl").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--max-latency", "half"), "like 12.5, in ms, or 50%"),
        (("--max-latency", "-5%"), "positive"),
        (("--max-latency", "50%", "--min-agreement", 90), "from 0 to 1"),
        (("--max-latency", "50%", "--out", "model.onnx"), "overwrite an input"),
        (("--max-latency", "50%", "--out", "small.pt"), "ends in .onnx"),
    ],
)
def test_bad_options_get_their_cure(options, message, cli, toy):
    assert message in cli("shrink", *files("resnet"), "--device", toy, *options, status=2).stderr


@pytest.mark.parametrize(
    ("body", "weights", "message"),
    [
        ("y = MatMul(x, w)", np.zeros((8, 8), np.float32), None),
        ("a = MatMul(x, w) y = MatMul(a, w)", np.zeros((32, 32), np.float32), "same outputs for all"),
        ("v = Cast<to=1>(w) y = MatMul(x, v)", np.ones((8, 8), np.float16), "not in float32"),
        (
            "s = Constant<value=float {1}>() v = DequantizeLinear(w, s) y = MatMul(x, v)",
            np.ones((8, 8), np.int8),
            "is quantised",
        ),
        ("a = MatMul(x, w) y = custom.Magic(a)", np.ones((8, 8), np.float32), "cannot run the model"),
    ],
)
def test_a_model_that_cannot_be_shrunk_gets_the_cause(body, weights, message, cli, toy):
    np.save("data.npy", np.random.default_rng(0).random((40, 500, len(weights))))
    model = save(parse(f"(float[1,500,{len(weights)}] x) => (y) {{ {body} }}", w=weights))
    options = "--data", "data.npy", "--device", toy, "--force", "--max-latency", "90%"
    assert (message or "0 groups of channels") in cli("shrink", model, *options, status=2 if message else 3).output


def test_a_model_with_nothing_to_cut_gets_a_smaller_input(cli, toy):
    weights = np.random.default_rng(0).standard_normal((64, 3, 3, 3), np.float32)
    text = "(float[1,3,56,56] image) => (float[1,64,1,1] y) { c = Conv(image, w) y = GlobalAveragePool(c) }"
    np.savez(
        "data.npz", image=np.random.default_rng(1).random((40, 3, 1, 1), np.float32) * np.ones((56, 56), np.float32)
    )
    options = "--device", toy, "--max-latency", "70%", "--force", "--min-agreement", 0, "--json"
    result = cli("shrink", save(parse(text, w=weights)), "--data", "data.npz", *options).value
    assert result["shape"]["image"][-1] < 56
