"""Prediction error on real exports of architectures that `collect` does not draw from, and on files that people ship.

`real/export.py held-out` writes the exports, and `real/shipped_files.py` the others. With --collect, it collects and
fits first. The models are timed afterwards, and no common factor is taken out.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from accuracy import collected_device, true_times
from baselines import mac_line_ms, read_graph

import hwprof
from hwprof.cli.output import print_table

# So many models are loaded at once, and timed in turns.
_MODELS_AT_ONCE = 16
_FAR_OFF = 0.25


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exports", type=Path)
    parser.add_argument("--exporter", default="*", help="take only this exporter's files")
    parser.add_argument("--shipped", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--precision")
    parser.add_argument("--mode")
    parser.add_argument("--workdir")
    parser.add_argument("--collect", metavar="BUDGET", help="collect for this long, and fit")
    parser.add_argument("--bursts", type=int, default=5, help="calm bursts of calls for each model")
    return parser.parse_args()


def score_exports(device, paths, where, bursts):
    # In this order, a drift of the machine falls on all groups alike.
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
    visits = {}
    for start in range(0, len(paths), _MODELS_AT_ONCE):
        visits |= true_times(device, paths[start : start + _MODELS_AT_ONCE], where, bursts)
    paths = sorted(visits)
    measured = np.array([np.median(visits[path]) for path in paths])
    predictor = hwprof.load_predictor(**where)
    predictions = [predictor.predict(path) for path in paths]
    errors = np.array([p.latency_ms for p in predictions]) / measured - 1
    line_errors = mac_line_ms(list(map(read_graph, paths)), **where) / measured - 1
    covered = np.array([p.low_ms <= ms <= p.high_ms for p, ms in zip(predictions, measured, strict=True)])

    rows = [
        (path.stem, f"{ms:.2f}", f"{error:+.1%}", "warned" if prediction.warnings else "")
        for path, ms, error, prediction in zip(paths, measured, errors, predictions, strict=True)
    ]
    print_table(("", "measured ms", "error", ""), rows, "<>><")
    groups, names, exporters = np.array([path.stem.split(".") for path in paths]).T
    subsets = {name: labels == name for labels in (groups, exporters) for name in np.unique(labels).tolist()}
    rows = [
        (
            name,
            str(chosen.sum()),
            f"{abs(errors[chosen]).mean():.1%}",
            f"{errors[chosen].mean():+.1%}",
            f"{(abs(errors[chosen]) <= 0.1).mean():.0%}",
            f"{covered[chosen].mean():.0%}",
            f"{abs(line_errors[chosen]).mean():.1%}",
        )
        for name, chosen in (subsets | {"all": groups != ""}).items()
    ]
    print_table(("", "files", "error", "bias", "within ±10%", "covered", "MAC line"), rows, "<>>>>>>")
    architectures = {name.rpartition("-")[0] for name in names.tolist()}
    unwarned = [abs(error) for error, p in zip(errors, predictions, strict=True) if not p.warnings]
    print(
        f"{len(architectures)} architectures. High / low has a median of "
        f"{np.median([p.high_ms / p.low_ms for p in predictions]):.2f}. {len(paths) - len(unwarned)} files have a "
        f"warning. Of the others, {sum(error > _FAR_OFF for error in unwarned)} are over {_FAR_OFF:.0%} off, and the "
        f"worst is {max(unwarned):.1%}."
    )


def score_shipped(device, folder, where, bursts):
    predictor = hwprof.load_predictor(**where)
    rows = []
    for label, settings in json.loads((folder / "settings.json").read_text()).items():
        path = folder / settings.pop("file")
        prediction = predictor.predict(path, **settings)
        predicted = (f"{prediction.latency_ms:.3f}", f"{prediction.low_ms:.3f} to {prediction.high_ms:.3f}")
        try:
            ms = np.median(true_times(device, [path], where, bursts, {path: settings})[path])
        except RuntimeError as error:
            print(f"The runtime does not run {label}: {' '.join(str(error).split())[-200:]}")
            rows.append((label, *predicted, "", ""))
        else:
            rows.append((label, *predicted, f"{ms:.3f}", f"{prediction.latency_ms / ms - 1:+.1%}"))
        for warning in prediction.warnings:
            print(f"{label}: {warning}")
    print_table(("", "predicted ms", "interval", "measured ms", "error"), rows, "<>>>>")


def main():
    options = parse_options()
    with collected_device(options, precision=options.precision, mode=options.mode) as device:
        where = {"device": device.profile.name, "workdir": options.workdir}
        if options.exports:
            score_exports(device, sorted(options.exports.glob(f"*.{options.exporter}.onnx")), where, options.bursts)
        if options.shipped:
            score_shipped(device, options.shipped, where, options.bursts)


if __name__ == "__main__":
    main()
