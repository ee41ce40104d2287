"""No command writes over one of its inputs, a store of the work folder, or a file that it did not write itself."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import SAMPLES, conv_model, save

import hwprof

STORES = (
    "latency.sqlite",
    "predictors/kernels.json",
    "fits/sums.json",
    "searches/first/journal.jsonl",
    "searches/first/candidate-001.onnx",
    "searches/first/result.json",
)
LEFT, RIGHT, TRUTH = (f"kitti/training/{folder}/000001_10.png" for folder in ("image_2", "image_3", "disp_noc_0"))
# Each command, the place that its last option names, the files that it writes there, and its inputs.
WRITERS = {
    "fit": ("fit --device sums --from base.json --out", "out.json", ["out.json"], ["base.json"]),
    "export": ("export --device sums --out", "out.csv", ["out.csv"], []),
    "export --run": ("export --run first --out", "out.csv", ["out.csv"], []),
    "report": ("report model.onnx --device base.json --out", "out.html", ["out.html"], ["model.onnx", "base.json"]),
    "suggest": ("suggest model.onnx --device base.json --out", "out", ["out/latency.csv"], ["model.onnx", "base.json"]),
    "train": (
        "train classifier.onnx --data images.npz --updates 1 --out",
        "out.onnx",
        ["out.onnx"],
        ["classifier.onnx", "images.npz"],
    ),
    "disparity": (
        f"disparity stereo.onnx {LEFT} {RIGHT} --out",
        "out.png",
        ["out.png", "out-colour.png"],
        ["stereo.onnx", LEFT, RIGHT],
    ),
    "evaluate": (
        "evaluate stereo.onnx --data kitti --frames 1 --pictures",
        "out",
        ["out/000001_10.png"],
        ["stereo.onnx", LEFT, RIGHT, TRUTH],
    ),
    "hls": (
        "hls model.onnx --lanes 4 --calibration inputs.npy --out",
        "out",
        ["out/hls.tcl", "out/data/weights.bin", "out/project.json"],
        ["model.onnx", "inputs.npy"],
    ),
    "check": ("check model.onnx --device ncs2 --blob", "out.blob", ["out.blob"], ["model.onnx"]),
}
# For a test that lets the command do its work.
MARKS = {"report": pytest.mark.slow, "train": pytest.mark.slow, "check": [pytest.mark.slow, pytest.mark.network]}


@pytest.fixture(autouse=True)
def _files(_away_from_the_checkout, kitti):
    shutil.copytree(SAMPLES / "work", "hwprof-work")
    shutil.copy("hwprof-work/predictors/kernels.json", "base.json")
    for name in ("stereo.onnx", "classifier.onnx", "images.npz"):
        shutil.copy(SAMPLES / name, name)
    save(conv_model("1,16,8,8", 4))
    np.save("inputs.npy", np.ones((1, 16, 8, 8), np.float32))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", WRITERS)
def test_no_command_writes_at_its_inputs_or_at_the_stores(name, cli):
    command, place, written, inputs = WRITERS[name]
    before = contents()
    for target in [*inputs, *(f"hwprof-work/{store}" for store in STORES)]:
        cli(*command.split(), target, "--overwrite", status=2)
        for output in map(Path, written):  # A link gives the target a name that the command accepts.
            output.parent.mkdir(parents=True, exist_ok=True)
            output.symlink_to(Path(target).absolute())
            message = cli(*command.split(), place, "--overwrite", status=2).stderr
            assert "an input of this command" in message or "what the work folder" in message
            output.unlink()
    assert contents() == before


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, ())) for name in WRITERS])
def test_only_an_unedited_earlier_output_is_replaced_unasked(name, cli, request):
    if name == "check":
        request.getfixturevalue("ncs2_env")
    command, place, written, _ = WRITERS[name]
    cli(*command.split(), place)
    cli(*command.split(), place)
    for output in map(Path, written):
        unedited = output.read_bytes()
        output.write_bytes(unedited + b"\n# edited")
        assert "--overwrite" in cli(*command.split(), place, status=2).stderr
        assert output.read_bytes() == unedited + b"\n# edited"
        output.write_bytes(unedited)
    output.write_bytes(b"mine")
    cli(*command.split(), place, "--overwrite")
    assert output.read_bytes() != b"mine"


def test_an_output_of_another_type_is_kept(cli):
    cli("export", "--device", "sums", "--out", "out.csv")
    cli("export", "--run", "first", "--out", "out.csv", status=2)
    cli("fit", "--device", "sums", "--out", "out.csv", status=2)


def test_the_stores_of_another_work_folder_are_kept(cli):
    shutil.copytree("hwprof-work", "other")
    cli("fit", "--device", "sums", "--out", "other/latency.sqlite", "--overwrite", status=2)


def test_pictures_are_not_drawn_among_the_data(cli):
    before, folder = contents(), Path(TRUTH).parent
    cli("evaluate", "stereo.onnx", "--data", "kitti", "--pictures", folder, status=2)
    assert contents() == before


@pytest.mark.parametrize("command", ["check model.onnx --device ncs2 --blob", "fit --device sums --out"])
def test_the_name_of_a_folder_makes_no_file(command, cli):
    assert "is a folder" in cli(*command.split(), "out/", status=2).stderr
    assert not Path("out").exists()


def test_a_project_that_failed_midway_is_written_again(monkeypatch):
    replace = Path.replace

    def full_at_the_weights(draft, path):
        if path.name == "weights.bin":
            raise OSError(28, "No space left on device")
        return replace(draft, path)

    with monkeypatch.context() as full_disk, pytest.raises(hwprof.InputError, match="No space"):
        full_disk.setattr(Path, "replace", full_at_the_weights)
        hwprof.generate_hls("model.onnx", "project", lanes=4)
    assert hwprof.generate_hls("model.onnx", "project", lanes=4).supported
    assert Path("project/project.json").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "ort"])
def test_a_killed_collection_leaves_nothing_in_the_temporary_folder(device):
    temporary = Path("temporary").absolute()
    temporary.mkdir()
    command = [sys.executable, "-m", "hwprof", "collect", "--device", device, "--workdir", "new"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary)}, stderr=subprocess.DEVNULL) as process:
        while not any(name.endswith(".onnx") for _, _, names in os.walk(temporary) for name in names):
            assert process.poll() is None
        process.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    while list(temporary.glob("hwprof*")):
        assert time.monotonic() < deadline
        time.sleep(0.1)
