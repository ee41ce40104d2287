"""Prediction error on public measurements from real devices, through `import`, `fit` and `predict`.

The folder holds accel-nasbench, eml-ncs2, help, nn-meter-ncs2 and tinynas-v100; docs/results.md says where from.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import public_data
from baselines import read_graph

import hwprof
from hwprof.cli.output import print_table
from hwprof.predictors.fit.metrics import mac_line, score

_CANDIDATES = 200


@dataclass(frozen=True)
class Trial:
    """`fitted` is a number of samples, or a share of the groups, or None to leave out each in turn."""

    title: str
    load: object
    fitted: float | None
    most_tested: int = 400
    adapted_from: "Trial | None" = None


_GTX_256 = Trial("GTX 1080 Ti, batch 256, from 50", partial(public_data.help_gpu, column="1080ti_256"), 50)
TRIALS = [
    Trial("ZCU102, from 20", public_data.zcu102, 20),
    Trial("ZCU102, from 200", public_data.zcu102, 200),
    Trial("NCS2 networks, from 100", public_data.ncs2_networks, 100),
    Trial("NCS2 networks, from 1,600", public_data.ncs2_networks, 1600),
    Trial("NCS2 layers, from 5", public_data.ncs2_layers, None),
    Trial("V100 convolutions, from 80%", public_data.v100, 0.8, 3000),
    Trial("GTX 1080 Ti, batch 1, from 50", partial(public_data.help_gpu, column="1080ti_1"), 50),
    _GTX_256,
    Trial("Titan RTX, adapted from 10", partial(public_data.help_gpu, column="titan_rtx_256"), 10, 400, _GTX_256),
]


def split(trial, data, seed):
    """Samples to fit, to test, and to spare."""
    samples = list(data.samples)
    if trial.fitted is None:
        tested = samples.pop(seed % len(samples))
        return samples, [tested], []
    Random(seed).shuffle(samples)
    if trial.fitted > 1:
        fitted, rest = samples[: trial.fitted], samples[trial.fitted :]
    else:
        groups = sorted({sample.group for sample in samples})
        chosen = set(Random(seed).sample(groups, round(trial.fitted * len(groups))))
        fitted, rest = ([s for s in samples if (s.group in chosen) == side] for side in (True, False))
    return fitted, rest[: trial.most_tested], rest[trial.most_tested :]


def import_and_fit(data, samples, folder, adapt_from=None):
    folder.mkdir(exist_ok=True)
    files = public_data.write_for_import(samples, folder)
    hwprof.import_files(files, "device", workdir=folder / "work", **data.conditions)
    return hwprof.fit(adapt_from=adapt_from, workdir=folder / "work").predictor


def run(trial, root, seed):
    """For each tested sample: measured, predicted, low, high and the MAC line's milliseconds, and if it has a twin."""
    data, earlier = trial.load(root), None
    fitted, tested, spare = split(trial, data, seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if trial.adapted_from:
            old = trial.adapted_from.load(root)
            earlier = import_and_fit(old, split(trial.adapted_from, old, seed)[0], folder / "old")
            candidates = {str(sample.model(folder)): sample for sample in (fitted + spare)[:_CANDIDATES]}
            chosen = hwprof.suggest(earlier, folder / "suggested", models=candidates, count=trial.fitted).models
            fitted = [candidates[path] for path in chosen]
        predictor = hwprof.load_predictor(import_and_fit(data, fitted, folder, adapt_from=earlier))
        predictions = [predictor.predict(sample.model(folder)) for sample in tested]
        some = Random(0).sample(fitted, min(len(fitted), trial.most_tested))
        line = mac_line(_macs(some, folder, data), np.array([sample.latency_ms for sample in some]))
        baseline = line(_macs(tested, folder, data))
    groups, rows = {sample.group for sample in fitted}, zip(tested, predictions, baseline, strict=True)
    return np.array([(s.latency_ms, p.latency_ms, p.low_ms, p.high_ms, ms, s.group in groups) for s, p, ms in rows])


def _macs(samples, folder, data):
    graphs = (read_graph(sample.model(folder)) for sample in samples)
    drops = data.conditions.get("drops_dead_branches")
    return np.array([(graph.without_dead_nodes() if drops else graph).macs for graph in graphs], float)


def summarise(trial, splits):
    """Means over the splits. Networks that were left out one at a time count as one split."""
    figures = []
    for rows in splits if trial.fitted else [np.vstack(splits)]:
        measured, predicted, low, high, baseline, has_twin = rows.T
        ours, covered = score(predicted, measured), np.mean((low <= measured) & (measured <= high))
        log_r2 = 1 - np.mean(np.log(predicted / measured) ** 2) / np.var(np.log(measured))
        unique = score(predicted[has_twin == 0], measured[has_twin == 0]).mape
        figures.append((ours.mape, unique, ours.r2, log_r2, covered, score(baseline, measured).mape))
    error, unique, r2, log_r2, covered, line = np.mean(figures, axis=0)
    errors = [score(rows[:, 1], rows[:, 0]).mape for rows in splits]
    mean_errors = f"{error:.2f}%", f"{min(errors):.2f} to {max(errors):.2f}", f"{unique:.2f}%"
    return trial.title, *mean_errors, f"{r2:.4f}", f"{log_r2:.4f}", f"{covered:.1%}", f"{line:.1f}%"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="run the trials whose title has this text")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0, help="that of the first split")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.workers) as pool:
        jobs = {
            trial: [
                pool.submit(run, trial, options.folder, options.seed + split)
                for split in range(options.splits if trial.fitted else len(trial.load(options.folder).samples))
            ]
            for trial in TRIALS
            if options.only in trial.title
        }
        rows = [summarise(trial, [job.result() for job in splits]) for trial, splits in jobs.items()]
    print_table(
        ("", "mean error", "by split", "without twins", "R²", "R² of log", "covered", "MAC line"), rows, "<>>>>>>>"
    )


if __name__ == "__main__":
    main()
