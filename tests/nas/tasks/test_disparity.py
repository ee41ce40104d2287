"""`evaluate` and `disparity`, with a network whose features are the pixels of a patch."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import conv_model, parse, save

from hwprof.data.stereo.metrics import Errors, Tally, wrong_pixels
from hwprof.data.stereo.pairs import StereoPair
from hwprof.data.stereo.reading import read_pairs
from hwprof.graph.weights import random_weights
from hwprof.nas.tasks.stereo import matching
from hwprof.nas.tasks.stereo.model import StereoNetwork
from hwprof.nas.tasks.stereo.sgbm import sgbm
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import tower_graph


@pytest.fixture
def network():
    genotype = Genotype.parse("valid7x64")
    weights = {name: np.zeros_like(values) for name, values in random_weights(tower_graph(genotype)).items()}
    (kernel,) = (values for values in weights.values() if values.ndim == 4)
    kernel[:49, 0] = np.eye(49).reshape(49, 7, 7)
    network = StereoNetwork(genotype, disparities=16, weights=weights, frame=(375, 1242))
    network.save(Path("net.onnx"))
    return network


def views(kitti):
    return [kitti / "training" / folder / "000002_10.png" for folder in ("image_2", "image_3")]


def test_a_pixel_is_wrong_only_past_both_3_pixels_and_5_percent():
    truth = np.array([10, 10, 100, 100, np.nan, 10])
    estimate = np.array([13, 13.1, 105, 105.1, 50, np.nan])
    assert wrong_pixels(estimate, truth).tolist() == [False, True, False, True, False, True]


def test_errors_are_counted_for_each_region():
    occ = np.array([[10, 10, 10, 100, np.nan]])
    tally = Tally()
    pair = StereoPair("a", None, None, {"noc": np.where([1, 1, 0, 0, 0], occ, np.nan), "occ": occ})
    assert tally.add(np.array([[10, 12.5, 16, 104.5, 0]]), pair) == 25
    assert tally.regions == {"noc": Errors(2, 0, 50, 0, 0, 0), "occ": Errors(4, 25, 75, 50, 50, 25)}


def test_evaluate_reports_raw_refined_and_sgbm_for_frames_of_any_size(network, kitti, cli):
    result = cli("evaluate", "net.onnx", "--data", kitti, "--pictures", "seen", "--json").value
    assert max(result["d1_raw"], result["d1_refined"], result["d1_sgbm"]) < 1
    assert list(result["errors"]["noc"]) == ["raw", "refined", "sgbm"]
    assert list(result["refinement_ms"]) == result["needs_scores"] == ["sgm", "subpixel", "lrcsgm"]
    assert len(result["frames"]) == len(list(Path("seen").glob("*.png"))) == 4
    short = cli("evaluate", "net.onnx", "--data", kitti, "--disparities", 6, "--refine", "ca,median")
    assert "the scores of all disparities" in short.stdout
    assert "the largest is 8. Raise --disparities" in short.stderr


def test_evaluate_pools_pixels_over_all_frames_or_those_named(kitti, cli):
    fours = """(float[1,3,H,W] l, float[1,3,H,W] r) => (y) {
        m = ReduceMean<axes=[1]>(l) s = Shape(m) y = ConstantOfShape<value = float[1] {4}>(s)
    }"""
    command = "evaluate", save(parse(fours)), "--data", kitti, "--json"
    known = [(40 + number) * (195 - number) for number in range(4)]
    assert cli(*command).value["d1_refined"] == pytest.approx(100 * known[3] / sum(known))
    for names in ("3", "000003_10.png", "000003,3"):
        assert cli(*command, "--frames", names).value["d1_raw"] == 100
    assert "no frame '9'" in cli(*command, "--frames", 9, status=2).stderr
    assert "the scores that sgm needs" in cli(*command, "--refine", "sgm", status=2).stderr
    assert "left and a right image" in cli("evaluate", save(conv_model()), "--data", kitti, status=2).stderr


def test_disparity_writes_kittis_encoding_and_a_picture(network, kitti, cli):
    result = cli("disparity", "net.onnx", *views(kitti), "--out", "out/map.png", "--json").value
    stored, picture = (Image.open(result[key]) for key in ("out", "picture"))
    assert (stored.mode, picture.mode, stored.size, picture.size) == ("I;16", "RGB", (200, 42), (200, 42))
    np.testing.assert_allclose(np.array(stored)[:, 16:] / 256, 7, atol=0.3)


def test_disparity_names_swapped_and_unequal_views(network, kitti, cli):
    left, right = views(kitti)
    assert "swapped" in cli("disparity", "net.onnx", right, left, "--out", "a.png", status=2).stderr
    other = right.with_name("000001_10.png")
    assert "42x200, and" in cli("disparity", "net.onnx", left, other, "--out", "a.png", status=2).stderr
    assert not Path("a.png").exists()
    assert "Wrote a.png" in cli("disparity", "net.onnx", right, left, "--out", "a.png", "--force").stdout


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (70, 3)])
def test_frames_smaller_than_the_patch_or_the_range_get_a_map(size, network, cli):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, size, np.uint8)).save("view.png")
    assert "same image" in cli("disparity", "net.onnx", "view.png", "view.png", "--out", "a.png").stderr
    assert Image.open("a.png").size == size[::-1]


def test_a_large_frame_in_strips_gives_the_map_of_the_whole(network, monkeypatch):
    pair = read_pairs(None)[0].rows(100, 330)
    network = replace(network, disparities=64)
    whole = matching.RebuildingMatcher(network)(pair)
    monkeypatch.setattr(matching, "_MOST_SCORES", 1)
    strips = matching.RebuildingMatcher(network)(pair)
    assert (strips.raw == whole.raw).mean() > 0.999
    assert (abs(strips.refined - whole.refined) <= 1).mean() > 0.9


def test_sgbm_scores_as_published_for_the_kitti_sample(real_stereo):
    (pair,) = read_pairs(real_stereo / "kitti2015", ["46"])
    assert Tally().add(sgbm(pair, 128), pair) == pytest.approx(3.32, abs=0.3)
