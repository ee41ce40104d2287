"""Measures the networks that a benchmark predicts."""

import tempfile
from pathlib import Path

import numpy as np
from baselines import mac_line_ms, read_graph

import hwprof
from hwprof.cli.output import print_table
from hwprof.data.table import open_table
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.predictors.scores import noise_floor
from hwprof.profiler.reference import reference_graphs
from hwprof.workdir import Workdir


def measure_truth(paths, budget, device, workdir):
    """Also prints how far the machine has drifted since collection. Nothing is corrected for that."""
    folder, references = Workdir(workdir), reference_graphs()
    profile = folder.choose_collected(device)
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{name}.onnx") for name in references]
        for file, graph in zip(files, references.values(), strict=True):
            file.write_bytes(to_onnx(graph, random_weights(graph)).SerializeToString())
        results = hwprof.measure([*paths, *files], profile.name, budget=budget, workdir=workdir)
    for result in results:
        if isinstance(result, Exception):
            raise result
    with open_table(folder.table) as table:
        visits = table.reference_visits(profile.name)
    drifts = [
        f"{name} {now.latency_ms / np.median([visit.latency_ms for visit in visits if visit.name == name]) - 1:+.0%}"
        for name, now in zip(references, results[len(paths) :], strict=True)
    ]
    print(f"{profile.hardware}, {profile.runtime}, {profile.precision}, {profile.threads} thread(s)")
    print(f"Reference networks now, against their times in the table: {', '.join(drifts)}")
    return results[: len(paths)]


def print_comparison(paths, budget, device, workdir):
    """A row for each model, for sets that are too small for a summary alone."""
    truth = measure_truth(paths, budget, device, workdir)
    predictions = hwprof.load_predictor(device, workdir=workdir).predict_many(paths)
    measured = np.array([entry.latency_ms for entry in truth])
    ours = np.array([entry.latency_ms for entry in predictions]) / measured - 1
    line = mac_line_ms(list(map(read_graph, paths)), device, workdir) / measured - 1
    rows = [
        (path.stem, f"{time:.1f}", f"{error:+.1%}", "yes" if p.low_ms <= time <= p.high_ms else "no", f"{other:+.1%}")
        for path, time, error, p, other in zip(paths, measured, ours, predictions, line, strict=True)
    ]
    for name, summary in (("mean", np.mean), ("worst", np.max)):
        rows.append((name, "", f"{summary(abs(ours)):.1%}", "", f"{summary(abs(line)):.1%}"))
    print_table(("", "measured ms", "hwprof", "in interval", "MAC line"), rows, "<>>>>")
    print(f"Noise floor: {noise_floor([entry.samples_ms for entry in truth]).mape:.1f}%")
