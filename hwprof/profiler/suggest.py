"""`suggest`: the few networks whose measurements would teach the most when a predictor is adapted."""

import csv
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from hwprof.data.export import as_text
from hwprof.data.outputs import Outputs
from hwprof.data.workdir import PathLike, Workdir, as_paths
from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.ops import Shape
from hwprof.graph.sizes import format_sizes
from hwprof.graph.weights import random_weights
from hwprof.predictors.file import read_predictor
from hwprof.predictors.fit.networks.dataset import build_sums
from hwprof.predictors.fit.networks.model import FROM_EARLIER, SumModel
from hwprof.predictors.model.latency import LatencyModel
from hwprof.profiler.collect.sampling.networks import random_cnn

MOST_CANDIDATES = 2000
_DRAWS, _KEPT = 600, 150
_MOST_PARAMETERS, _MOST_MACS = 25_000_000, 5e9
_NOISE = 0.02


@dataclass(frozen=True)
class Suggested:
    """`table` lists the `models`, the most telling first, with an empty column for their latencies."""

    models: list[str]
    table: str


def suggest(
    device: PathLike | None,
    out: PathLike,
    *,
    models: PathLike | Iterable[PathLike] = (),
    count: int = 10,
    shapes: Mapping[str, Shape] | None = None,
    overwrite: bool = False,
    workdir: PathLike | None = None,
) -> Suggested:
    """Chooses among `models`, or else among random CNNs, which it writes into the folder `out`."""
    latency_model = LatencyModel(read_predictor(predictor := Workdir(workdir).choose_predictor(device)))
    paths = list(dict.fromkeys(map(Path, as_paths(models))))
    outputs = Outputs("suggestion", [predictor, *paths], Workdir(workdir), overwrite)
    table = outputs.check(Path(out, "latency.csv"))
    if len(paths) > MOST_CANDIDATES:
        raise InputError(f"There are {len(paths):,} models; the limit is {MOST_CANDIDATES:,}. Give a sample of them.")
    if count < 1:
        raise InputError("--count must be positive.")
    graphs = [_read(path, shapes) for path in paths] or _random_candidates(latency_model)
    if unused := (shapes or {}).keys() - {tensor.name for graph in graphs for tensor in graph.inputs}:
        raise InputError(f"--shape names {min(unused)!r}, which is no input of any model. Check the name.")
    data = build_sums(((graph, True) for graph in graphs), LatencyModel(latency_model.parameters, for_fitting=True))
    chosen = _most_telling(SumModel(data, FROM_EARLIER).network_covariance(), min(count, len(graphs)))
    if paths:
        files = [paths[index] for index in chosen]
    else:
        files = [outputs.check(Path(out, f"network-{rank:02}.onnx")) for rank in range(1, len(chosen) + 1)]
        for index, path in zip(chosen, files, strict=True):
            with outputs.writing(path) as draft:
                draft.write_bytes(to_onnx(graphs[index], random_weights(graphs[index])).SerializeToString())
    with outputs.writing(table) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["model", "latency_ms", *["shape"] * bool(shapes)])
        for index, path in zip(chosen, files, strict=True):
            given = [tensor for tensor in graphs[index].inputs if tensor.name in (shapes or {})]
            spelled = " ".join(f"{tensor.name}={format_sizes(tensor.shape)}" for tensor in given)
            # With the leading dot, a spreadsheet never takes a file's name for a formula.
            name = f"./{os.path.relpath(path.resolve(), table.parent.resolve())}"
            writer.writerow([name, "", *[as_text(spelled)] * bool(shapes)])
    return Suggested(list(map(str, files)), str(table))


def _read(path: Path, shapes: Mapping[str, Shape] | None) -> Graph:
    """Each of `shapes` applies to the models that have an input of that name."""
    model = open_model(path)
    inputs = {value.name for value in model.graph.input}
    try:
        return from_onnx(model, {name: shape for name, shape in (shapes or {}).items() if name in inputs}).graph
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _random_candidates(latency_model: LatencyModel) -> list[Graph]:
    """Those with the fewest operators that the predictor lacks, since a like device may not run them either."""
    graphs = [random_cnn(Random(seed)) for seed in range(_DRAWS)]
    modest = [
        g for g in graphs if g.inputs[0].shape[0] == 1 and g.parameters < _MOST_PARAMETERS and g.macs < _MOST_MACS
    ]
    return sorted(modest, key=lambda graph: len(latency_model.predict(graph).unknown_operators))[:_KEPT]


def _most_telling(covariance: np.ndarray, count: int) -> list[int]:
    """Takes, in turn, the network whose measurement would most lower the variance of all the candidates."""
    covariance, chosen = covariance + 1, list[int]()  # One unknown factor for all.
    for _ in range(count):
        variance = np.diag(covariance) + _NOISE**2
        gain = (covariance**2).sum(axis=0) / variance
        gain[chosen] = -1
        chosen.append(best := int(gain.argmax()))
        covariance = covariance - np.outer(covariance[best], covariance[best]) / variance[best]
    return chosen
