"""`evaluate` and `disparity`, with a network whose features are the pixels of a patch."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import conv_model, parse, run_onnx, save

from hwprof.data.stereo.images import standardise
from hwprof.data.stereo.metrics import Errors, Tally, wrong_pixels
from hwprof.data.stereo.pairs import StereoPair
from hwprof.data.stereo.reading import read_pairs
from hwprof.graph.weights import random_weights
from hwprof.nas.tasks.stereo.matching import matcher, timing
from hwprof.nas.tasks.stereo.matching.opening import open_matcher
from hwprof.nas.tasks.stereo.matching.runtimes import Runtime
from hwprof.nas.tasks.stereo.model import StereoNetwork
from hwprof.nas.tasks.stereo.opencv import rival
from hwprof.nas.tasks.stereo.opencv.sgbm import MODES, USUAL, SgbmSetting
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import tower_graph
from hwprof.zoo.stereo.refinement import Refinement


@pytest.fixture(autouse=True)
def _few_timed_calls(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_WARM_CALLS", 2)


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
    result = cli("evaluate", "net.onnx", "--data", kitti, "--pictures", "seen", "--plot", "plot.png", "--json").value
    assert Image.open(result["plot"]).format == "PNG"
    assert result["total_ms"] > result["network_ms"] + sum(result["refinement_ms"].values())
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
    whole = matcher.CpuMatcher(network, Runtime())(pair, with_raw=True)
    monkeypatch.setattr(matcher, "_MOST_SCORES", 1)
    strips = matcher.CpuMatcher(network, Runtime())(pair, with_raw=True)
    assert (strips.raw == whole.raw).mean() > 0.999
    assert (abs(strips.refined - whole.refined) <= 1).mean() > 0.9


def test_sgbm_scores_as_published_for_the_kitti_sample(real_stereo):
    (pair,) = read_pairs(real_stereo / "kitti2015", ["46"])
    assert Tally().add(replace(USUAL, mode="HH").match(pair, 128), pair) == pytest.approx(3.32, abs=0.3)


def test_opencv_is_tuned_on_frames_that_are_not_scored_unless_told(network, kitti, cli):
    command = "evaluate", "net.onnx", "--data", kitti, "--frames", "0,3", "--json"
    assert cli(*command).value["sgbm_tuned_on"] == ["000001_10", "000002_10"]
    assert cli(*command, "--tune-on", 2).value["sgbm_tuned_on"] == ["000002_10"]
    views(kitti)[0].write_bytes(b"damaged")
    assert cli(*command).value["sgbm_tuned_on"] == ["000001_10"]
    assert "ending in .png" in cli(*command[:-1], "--plot", "a.txt", status=2).stderr


def test_the_rival_is_the_best_setting_within_the_time_and_else_the_fastest(monkeypatch):
    pair = read_pairs(None)[0].rows(200, 230)

    def time_of(setting):
        return 36 / (setting.rows * setting.columns) * (1 + MODES.index(setting.mode))

    def timed(call):
        return timing.Timed(time_of(tried[-1]), None)

    tried = []
    match = SgbmSetting.match
    monkeypatch.setattr(SgbmSetting, "match", lambda setting, *rest: tried.append(setting) or match(setting, *rest))
    monkeypatch.setattr(rival, "timed", timed)
    best = rival.Rival([pair], pair, 64, threads=1).tune(limit_ms=10)
    errors = {setting: Tally().add(match(setting, pair, 64), pair) for setting in tried if time_of(setting) <= 10}
    assert best.d1 == errors[best.setting] == min(errors.values())
    assert best.d1 < errors[SgbmSetting(best.setting.mode, best.setting.rows, best.setting.columns)]
    assert time_of(rival.Rival([pair], pair, 64, threads=1).tune(limit_ms=0.01).setting) == 1


@pytest.mark.parametrize("folders", [["training"], ["training/image_2", "training/image_3"]])
def test_disparity_takes_folders_without_ground_truth(folders, network, kitti, cli):
    shutil.rmtree(kitti / "training/disp_noc_0")
    command = "disparity", "net.onnx", *(kitti / folder for folder in folders), "--out"
    result = cli(*command, "maps", "--threads", 1, "--json").value
    assert result["maps"] == [f"maps/00000{number}_10.png" for number in range(4)]
    assert [round(np.median(np.array(Image.open(path))) / 256) for path in result["maps"]] == [5, 6, 7, 8]
    assert "the name of a folder" in cli(*command, "map.png", status=2).stderr
    for name in ("image_2", "disp_occ_0"):
        assert "would be taken for" in cli(*command, kitti / "training" / name, status=2).stderr
    assert "--threads must be" in cli(*command, "maps", "--threads", 0, status=2).stderr
    views(kitti)[1].unlink()
    assert "000002_10.png has no right image" in cli(*command, "maps", status=2).stderr


@pytest.mark.parametrize(
    ("kind", "runtime", "warns"),
    [
        ("ort", "ONNX Runtime", False),
        ("cpu", "OpenVINO", False),
        ("zynq", "OpenVINO", True),
        ("gpu:99", "OpenVINO", True),
    ],
)
def test_disparity_uses_the_runtime_that_was_searched_for_or_says_so(kind, runtime, warns, network, kitti, cli):
    replace(network, searched_for=Runtime(kind)).save(Path("net.onnx"))
    result = cli("disparity", "net.onnx", *views(kitti), "--out", "a.png", "--json").value
    assert (result["runtime"], result["threads"]) == (f"{runtime} on this machine's CPU", 1)
    assert any(f"searched for {kind}" in warning for warning in result["warnings"]) == warns


def assert_device_gives_the_true_map(runtime, library, network):
    texture = np.random.default_rng(0).integers(0, 256, (40, 100, 3), np.uint8)
    replace(network, searched_for=runtime).save(Path("net.onnx"))
    with open_matcher(Path("net.onnx"), refine="sgm") as on_device:
        assert (on_device.warnings, library in on_device.ran_with) == ((), True)
        for shift, width in ((5, 80), (9, 80), (3, 70)):
            pair = StereoPair("shifted", texture[:, :width].copy(), texture[:, shift : shift + width].copy())
            match = on_device(pair, with_raw=True)
            assert (match.raw[4:-4, 20:-4] == shift).mean() > 0.98
            assert (abs(match.refined[4:-4, 20:-4] - shift) < 0.5).mean() > 0.98
        assert list(match.steps_ms) == ["sgm"]


@pytest.mark.parametrize(
    ("runtime", "library"),
    [
        (Runtime("gpu:CPU"), "PyTorch"),
        (Runtime("cpu", precision="int8"), "int8"),
        (Runtime("ort", precision="int8"), "ONNX Runtime"),
    ],
)
def test_a_device_that_is_here_runs_the_network_with_its_trained_weights(runtime, library, network):
    assert_device_gives_the_true_map(runtime, library, network)


@pytest.mark.network
@pytest.mark.usefixtures("ncs2_env")
def test_the_runtime_of_the_ncs2_gives_the_true_map(network):
    assert_device_gives_the_true_map(Runtime("ncs2:CPU"), "CPU plugin", network)


@pytest.mark.parametrize("size", [(41, 103), (2, 3)])
@pytest.mark.parametrize(
    ("text", "refine"),
    [
        ("valid3x8 bn valid3x8", "none"),
        ("sqrt valid3x8 same3x8", "sgm"),
        ("shrink3x2 grey sqrt valid3x8 bn valid1x16", "sgm,subpixel,lrcsgm,refill"),
        ("shrink4x3 valid5x8", "median"),
    ],
)
def test_the_fast_path_gives_the_maps_of_the_file_on_any_number_of_threads(text, refine, size):
    whole = read_pairs(None)[0]
    pair = StereoPair("part", *(view[200 : 200 + size[0], 300 : 300 + size[1]] for view in (whole.left, whole.right)))
    genotype = Genotype.parse(text)
    network = StereoNetwork(genotype, 37, random_weights(tower_graph(genotype)), size, Refinement.parse(refine))
    feed = {name: standardise(getattr(pair, name)).transpose(2, 0, 1)[None] for name in ("left", "right")}
    (of_file,) = run_onnx(network.to_onnx(), feed)
    one, three = (matcher.CpuMatcher(network, Runtime(threads=count))(pair, with_raw=True) for count in (1, 3))
    assert (of_file.dtype, of_file.shape) == (np.int64, (1, *size))
    assert (one.raw == of_file[0]).mean() > 0.98
    np.testing.assert_allclose(one.refined, three.refined, atol=1e-3)
    replace(network, searched_for=Runtime("openvino:CPU")).save(Path("net.onnx"))
    with open_matcher(Path("net.onnx")) as from_scores:
        assert from_scores.runtime.is_accelerator
        assert (abs(from_scores(pair).refined - one.refined) < 0.5).mean() > 0.95


def test_int8_keeps_disparities_whole_and_a_frame_too_large_for_the_device_goes_to_the_cpu(network, monkeypatch):
    texture = np.random.default_rng(0).integers(0, 256, (80, 220, 3), np.uint8)
    genotype = Genotype.parse("shrink2x2 valid7x64")
    halving = replace(network, genotype=genotype, disparities=32, frame=(80, 160))
    replace(halving, searched_for=Runtime("ort", precision="int8")).save(Path("net.onnx"))
    monkeypatch.setattr(matcher, "_MOST_SCORES", 1)
    monkeypatch.setattr(matcher, "_PATH_OVERLAP_ROWS", 2)
    with open_matcher(Path("net.onnx"), refine="none") as on_device:
        for shift, width, warnings in ((6, 160, 0), (26, 160, 0), (10, 180, 1)):
            pair = StereoPair("shifted", texture[:, :width].copy(), texture[:, shift : shift + width].copy())
            assert (on_device(pair).refined[8:-8, 40:-8] == shift).mean() > 0.98
            assert len(on_device.warnings) == warnings
