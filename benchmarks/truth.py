"""Measures the networks that a benchmark predicts."""

import tempfile
from pathlib import Path

import numpy as np

import hwprof
from hwprof.data.table import open_table
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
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
