import json
from pathlib import Path

import pytest
from simulated_device import fitted_to, simulated

import hwprof
from hwprof.data.stereo import read_pairs
from hwprof.nas.stereo.crops import CropSampler
from hwprof.nas.stereo.genotype import Genotype
from hwprof.nas.stereo.model import Matcher
from hwprof.nas.stereo.scoring import score_pairs
from hwprof.predictors.file import write_predictor


def test_training_learns_to_match_unseen_rows(monkeypatch):
    from hwprof.nas.stereo import training

    class Steps:
        """A clock that ticks once a step, so that the result does not depend on the machine."""

        def __init__(self, steps):
            self.steps, self.left = steps, steps

        @property
        def fraction(self):
            self.left -= 1
            return 1 - self.left / self.steps

    monkeypatch.setattr(training, "Budget", Steps)
    *seen, unseen = read_pairs(None)[0].rows(0, 250), read_pairs(None)[0].rows(300, 380)
    genotype, crops = Genotype.parse("valid3x32 bn " * 4), CropSampler(seen, 64)
    untrained, trained = (training.train(genotype, crops, steps, 0)[0] for steps in (0, 80))
    before, after = (score_pairs(Matcher(network.to_onnx), [unseen]).d1_raw for network in (untrained, trained))
    assert after < min(40, before - 10)


def test_search_gives_trained_files_whose_figures_the_other_commands_confirm(workdir, kitti, cli):
    options = "--data", kitti, "--disparities", 16, "--frame", "48x96", "--run", "first"
    result = cli("search", *options, "--budget", "20s", "--json").value
    assert result["evaluations"] >= 1
    assert (result["held_out"], result["source"]) == (["000003_10"], "measured")
    assert result["best"] == min(result["front"], key=lambda network: network["latency_ms"] / network["accuracy"])
    for network in result["front"]:
        prediction = hwprof.load_predictor().predict(network["onnx"])
        assert prediction.shape == {"left": (1, 3, 48, 96), "right": (1, 3, 48, 96)}
        assert prediction.latency_ms == pytest.approx(network["latency_ms"], rel=0.02)
        assert hwprof.evaluate(network["onnx"], kitti, frames=["3"]).d1_raw == pytest.approx(
            100 - 100 * network["accuracy"]
        )
    assert hwprof.measure([result["best"]["onnx"]], budget=0.1)[0].latency_ms > 0
    assert all(Path(result[key]).read_bytes().startswith(b"\x89PNG") for key in ("plot", "picture"))
    assert "already holds a search" in cli("search", *options, status=2).stderr


def test_an_impossible_limit_trains_nothing_and_answers_no(workdir, cli):
    result = cli("search", "--max-latency", "0.001", "--json", status=3).value
    assert (result["evaluations"], result["best"], result["front"]) == (0, None, [])
    assert "the fastest found" in result["warnings"][0]


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ("--patch 8", "odd number"),
        ("--frame 3", "375x1242"),
        ("--data nowhere", "image_2"),
        ("--disparities 0", "from 2"),
    ],
)
def test_bad_search_options(options, cure, workdir, cli):
    assert cure in cli("search", *options.split(), status=2).stderr


def test_the_demo_ends_with_the_winners_predicted_and_measured_latency(cli):
    *_, winner, latencies, picture = cli("demo", "--budget", "60s").stdout.splitlines()
    assert Path(winner.removeprefix("Winner: ")).is_file()
    assert latencies.startswith("Predicted ")
    assert " ms, measured " in latencies
    assert Path(picture.partition(": ")[2]).is_file()


def test_no_trained_candidate_is_over_the_limit(toy, kitti):
    options = {"data": kitti, "disparities": 16, "frame": (100, 100), "budget": 10}
    result = hwprof.search("stereo", toy, max_latency_ms=15, safe=True, **options)
    trained = hwprof.load_predictor(toy).predict_many(Path(result.folder).glob("*.onnx"))
    assert result.over_limit > 0
    assert len(trained) == result.evaluations > 0
    assert max(prediction.high_ms for prediction in trained) <= 15


def test_ctrl_c_keeps_the_results_so_far(toy, kitti):
    def interrupt(fraction, status):
        if "candidate 2" in status:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hwprof.search("stereo", toy, data=kitti, disparities=16, budget=60, run="cut", progress=interrupt)
    assert json.loads(Path("hwprof-work/searches/cut/result.json").read_text())["evaluations"] == 1


def test_a_limit_is_refused_where_the_table_lacks_stereos_operators(cli):
    write_predictor(fitted_to([simulated(seed) for seed in range(9)]), Path("cnn.json"))
    assert "--space stereo" in cli("search", "--device", "cnn.json", "--max-latency", 5000, status=2).stderr
