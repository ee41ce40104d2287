"""Prediction error on unseen CNNs, beside the MAC line, the sum of lone operators and the noise floor.

Run `hwprof collect` and `hwprof fit` first, and keep the machine otherwise idle.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from baselines import lone_operator_sums, mac_line_ms, read_graph
from families import write_networks
from truth import measure_truth

import hwprof
from hwprof.cli.output import print_table
from hwprof.predictors.scores import noise_floor, score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--workdir")
    parser.add_argument("--networks", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budget", default="4m", help="time for measuring the networks")
    parser.add_argument("--no-lone-operators", action="store_true", help="skip the slowest baseline")
    options = parser.parse_args()
    where = {"device": options.device, "workdir": options.workdir}

    predictor = hwprof.load_predictor(**where)
    with tempfile.TemporaryDirectory() as scratch:
        paths = write_networks(Path(scratch), options.networks, options.seed)
        truth = measure_truth(paths, options.budget, **where)
        predictions = [predictor.predict(path) for path in paths]
        graphs = [read_graph(path) for path in paths]
    measured = np.array([entry.latency_ms for entry in truth])
    methods = {
        "hwprof": np.array([entry.latency_ms for entry in predictions]),
        "MAC line": mac_line_ms(graphs, **where),
    }
    if not options.no_lone_operators:
        methods["sum of lone operators"] = lone_operator_sums(graphs, **where)

    print(f"{len(paths)} networks, measured at {measured.min():.1f} to {measured.max():.0f} ms\n")
    scores = {name: score(predicted, measured) for name, predicted in methods.items()}
    scores["noise floor"] = noise_floor([entry.samples_ms for entry in truth])
    rows = [(name, f"{s.r2:.4f}", f"{s.mape:.1f}%", f"{s.within_10:.0f}%") for name, s in scores.items()]
    print_table(("", "R²", "mean error", "within ±10%"), rows, "<>>>")
    covered = np.mean([p.low_ms <= t.latency_ms <= p.high_ms for p, t in zip(predictions, truth, strict=True)])
    width = np.median([(p.high_ms - p.low_ms) / 2 / p.latency_ms for p in predictions])
    print(f"\nThe 90% intervals (±{width:.1%}) cover {covered:.0%}.\n")

    errors, families = 100 * (methods["hwprof"] / measured - 1), np.array([path.name.split("-")[0] for path in paths])
    groups = {family: errors[families == family] for family in dict.fromkeys(families.tolist())} | {"all": errors}
    rows = [(name, f"{abs(e).mean():.1f}%", f"{e.mean():+.1f}%", f"{abs(e).max():.1f}%") for name, e in groups.items()]
    print_table(("family", "mean error", "bias", "worst"), rows, "<>>>")


if __name__ == "__main__":
    main()
