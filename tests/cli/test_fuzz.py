"""Seeded damage to each kind of file that hwprof parses. Every input must give a result, or hwprof's own error."""

import json
import math
import re
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path
from random import Random

import onnx
import pytest
from support import EXPORTS, SAMPLES, conv_model, save
from test_import_reports import COUNTERS, SUMMARY

import hwprof
from hwprof.predictors.fit.saved_scores import read_comparison
from hwprof.report.searches import search_section

ROUNDS = 150
NUMBERS = [0, -1, 1, 2, 3, 7, 2**31, 2**62, -(2**62)]
WORDS = [
    "",
    "0",
    "-1",
    "1e999",
    "1e-999",
    "nan",
    "9" * 400,
    "x",
    "1x",
    "0x0",
    "1,5",
    '"',
    "\0",
    "²",
    "=1",
    "\n",
    ",",
    ";",
]
VALUES = [None, True, 0, -1, 1e308, math.nan, "", "x", [], [[]], [1], {}, {"x": 1}]
TEXTS = {
    "models.csv": "model,shape,latency_ms\nmodel.onnx,x=1x16x56x56,4.2\nmodel.onnx,,17.9\n",
    "operators.csv": "op,batch,in_channels,height,width,out_channels,kernel,stride,padding,groups,residual,latency_ms\n"
    "conv+bn+relu,1,8,14,14,16,3,2,same,2,1,0.5\nmaxpool,1,8,14,14,,3,2,1,,,0.1\ndense,1,8,,,4,,,,,,0.1\n",
    "model.counters.csv": COUNTERS.format(2),
    "model.summary.csv": SUMMARY.format("sync", 1, "latency (ms);3.5"),
    "export.csv": (SAMPLES / "export.csv").read_text(),
}
PROFILES = {
    "layers": [{"count": 9}, {"name": "conv + relu", "timeMs": 9.0, "averageMs": 1.0, "medianMs": 1.0}],
    "times": [{"startComputeMs": 0, "h2dMs": 0.1, "computeMs": 1.0, "d2hMs": 0.1, "latencyMs": 1.2}] * 2,
    "ort": [
        event
        for call in range(4)
        for event in (
            {"cat": "Node", "name": "conv_kernel_time", "ts": 100 * call + 1, "dur": 50, "args": {"op_name": "Conv"}},
            {"cat": "Session", "name": "model_run", "ts": 100 * call, "dur": 90, "args": {}},
        )
    ],
}


def survives(attempt):
    """Some inputs must get through, or the damage was too coarse to reach the parser."""
    refused = 0
    for seed in range(ROUNDS):
        try:
            attempt(Random(seed))
        except hwprof.InputError:
            refused += 1
    assert 0 < refused < ROUNDS


def with_a_wrong_value(document, rng):
    document, path = json.loads(json.dumps(document)), []
    while (
        isinstance(part := reduce(getitem, path, document), dict | list) and part and (not path or rng.random() < 0.9)
    ):
        path.append(rng.choice(list(part) if isinstance(part, dict) else range(len(part))))
    parent = reduce(getitem, path[:-1], document)
    if rng.random() < 0.2:
        del parent[path[-1]]
    else:
        parent[path[-1]] = rng.choice(VALUES)
    return json.dumps(document)


@pytest.mark.parametrize("name", ["detector-torchscript-11", "encoder-dynamo", "plain-int8-qdq", "keras"])
def test_onnx_files(name, toy):
    predictor = hwprof.load_predictor("zcu102-dpu-public" if "int8" in name else toy)
    shapes = {"tokens": (1, 8)} if "encoder" in name else {}

    def attempt(rng):
        graph = (model := onnx.load(EXPORTS / f"{name}.onnx", load_external_data=False)).graph
        node, other, roll = rng.choice(graph.node), rng.choice(graph.node), rng.randrange(7)
        if roll == 0:
            node.op_type = other.op_type
        elif roll == 1:
            node.input[:] = rng.choices([*node.input, *other.output, ""], k=rng.randrange(4))
        elif roll == 2:
            attribute = rng.choice([attribute for node in graph.node for attribute in node.attribute])
            attribute.i, attribute.ints[:] = rng.choice(NUMBERS), rng.choices(NUMBERS, k=len(attribute.ints))
        elif roll == 3:
            tensor = rng.choice(graph.initializer)
            tensor.dims[:] = rng.choices(NUMBERS, k=len(tensor.dims) or 1)
        elif roll == 4:
            rng.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = rng.choice(NUMBERS)
        elif roll == 5:
            graph.input[0].type.tensor_type.elem_type = rng.randrange(40)
        else:
            rng.choice(graph.initializer).data_type = rng.randrange(30)
        Path("m.onnx").write_bytes(model.SerializeToString())
        assert 0 < predictor.predict("m.onnx", shapes).latency_ms < math.inf

    survives(attempt)


@pytest.mark.parametrize("name", TEXTS)
def test_tables(name):
    def attempt(rng):
        cells = re.split(r"([,;\n])", TEXTS[name])
        for _ in range(rng.randint(1, 2)):
            cells[rng.randrange(len(cells))] = rng.choice([*WORDS, rng.choice(cells)])
        Path(name).write_text("".join(cells))
        hwprof.import_files(name, f"board {rng.random()}")

    save(conv_model())
    survives(attempt)


@pytest.mark.parametrize("name", PROFILES)
def test_vendors_json(name):
    def attempt(rng):
        Path("model.json").write_text(with_a_wrong_value(PROFILES[name], rng))
        hwprof.import_files("model.json", f"board {rng.random()}")

    save(conv_model())
    survives(attempt)


@pytest.mark.parametrize("name", ["kernels", "sums"])
def test_predictor_files(name):
    document, model = json.loads((SAMPLES / f"work/predictors/{name}.json").read_text()), save(conv_model())

    def attempt(rng):
        Path("p.json").write_text(with_a_wrong_value(document, rng))
        assert 0 < hwprof.load_predictor("p.json").predict(model).latency_ms < math.inf

    survives(attempt)


@pytest.mark.parametrize("name", ["fits/sums.json", "searches/first/result.json", "searches/first/journal.jsonl"])
def test_the_work_folders_other_files(name):
    path = shutil.copytree(SAMPLES / "work", Path("work")) / name
    documents = list(map(json.loads, path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]))

    def attempt(rng):
        lines = list(map(json.dumps, documents))
        lines[at] = with_a_wrong_value(documents[at := rng.randrange(len(lines))], rng)
        path.write_text("\n".join(lines) + "\n")
        (read_comparison(path) if "fits" in name else search_section(path.parent))

    survives(attempt)
