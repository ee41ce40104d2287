"""Prediction error on unseen networks, beside the MAC line, the sum of lone operators and the noise floor.

With --collect, it collects and fits first, and also measures the networks side by side with collection, which takes
the machine's drift out of the comparison. Without it, it uses the work folder's predictor.
"""

import argparse
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import suites
from baselines import lone_operator_sums, mac_line_ms, read_graph
from families import write_networks
from truth import Truth

import hwprof
from hwprof.cli.output import print_table
from hwprof.data.table import open_table
from hwprof.predictors.scores import noise_floor, score
from hwprof.profiler.kinds import open_device
from hwprof.workdir import Workdir


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--workdir")
    parser.add_argument("--collect", metavar="BUDGET", help="collect for this long, and fit")
    parser.add_argument("--afterwards", type=float, default=120, metavar="SECONDS", help="time for measuring")
    parser.add_argument("--networks", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-lone-operators", action="store_true", help="skip the slowest baseline")
    parser.add_argument("--real", action="store_true", help="add the onnx package's models, and convolution settings")
    parser.add_argument(
        "--minilm", type=Path, help="add onnx/model.onnx of Xenova/all-MiniLM-L6-v2, and collect --like it"
    )
    return parser.parse_args()


def predict(paths, where, lone_operators=False):
    """hwprof's predictions, and every method's latencies."""
    predictions, graphs = hwprof.load_predictor(**where).predict_many(paths), list(map(read_graph, paths))
    methods = {"hwprof": np.array([p.latency_ms for p in predictions]), "MAC line": mac_line_ms(graphs, **where)}
    if lone_operators:
        methods["sum of lone operators"] = lone_operator_sums(graphs, **where)
    return predictions, methods


def print_scores(paths, predictions, methods, visits):
    measured = np.array([np.median(visits[path]) for path in paths])
    scores = {name: score(predicted, measured) for name, predicted in methods.items()}
    scores["noise floor"] = noise_floor([visits[path] for path in paths])
    rows = [(name, f"{s.r2:.4f}", f"{s.mape:.1f}%", f"{s.within_10:.0f}%") for name, s in scores.items() if s]
    print(
        f"\n{len(paths)} models of {measured.min():.1f} to {measured.max():.0f} ms, {len(visits[paths[0]])} visits each"
    )
    print_table(("", "R²", "mean error", "within ±10%"), rows, "<>>>")
    covered = np.mean([p.low_ms <= time <= p.high_ms for p, time in zip(predictions, measured, strict=True)])
    width = np.median([(p.high_ms - p.low_ms) / 2 / p.latency_ms for p in predictions])
    print(f"The 90% intervals (±{width:.1%}) cover {covered:.0%}.")
    errors, families = 100 * (methods["hwprof"] / measured - 1), np.array([path.stem.split("-")[0] for path in paths])
    groups = {name: families == name for name in dict.fromkeys(families.tolist())} | {"all": families != ""}
    rows = [
        (
            name,
            f"{np.median(measured[chosen]):.1f}",
            f"{abs(e).mean():.1f}%",
            f"{e.mean():+.1f}%",
            f"{abs(e).max():.1f}%",
        )
        for name, chosen in groups.items()
        for e in [errors[chosen]]
    ]
    print_table(("", "measured ms", "mean error", "bias", "worst"), rows, "<>>>>")


def measure(truth, options, where, budget, **collecting):
    """The visits of each period of measuring, by its title."""
    periods = {}
    if budget:
        profile = hwprof.collect(budget=budget, progress=truth.interrupt, **where, **collecting).profile
        periods["Measured side by side with collection"] = truth.take()
        forget_tested_lengths(Workdir(options.workdir), profile)
        hwprof.fit(**where)
    truth.visit_for(options.afterwards / (4 if collecting else 1))
    return periods | {"Measured afterwards": truth.take()}


def forget_tested_lengths(workdir, profile):
    """Variations of a --like model are random, so some fall on the very lengths that are tested."""
    with open_table(workdir.table) as table:
        records = [record for _, record in table.records(profile)]
    with closing(sqlite3.connect(workdir.table)) as db, db:
        query = "SELECT graphs.id FROM graphs JOIN runs ON runs.id = run WHERE profile = ? ORDER BY graphs.id"
        for key, record in zip(db.execute(query, (profile,)).fetchall(), records, strict=True):
            if record.family == "like" and record.graph.inputs[0].shape[1] in suites.TOKENS:
                db.execute("DELETE FROM timings WHERE graph = ?", key)


def report(periods, sets, where, lone_operators):
    answers = [predict(paths, where, lone_operators and paths is sets[0]) for paths in sets]
    for title, visits in periods.items():
        print(f"\n== {title}")
        for paths, answer in zip(sets, answers, strict=True):
            print_scores(paths, *answer, visits)


def main():
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch, open_device(options.device, Workdir(options.workdir)) as device:
        print(device.profile)
        where = {"device": device.profile.name, "workdir": options.workdir}
        sets = [write_networks(Path(scratch), options.networks, options.seed)]
        sets += [suites.real_models(), suites.convolution_settings(Path(scratch))] if options.real else []
        sets += [suites.transformer_lengths(options.minilm, Path(scratch))] if options.minilm else []
        truth = Truth(device, [path for paths in sets for path in paths])
        report(measure(truth, options, where, options.collect), sets, where, not options.no_lone_operators)
        if options.minilm:
            print("\nAfter collect --like for two minutes, at other lengths", flush=True)
            like = {"like": [options.minilm], "shapes": {"input_ids": (1, 80)}}
            report(measure(Truth(device, sets[-1]), options, where, "2m", **like), sets[-1:], where, False)


if __name__ == "__main__":
    main()
