"""`train` on stereo networks: learning, checkpoints, recipes and crops."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import hwprof
from hwprof.data.stereo.reading import read_pairs
from hwprof.graph.weights import random_weights
from hwprof.nas.keras.inheritance import Inheritance
from hwprof.nas.tasks.stereo.crops import CropSampler
from hwprof.nas.tasks.stereo.recipes import FAST, PAPER
from hwprof.zoo.stereo.genotype import CONTENT_CNN, Genotype
from hwprof.zoo.stereo.network import tower_graph

TOWER = "valid3x32 bn valid3x32"


@pytest.mark.slow
def test_training_learns_to_match_unseen_rows_and_goes_on_from_a_files_weights(cli):
    first = hwprof.train("valid3x32 bn " * 3, out="first.onnx", updates=1)
    options = "--updates", 50, "--frame", "10x20", "--with-scores", "--out", "second.onnx", "--json"
    second = cli("train", first.onnx, *options).value
    assert second["d1_refined"] < second["d1_raw"] < first.d1_raw - 5
    assert second["accuracy"] == pytest.approx(1 - second["d1_refined"] / 100)
    assert [output.name for output in onnx.load(second["onnx"]).graph.output] == ["disparity", "scores"]
    third = hwprof.train(second["onnx"], out="third.onnx", updates=1)
    assert third.d1_raw < first.d1_raw - 5
    assert (third.with_scores, third.warnings) == (True, [])
    assert not list(Path().glob("*.npz"))


@pytest.mark.slow
def test_an_interrupted_training_ends_like_one_that_never_was(kitti, monkeypatch):
    from hwprof.graph.keras_io import keras

    def interrupted(model, *batch, step=keras.Model.train_on_batch):
        loss = step(model, *batch)
        if int(model.optimizer.iterations) == 3:
            raise KeyboardInterrupt
        return loss

    options = {"data": kitti, "disparities": 16, "updates": 6}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="same command goes on"):
        patch.setattr(keras.Model, "train_on_batch", interrupted)
        hwprof.train(TOWER, out="cut.onnx", **options)
    with pytest.raises(hwprof.InputError, match="--seed was 0, and is now 1"):
        hwprof.train(TOWER, out="cut.onnx", seed=1, **options)
    with pytest.raises(hwprof.InputError, match="whole training's --budget"):
        hwprof.train(TOWER, out="cut.onnx", budget=0.001, **options)
    assert [hwprof.train(TOWER, out=out, **options).resumed for out in ("cut.onnx", "whole.onnx")] == [3, 0]
    assert Path("cut.onnx").read_bytes() == Path("whole.onnx").read_bytes()
    Path("cut.onnx.checkpoint.npz").write_bytes(b"PK\3\4")
    with pytest.raises(hwprof.InputError, match="damaged"):
        hwprof.train(TOWER, out="cut.onnx", **options)


@pytest.mark.slow
def test_frames_that_a_network_has_trained_on_are_named_when_it_is_scored_on_them(kitti):
    options = {"data": kitti, "disparities": 16, "updates": 1}
    first = hwprof.train(TOWER, out="first.onnx", held_out="000003", **options)
    assert hwprof.evaluate(first.onnx, kitti, frames=["3"]).warnings == []
    second = hwprof.train(first.onnx, out="second.onnx", held_out=["2"], **options)
    assert "has trained on 000002_10, so" in second.warnings[0]
    assert "has trained on 000002_10, 000003_10" in hwprof.evaluate(second.onnx, kitti, frames=["2", "3"]).warnings[0]


@pytest.mark.slow
def test_frozen_layers_keep_their_weights(kitti):
    from hwprof.nas.tasks.stereo.learner import StereoLearner

    genotype = Genotype.parse(TOWER)
    before = random_weights(tower_graph(genotype))
    crops = CropSampler(read_pairs(kitti), 16, FAST)
    learner = StereoLearner(genotype, crops, seed=0, inheritance=Inheritance(before, frozen=frozenset({"a0", "a1"})))
    learner.update(0)
    assert {name[:2] for name, values in learner.weights().items() if (values != before[name]).any()} == {"a2"}


@pytest.mark.slow
def test_the_papers_recipe_trains_on_pytorch_too(kitti):
    options = "--data", kitti, "--disparities", "16", "--updates", "3", "--recipe", "paper", "--out", "a.onnx", "--json"
    command = [Path(sys.executable).with_name("hwprof"), "train", TOWER, *options]
    done = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "torch"}, capture_output=True, check=True)
    result = json.loads(done.stdout)
    assert result["hardware"].endswith("(torch)")
    assert result["updates"] == 3
    assert result["d1_refined"] < 10


def test_the_papers_recipe_has_its_patches_and_its_decay(kitti):
    images, target = CropSampler(read_pairs(kitti), 16, PAPER).batch(CONTENT_CNN, np.random.default_rng(0))
    assert (images.shape, target.shape) == ((128, 37, 37 + 37 + 15, 3), (128, 1, 1, 16))
    assert np.trim_zeros(target[0, 0, 0]).tolist() == pytest.approx([0.05, 0.2, 0.5, 0.2, 0.05])
    assert [PAPER.rate * PAPER.decay(done) for done in (0.5, 0.7, 0.9)] == pytest.approx([0.01, 0.002, 0.0004])


@pytest.mark.parametrize("preparation", ["", "shrink3x2 grey sqrt"])
def test_every_target_of_a_crop_lies_on_the_matching_column_also_with_pasted_objects(preparation, kitti):
    genotype = Genotype.parse(f"{preparation} valid5x8")
    sampler = CropSampler(read_pairs(kitti, ["1"]), 32, replace(FAST, batch=40))
    images, targets = sampler.batch(genotype, np.random.default_rng(0))
    last = targets.shape[-1] - 1
    found = set()
    for image, target in zip(images[:, 2:-2, :, 0], targets, strict=True):
        left, right = np.split(image, [FAST.columns + 4], axis=1)
        rows, columns, disparities = np.nonzero(target > 0.01)
        assert np.corrcoef(left[rows, columns + 2], right[rows, columns + 2 + last - disparities])[0, 1] > 0.9999
        found |= set(disparities)
    assert min(found) == 6 // genotype.preparation.columns < max(found)


def test_a_true_disparity_between_two_of_the_matched_size_shares_their_target(kitti):
    sampler = CropSampler(read_pairs(kitti, ["2"]), 16, replace(FAST, augments=False))
    _, target = sampler.batch(Genotype.parse("shrink4x4 valid3x8"), np.random.default_rng(0))
    assert target[0, 0, 20].tolist() == pytest.approx([0, 0.25, 0.75, 0])
