"""A searched stereo network beside Content-CNN, two cheap rivals and OpenCV's SGBM.

It needs a `cpu` predictor in the work folder, and takes about eight times --budget. Searches and trainings that are
done are kept there, so it can be stopped and run again.
"""

import argparse
from pathlib import Path

import hwprof
from hwprof.cli.output import print_table
from hwprof.data.stereo.reading import PairFolder
from hwprof.data.workdir import Workdir
from hwprof.graph.weights import random_weights
from hwprof.nas.results.file import candidates_of
from hwprof.nas.results.journal import read_journal
from hwprof.nas.tasks.stereo.model import StereoNetwork
from hwprof.zoo.stereo.genotype import CONTENT_CNN
from hwprof.zoo.stereo.network import tower_graph

TRAINING = ["1", "2", "4", "7", "13", "18", "21", "22", "25", "29", "34", "39"]
VALIDATION = ["150", "152", "155", "156", "157"]
FRAME, DISPARITIES = (375, 1242), 128
SPEED_UP = 5


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kitti", type=Path, help="KITTI 2015")
    parser.add_argument("--middlebury", type=Path, help="scenes to evaluate the winner on, untouched")
    parser.add_argument("--budget", default="12m", help="of each search and each training")
    parser.add_argument("--workdir")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


class Contest:
    def __init__(self, options):
        self.folder = Workdir(options.workdir).root / f"stereo-{options.seed}"
        self.predictor = hwprof.load_predictor("cpu", workdir=options.workdir)
        self._settings = {"data": options.kitti, "frames": TRAINING, "budget": options.budget, "seed": options.seed}
        self._options, self._files = options, {}
        untrained = StereoNetwork(CONTENT_CNN, DISPARITIES, random_weights(tower_graph(CONTENT_CNN)), FRAME)
        untrained.save(self.folder / "untrained.onnx")
        self.content_cnn_ms = self.predictor.predict(self.folder / "untrained.onnx").latency_ms

    def search(self, strategy):
        limit, run = round(self.content_cnn_ms / 4), f"{strategy.replace('+', '-')}-{self._options.seed}"
        where = {"device": "cpu", "workdir": self._options.workdir, "run": run}
        result = hwprof.search(strategy=strategy, max_latency_ms=limit, **where, **self._settings)
        print(f"{strategy} within {limit} ms: {result.evaluations} candidates", *result.warnings, sep="\n", flush=True)
        for network in result.finalists:
            print(f"  {100 - 100 * network.accuracy:.2f}%, {network.latency_ms:.0f} ms: {network.architecture}")
        return result

    def train(self, name, architecture):
        """From scratch, so that the search's own trainings give no head start."""
        out = self._files.setdefault(architecture, self.folder / f"{name.replace(' ', '-')}.onnx")
        if not out.exists():
            trained = hwprof.train(architecture, out=out, **self._settings)
            print(f"{name}: {trained.updates} updates of {trained.architecture}", flush=True)
        return name, out


def compare(networks, contest, options):
    paths = list(dict.fromkeys(networks.values()))
    measured = dict(zip(paths, hwprof.measure(paths, "cpu", budget=120, workdir=options.workdir), strict=True))
    scores = {path: hwprof.evaluate(path, options.kitti, frames=VALIDATION) for path in paths}
    rows = []
    for name, path in networks.items():
        time, score = measured[path].latency_ms, scores[path]
        times = f"{contest.predictor.predict(path).latency_ms:.0f}", f"{time:.0f}"
        speed_up = measured[networks["Content-CNN"]].latency_ms / time
        rows.append((name, *times, f"{speed_up:.2f}", f"{score.d1_raw:.2f}%", f"{score.d1_refined:.2f}%"))
    print_table(("", "predicted ms", "measured ms", "speed-up", "raw D1", "refined D1"), rows, "<>>>>>")
    score = scores[networks["winner"]]
    print(f"SGBM: {score.d1_sgbm:.2f}% in {score.sgbm_ms:.0f} ms.")
    print(f"The winner's refinement: {sum(score.refinement_ms.values()):.0f} ms.")


def on_middlebury(path, folder):
    score = hwprof.evaluate(path, folder)
    rows = [(frame.name, frame.d1_raw, frame.d1_refined, frame.d1_sgbm) for frame in score.frames]
    rows.append(("pooled", score.d1_raw, score.d1_refined, score.d1_sgbm))
    print_table(("D1", "raw", "refined", "SGBM"), [(name, *map("{:.2f}%".format, d1)) for name, *d1 in rows], "<>>>")


def main():
    options = parse_options()
    PairFolder(options.kitti, TRAINING + VALIDATION)  # Missing frames show now, not in an hour.
    contest = Contest(options)
    found = contest.search("lahc+sa+tl")
    entries = [contest.train("winner", found.best.architecture)]
    others = sorted(candidates_of(read_journal(Path(found.folder))), key=lambda trial: -trial.accuracy)
    # The margin is for the prediction's error.
    if fast := [n for n in (*found.finalists, *others) if n.latency_ms * SPEED_UP * 1.04 <= contest.content_cnn_ms]:
        entries.append(contest.train("best at five times the speed", fast[0].architecture))
    entries.append(contest.train("Content-CNN", str(CONTENT_CNN)))
    entries.append(contest.train("Content-CNN with 32 filters", str(CONTENT_CNN).replace("x64", "x32")))
    entries.append(contest.train("winner of a random search", contest.search("random").best.architecture))
    compare(dict(entries), contest, options)
    if options.middlebury:
        on_middlebury(entries[0][1], options.middlebury)


if __name__ == "__main__":
    main()
