"""Custom spaces, from a file and from Python, and the two examples."""

import itertools
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx
import own_spaces
import pytest
from own_spaces import CHOICES, build, score, space
from support import ROOT, conv_model

import hwprof
from hwprof.nas.results import summary
from hwprof.nas.strategies import STRATEGIES

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr(summary, "_plot", lambda *arguments: [])
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.mark.parametrize("strategy", [name for name in STRATEGIES if "+tl" not in name])
def test_every_strategy_keeps_all_limits_together(strategy, toy):
    predictor = hwprof.load_predictor(toy)
    result = hwprof.search(space, toy, strategy=strategy, steps=12, max_params="6k", max_macs=1.4e6, max_latency_ms=5)
    files = list(Path(result.folder).glob("*.onnx"))
    assert len(files) == result.evaluations
    assert result.over_limit > 0
    assert all(p.parameters <= 6000 and p.macs <= 1.4e6 and p.latency_ms <= 5 for p in predictor.predict_many(files))
    assert result.best.accuracy == score(json.loads(result.best.architecture))


def test_the_default_finds_the_optimum_in_a_twentieth_of_the_space(toy):
    everything = [dict(zip(CHOICES, values, strict=True)) for values in itertools.product(*CHOICES.values())]
    optimum = max(score(candidate) for candidate in everything if build(candidate).macs <= 1.6e6)
    assert hwprof.search(space, toy, steps=50, max_macs=1.6e6).best.accuracy == optimum


@pytest.mark.slow
def test_a_space_in_a_file_needs_no_tensorflow_and_its_prints_leave_the_json_whole(toy):
    script = "import sys; sys.modules['keras'] = sys.modules['tensorflow'] = None; import hwprof.cli; hwprof.cli.main()"
    options = "--space", f"{own_spaces.__file__}:space", "--device", toy, "--steps", "3", "--json"
    done = subprocess.run(
        [sys.executable, "-c", script, "search", *options], capture_output=True, text=True, check=True
    )
    assert sorted(json.loads(done.stdout)["plots"]) == ["energy", "front"]
    assert done.stderr.index("too short") < done.stderr.index("may print")


def test_a_space_of_functions_may_give_onnx_and_skip_candidates(toy):
    custom = hwprof.SearchSpace(
        sample=lambda rng: [rng.randrange(1, 9), rng.choice(["slow", "fast"])],
        build=lambda candidate: None if candidate[0] % 2 else conv_model(channels=candidate[0]),
        score=lambda candidate: (candidate[0] / 10 + (candidate[1] == "fast") / 10, conv_model(channels=99)),
    )
    result = hwprof.search(custom, toy, steps=20)
    assert (result.evaluations, result.best.architecture) == (8, '[8, "fast"]')
    assert onnx.load(result.best.onnx).graph.initializer[0].dims[0] == 99


def test_a_candidate_that_keeps_failing_is_recorded_and_the_search_goes_on(toy, cli):
    calls = []

    def fragile(candidate):
        calls.append(candidate)
        if len(calls) in (2, 4, 5):
            raise ZeroDivisionError
        return score(candidate)

    result = hwprof.search(replace(space, score=fragile), toy, steps=5, run="fragile")
    assert (result.evaluations, result.failed) == (5, 1)
    assert "ZeroDivisionError at line" in result.warnings[-1]
    cli("export", "--run", "fragile", "--out", "run.csv")
    assert Path("run.csv").read_text().count(",failed,") == 1
    assert hwprof.search(replace(space, score=fragile), toy, steps=5, run="fragile").resumed == 5
    assert len(calls) == 8


def test_the_default_learns_to_avoid_candidates_that_fail(toy):
    def small_only(candidate):
        if sum(candidate.values()) > 72:
            raise MemoryError
        return score(candidate)

    result = hwprof.search(replace(space, score=small_only), toy, steps=20)
    assert result.evaluations == 20
    assert result.failed > 0


def test_a_score_that_always_fails_stops_the_search_with_its_reason(toy):
    with pytest.raises(hwprof.HwprofError, match="returned 93, not an accuracy from 0 to 1"):
        hwprof.search(replace(space, score=lambda candidate: 93), toy, steps=50)
    hwprof.write_report("report.html", devices=toy)
    assert "returned 93" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        (None, "space", "Cannot read"),
        ("def (", "space", "not valid Python"),
        ("\nimport nothing_at_all", "space", "ModuleNotFoundError at line 2 of mine.py"),
        ("from own_spaces import space", "other", "from: space"),
        ("import hwprof; space = hwprof.SearchSpace(build=str, score=str)", "space", "either `choices` or `sample`"),
        ("import hwprof; s = hwprof.SearchSpace(build=str, score=str, choices={'a': [str]})", "s", "only numbers"),
        ("import hwprof; s = hwprof.SearchSpace(build=len, score=str, choices={'a': [1]})", "s", "Export it"),
        ("import hwprof; s = hwprof.SearchSpace(build=str, score=str, choices={'a': [1]})", "s", "FileNotFoundError"),
    ],
)
def test_a_bad_space_is_explained(source, name, cause, toy, cli):
    if source:
        Path("mine.py").write_text(source)
    assert cause in cli("search", "--space", f"mine.py:{name}", "--device", toy, status=2).stderr


@pytest.mark.slow
def test_the_pytorch_example(toy, cli):
    options = "--space", f"{EXAMPLES}/pytorch_space.py:space", "--device", toy, "--max-macs", "300k", "--steps", 3
    best = cli("search", *options, "--json").value["best"]
    assert best["accuracy"] > 0.8
    assert hwprof.load_predictor(toy).predict(best["onnx"]).macs == best["macs"] <= 300_000


@pytest.mark.slow
def test_the_optuna_example(toy, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import optuna_study

    predictor = hwprof.load_predictor(toy)
    Path("middle.onnx").write_bytes(optuna_study.build({"width": 16, "depth": 2, "kernel": 3}))
    limit = predictor.predict("middle.onnx").latency_ms
    study = optuna_study.run_study(predictor, limit, 8)
    assert study.best_trial.user_attrs["latency_ms"] <= limit < max(t.user_attrs["latency_ms"] for t in study.trials)
    assert study.best_value > 0.6
