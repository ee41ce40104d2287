"""Prediction error on unseen networks, beside the MAC line, the sum of lone operators and the noise floor.

With --collect, it collects and fits first. Without it, it uses the work folder's predictor. The networks are timed
afterwards, and no common factor is taken out.
"""

import argparse
import sqlite3
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import suites
from baselines import lone_operator_sums, mac_line_ms, read_graph
from families import write_networks
from truth import time_networks

import hwprof
from hwprof.cli.output import print_table
from hwprof.data.fast_state import is_calm
from hwprof.data.table import open_table
from hwprof.data.workdir import Workdir
from hwprof.predictors.file import read_predictor
from hwprof.predictors.fit.metrics import noise_floor, score
from hwprof.profiler.devices.base import DeviceOptions
from hwprof.profiler.devices.registry import open_device


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--env", help="the environment that has the device's runtime")
    parser.add_argument("--workdir")
    parser.add_argument("--collect", metavar="BUDGET", help="collect for this long, and fit")
    parser.add_argument("--bursts", type=int, default=5, help="calm bursts of calls for each network")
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
    bursts = np.median([len(visits[path]) for path in paths])
    print(f"\n{len(paths)} models of {measured.min():.1f} to {measured.max():.0f} ms, {bursts:.0f} fast bursts each")
    print_table(("", "R²", "mean error", "within ±10%"), rows, "<>>>")
    covered = np.mean([p.low_ms <= time <= p.high_ms for p, time in zip(predictions, measured, strict=True)])
    width = np.median([p.high_ms / p.low_ms for p in predictions])
    print(f"The 90% intervals cover {covered:.0%}, and high / low has a median of {width:.3f}.")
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


def collect_and_fit(where, budget, load=None, **collecting):
    """`load` is a context in which to collect."""
    with load or nullcontext():
        collected = hwprof.collect(budget=budget, **where | collecting)
    print(f"\nCollected {collected.networks} networks, disturbed for {collected.disturbed_share:.0%} of the time.")
    if "like" in collecting:
        forget_tested_lengths(Workdir(where["workdir"]), collected.profile)
    fitted = hwprof.fit(**where)
    print(f"Fitted {fitted.networks} networks; {fitted.disturbed_graphs} graphs were left out as disturbed.")
    for warning in collected.warnings + fitted.warnings:
        print("Warning:", warning)


def collected_device(options, **settings):
    """Collects and fits if --collect asks for it. Only then it starts the device, which would count as another user."""
    workdir = Workdir(options.workdir)
    with open_device(options.device, workdir, DeviceOptions(**settings)) as device:
        print(device.profile)
    if options.collect:
        where = {"device": device.profile.name, "workdir": options.workdir}
        collect_and_fit(where, options.collect, device=options.device, **settings)
    return open_device(options.device, workdir, DeviceOptions(**settings))


def forget_tested_lengths(workdir, profile):
    """Variations of a --like model are random, so some fall on the very lengths that are tested."""
    with open_table(workdir.table) as table:
        records = [record for _, record in table.records(profile)]
    with closing(sqlite3.connect(workdir.table)) as db, db:
        query = "SELECT graphs.id FROM graphs JOIN runs ON runs.id = run WHERE profile = ? ORDER BY graphs.id"
        for key, record in zip(db.execute(query, (profile,)).fetchall(), records, strict=True):
            if record.family == "like" and record.graph.inputs[0].shape[1] in suites.TOKENS:
                db.execute("DELETE FROM timings WHERE graph = ?", key)


def true_times(device, paths, where, bursts, settings=None):
    level_ms = read_predictor(Workdir(where["workdir"]).predictor(where["device"])).fast_level_ms
    visits, disturbed_share, witness_ms = time_networks(device, paths, bursts, level_ms, settings)
    with open_table(Workdir(where["workdir"]).table) as table:
        readings_ms = [reading.latency_ms for reading in table.probe_readings(where["device"])]
    collected_ms = np.median([ms for ms in readings_ms if is_calm(ms, level_ms)])
    print(f"The probe's calm median was {collected_ms:.3f} ms in collection, and {witness_ms:.3f} ms afterwards.")
    print(f"While the networks were timed, the device was disturbed for {disturbed_share:.0%} of the time.")
    return visits


def report(device, sets, where, bursts, lone_operators=False):
    visits = true_times(device, [path for paths in sets for path in paths], where, bursts)
    for paths in sets:
        print_scores(paths, *predict(paths, where, lone_operators and paths is sets[0]), visits)


def main():
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch, collected_device(options, env=options.env) as device:
        where = {"device": device.profile.name, "workdir": options.workdir}
        sets = [write_networks(Path(scratch), options.networks, options.seed)]
        sets += [suites.real_models(), suites.convolution_settings(Path(scratch))] if options.real else []
        sets += [suites.transformer_lengths(options.minilm, Path(scratch))] if options.minilm else []
        report(device, sets, where, options.bursts, not options.no_lone_operators)
        if options.minilm:
            print("\nAfter collect --like for two minutes, at other lengths", flush=True)
            collect_and_fit(where, "2m", like=[options.minilm], shapes={"input_ids": (1, 80)})
            report(device, sets[-1:], where, options.bursts)


if __name__ == "__main__":
    main()
