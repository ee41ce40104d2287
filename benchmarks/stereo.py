"""Searched stereo networks beside tuned OpenCV, random search and a plain tower, under limits that OpenCV's time sets.

It needs a `cpu` predictor in the work folder. Each entry takes about eleven minutes, and is written like `halving:1:0`:
a strategy or `plain`, the limit as a multiple of T, and a seed. Finished entries are kept in the work folder, and
the table has them all.
"""

import argparse
import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import cv2

from hwprof.cli.output import print_table
from hwprof.data.stereo.reading import PairFolder, read_pairs
from hwprof.data.workdir import Workdir
from hwprof.nas.tasks.stereo.matching.matcher import opencv_threads
from hwprof.nas.tasks.stereo.matching.timing import median_warm_call
from hwprof.plots.disparity import plot_error_against_time

TRAINING = ["1", "2", "4", "7", "13", "18", "21", "22", "25", "29", "34", "39"]
VALIDATION = ["150", "152", "155", "156", "157"]
SEARCH_S = 360
TRAINING_S = 240
# A tower that one would try without a search. It gets the best refinement, and the time of both search and training.
PLAIN_TOWER = "shrink2x2 grey " + "valid3x16 bn " * 4 + "refine=sgm,subpixel,lrcsgm,refill"
# The frame that everything is timed on. It has the size that the searches predict for.
TIMED_FRAME = "000150_10.png"


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kitti", type=Path, help="KITTI 2015")
    parser.add_argument("entries", nargs="*")
    parser.add_argument("--middlebury", type=Path, help="scenes to evaluate the winners at 5T on, untouched")
    parser.add_argument("--workdir")
    return parser.parse_args()


def hwprof(*arguments):
    """Runs a command in a process of its own, so that its start-up counts against its budget."""
    command = [sys.executable, "-m", "hwprof", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return json.loads(done.stdout)


def opencv_ms(kitti):
    """T: `compute` alone, in MODE_SGBM_3WAY at full size with block 5 and 128 disparities, on one thread."""
    (pair,) = read_pairs(kitti, [TIMED_FRAME])
    left, right = (cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in (pair.left, pair.right))
    matcher = cv2.StereoSGBM.create(
        numDisparities=128, blockSize=5, P1=200, P2=800, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY
    )
    with opencv_threads(1):
        return median_warm_call(lambda: matcher.compute(left, right)).ms


def run(entry, options, folder):
    method, multiple, seed = entry.split(":")
    name = entry.replace(":", "-").replace("/", "over").replace("+", "-")
    stored = folder / f"{name}.json"
    if stored.exists():
        return
    model = folder / f"{name}.onnx"
    common = "--data", options.kitti, "--frames", ",".join(TRAINING), "--seed", seed, "--workdir", folder.parent
    limit_file = folder / "T.txt"
    if not limit_file.exists():
        limit_file.write_text(f"{opencv_ms(options.kitti):.1f}")
    record = {"entry": entry, "limit_ms": round(float(limit_file.read_text()) * Fraction(multiple), 1)}
    if method == "plain":
        record["train"] = hwprof("train", PLAIN_TOWER, *common, "--budget", SEARCH_S + TRAINING_S, "--out", model)
    else:
        search = "--device", "cpu", "--strategy", method, "--max-latency", record["limit_ms"], "--run", name
        record["search"] = hwprof("search", *search, *common, "--budget", SEARCH_S)
        record["train"] = hwprof(
            "train", record["search"]["best"]["onnx"], *common, "--budget", TRAINING_S, "--out", model
        )

    views = [next(options.kitti.rglob(f"{camera}/{TIMED_FRAME}")) for camera in ("image_2", "image_3")]
    record["disparity"] = hwprof("disparity", model, *views, "--threads", 1, "--out", folder / f"{name}.png")
    record["T_ms"] = opencv_ms(options.kitti)
    scored = "--frames", ",".join(VALIDATION), "--tune-on", ",".join(TRAINING)
    record["evaluate"] = hwprof("evaluate", model, "--data", options.kitti, *scored, "--threads", 1)
    if options.middlebury and Fraction(multiple) >= 5:
        record["middlebury"] = hwprof("evaluate", model, "--data", options.middlebury, "--threads", 1)
    stored.write_text(json.dumps(record, indent=1))


def show(records, folder):
    rows = []
    for record in records:
        search, score = record.get("search"), record["evaluate"]
        predicted = f"{search['best']['latency_ms']:.1f}" if search else ""
        times = record["limit_ms"], predicted, f"{record['disparity']['total_ms']:.1f}", f"{record['T_ms']:.1f}"
        errors = f"{score['d1_refined']:.2f}%", f"{score['d1_sgbm']:.2f}%", f"{score['sgbm_ms']:.1f}"
        network = record["train"]["architecture"].replace("valid", "").replace(" bn", "") + " " + score["refine"]
        rows.append([record["entry"], *map(str, times), *errors, str(search["evaluations"] if search else ""), network])
    header = "", "limit", "predicted", "total_ms", "T then", "D1", "OpenCV", "its ms", "candidates", "network"
    print_table(header, rows, "<>>>>>>>><")
    for record in records:
        if score := record.get("middlebury"):
            scenes = [(frame["name"], frame["d1_refined"], frame["d1_sgbm"]) for frame in score["frames"]]
            scenes.append(("pooled", score["d1_refined"], score["d1_sgbm"]))
            rows = [(name, f"{ours:.2f}%", f"{theirs:.2f}%") for name, ours, theirs in scenes]
            print_table((record["entry"], "D1", "OpenCV, tuned on these scenes"), rows, "<>>")

    winners = [record["evaluate"] for record in records if record["entry"].startswith("halving")]
    if winners:
        opencv = []
        for total_ms, d1 in sorted((one["total_ms"], one["d1"]) for score in winners for one in score["sgbm_front"]):
            if not opencv or d1 < opencv[-1][1]:
                opencv.append((total_ms, d1))
        networks = [(score["total_ms"], score["d1_refined"]) for score in winners]
        plot_error_against_time(networks, opencv, threads=1, path=folder / "error-against-time.png")


def main():
    options = parse_options()
    PairFolder(options.kitti, TRAINING + VALIDATION)  # Missing frames show now, not in ten minutes.
    folder = Workdir(options.workdir).root / "stereo"
    folder.mkdir(exist_ok=True)
    for entry in options.entries:
        run(entry, options, folder)
    show([json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))], folder)


if __name__ == "__main__":
    main()
