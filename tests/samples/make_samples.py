"""Writes a small file of each format into a new folder here: `python tests/samples/make_samples.py v2`.

Run it when a format's version rises. A folder that was released never changes.
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))
import own_spaces
from simulated_device import simulated
from support import conv_model, parse, save

import hwprof
from hwprof.data.export import export_csv
from hwprof.data.records import ProbeReading
from hwprof.data.table import open_table
from hwprof.data.workdir import Workdir
from hwprof.predictors.fit.kernels import fit as kernel_fitting
from hwprof.profile import Profile


def stop_after_one_update(fraction, status):
    if status.startswith("1 updates"):
        raise KeyboardInterrupt


def main():
    (folder := Path(__file__).parent / sys.argv[1]).mkdir()
    os.chdir(folder)
    os.environ["HWPROF_WORKDIR"] = "work"
    with open_table(Workdir().table) as table, table.transaction():
        run = table.add_run(Profile("kernels", "cpu", "made up", "none", "float32", 1, "unknown"), {})
        for seed in range(8):
            table.save(
                run, simulated(seed, make=lambda rng: own_spaces.build(dict(enumerate(rng.sample(range(99), 4)))))
            )
        table.save_probe_readings(run, [ProbeReading(10.0 * at, 1.0) for at in range(8)])
    rows = "".join(f"{save(conv_model(channels=size), f'tmp-{size}.onnx')},{size / 10}\n" for size in (8, 16, 32, 64))
    Path("tmp-times.csv").write_text(f"model,latency_ms\n{rows}")
    hwprof.import_files("tmp-times.csv", "sums")
    with mock.patch.object(kernel_fitting, "REGRESSORS", {"physical": kernel_fitting.REGRESSORS["physical"]}):
        fitted = [hwprof.fit(name).profile for name in ("kernels", "sums")]
    export_csv(Workdir(), "sums", Path("export.csv"))
    best = hwprof.search(own_spaces.space, "kernels", steps=3, strategy="random", run="first").best
    hwprof.generate_hls(
        save(parse("(float[1,4,4,4] x) => (y) { y = Relu(x) }"), "tmp-relu.onnx"), "tmp-project", lanes=4
    )
    shutil.copytree("tmp-project/data", "project/data")
    for name in ("project.json", "hls.tcl"):
        shutil.copy(Path("tmp-project", name), "project")
    stereo = hwprof.train("valid3x32", out="stereo.onnx", updates=1, frame=(8, 16))
    with suppress(KeyboardInterrupt):
        hwprof.train("valid3x32", out="stopped.onnx", updates=2, progress=stop_after_one_update)
    np.savez_compressed("images.npz", x_train=np.arange(20 * 64).reshape(20, 8, 8) // 5, y_train=np.arange(20) // 10)
    classifier = hwprof.train("cifar 1 1 1 0 1 0 x0.1", "images.npz", out="classifier.onnx", updates=1)
    expected = {name: hwprof.load_predictor(name).predict("tmp-16.onnx").latency_ms for name in fitted}
    expected |= {"best": best.architecture, "d1_raw": hwprof.evaluate(stereo.onnx).d1_raw}
    Path("expected.json").write_text(json.dumps(expected | {"accuracy": classifier.accuracy}, indent=1) + "\n")
    for path in (*Path().glob("tmp-*"), Workdir().plots, *Path().rglob("*.png"), *Path().rglob(".lock")):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
