"""Seeded damage to each type of file that hwprof parses. Every input must give a result, or hwprof's error.

Each damage is a small plain value, so one that Hypothesis reports can be pinned with `@example` above its `attempt`.
"""

import json
import math
import re
import shutil
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path

import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from report_files import COUNTERS, SUMMARY
from support import EXPORTS, SAMPLES, conv_model, save

import hwprof
from hwprof.data.workdir import Workdir
from hwprof.predictors.fit.saved_scores import read_comparison
from hwprof.report.searches import search_section

# Without a deadline or the check for slow draws, a busy machine cannot fail a test.
SEEDED = settings(
    max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
# In place of a wrong value, this removes the entry.
DELETE = "<delete>"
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


class Outcomes:
    """Counts the damaged inputs that gave a result, and those that hwprof refused. Any other error fails the test."""

    def __init__(self):
        self.accepted = 0
        self.refused = 0

    @contextmanager
    def counting(self):
        try:
            yield
        except hwprof.InputError:
            self.refused += 1
        else:
            self.accepted += 1

    def assert_both_occurred(self):
        """Some inputs must get through, or the damage was too coarse to reach the parser."""
        assert self.refused > 0
        assert self.accepted > 0


def indices(items):
    return st.sampled_from(range(len(items)))


def one_time_in(count):
    return st.sampled_from(range(count)).map(lambda drawn: drawn == count - 1)


def wrong_numbers(count):
    return st.lists(st.sampled_from(NUMBERS), min_size=count, max_size=count)


@st.composite
def graph_damage(draw, graph):
    """The path to one message of an ONNX graph, and wrong values for some of its fields."""
    part = draw(st.sampled_from(["operator", "edges", "attribute", "dims", "input size", "input type", "weight type"]))
    if part in ("operator", "edges"):
        index = draw(indices(graph.node))
        other = graph.node[draw(indices(graph.node))]
        if part == "operator":
            return ("node", index), {"op_type": other.op_type}
        names = st.sampled_from([*graph.node[index].input, *other.output, ""])
        return ("node", index), {"input": draw(st.lists(names, max_size=3))}
    if part == "attribute":
        paths = [
            ("node", node_index, "attribute", index)
            for node_index, node in enumerate(graph.node)
            for index in range(len(node.attribute))
        ]
        path = draw(st.sampled_from(paths))
        count = len(message_at(graph, path).ints)
        return path, {"i": draw(st.sampled_from(NUMBERS)), "ints": draw(wrong_numbers(count))}
    if part in ("dims", "weight type"):
        index = draw(indices(graph.initializer))
        if part == "dims":
            return ("initializer", index), {"dims": draw(wrong_numbers(len(graph.initializer[index].dims) or 1))}
        return ("initializer", index), {"data_type": draw(st.integers(0, 29))}
    path = ("input", 0, "type", "tensor_type")
    if part == "input type":
        return path, {"elem_type": draw(st.integers(0, 39))}
    axis = draw(indices(message_at(graph, path).shape.dim))
    return (*path, "shape", "dim", axis), {"dim_value": draw(st.sampled_from(NUMBERS))}


def message_at(message, path):
    for step in path:
        message = message[step] if isinstance(step, int) else getattr(message, step)
    return message


def damage_graph(graph, damage):
    path, fields = damage
    message = message_at(graph, path)
    for name, value in fields.items():
        if isinstance(value, list):
            getattr(message, name)[:] = value
        else:
            setattr(message, name, value)


@st.composite
def text_damage(draw, pieces):
    """By their indices, what replaces one or two cells or separators: a wrong word, or another piece of the text."""
    damage = {}
    for _ in range(draw(st.integers(1, 2))):
        index = draw(indices(pieces))
        copies = draw(one_time_in(len(WORDS) + 1))
        damage[index] = draw(st.sampled_from(pieces if copies else WORDS))
    return damage


@st.composite
def json_damage(draw, document):
    """The path to one entry of a JSON document, more often a deep one, and a wrong value for it or `DELETE`."""
    path = []
    entry = document
    while isinstance(entry, dict | list) and entry:
        if path and draw(one_time_in(10)):
            break
        step = draw(st.sampled_from(list(entry)) if isinstance(entry, dict) else indices(entry))
        path.append(step)
        entry = entry[step]
    return path, DELETE if draw(one_time_in(5)) else draw(st.sampled_from(VALUES))


def damaged_json(document, damage):
    path, value = damage
    copy = json.loads(json.dumps(document))
    parent = reduce(getitem, path[:-1], copy)
    if value == DELETE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return json.dumps(copy)


def import_into_a_new_table(name):
    """All the examples of a test share its folder, so each removes what the one before it stored."""
    Workdir().table.unlink(missing_ok=True)
    hwprof.import_files(name, "board")


@pytest.mark.parametrize("name", ["detector-torchscript-11", "encoder-dynamo", "plain-int8-qdq", "keras"])
def test_onnx_files(name, toy):
    predictor = hwprof.load_predictor("zcu102-dpu-public" if "int8" in name else toy)
    shapes = {"tokens": (1, 8)} if "encoder" in name else {}
    outcomes = Outcomes()

    def load():
        return onnx.load(EXPORTS / f"{name}.onnx", load_external_data=False)

    @SEEDED
    @given(graph_damage(load().graph))
    def attempt(damage):
        model = load()
        damage_graph(model.graph, damage)
        Path("m.onnx").write_bytes(model.SerializeToString())
        with outcomes.counting():
            assert 0 < predictor.predict("m.onnx", shapes).latency_ms < math.inf

    attempt()
    outcomes.assert_both_occurred()


@pytest.mark.parametrize("name", TEXTS)
def test_tables(name):
    save(conv_model())
    pieces = re.split(r"([,;\n])", TEXTS[name])
    outcomes = Outcomes()

    @SEEDED
    @given(text_damage(pieces))
    def attempt(damage):
        Path(name).write_text("".join(damage.get(index, piece) for index, piece in enumerate(pieces)))
        with outcomes.counting():
            import_into_a_new_table(name)

    attempt()
    outcomes.assert_both_occurred()


@pytest.mark.parametrize("name", PROFILES)
def test_vendors_json(name):
    save(conv_model())
    outcomes = Outcomes()

    @SEEDED
    @given(json_damage(PROFILES[name]))
    def attempt(damage):
        Path("model.json").write_text(damaged_json(PROFILES[name], damage))
        with outcomes.counting():
            import_into_a_new_table("model.json")

    attempt()
    outcomes.assert_both_occurred()


@pytest.mark.parametrize("name", ["kernels", "sums"])
def test_predictor_files(name):
    document = json.loads((SAMPLES / f"work/predictors/{name}.json").read_text())
    model = save(conv_model())
    outcomes = Outcomes()

    @SEEDED
    @given(json_damage(document))
    def attempt(damage):
        Path("p.json").write_text(damaged_json(document, damage))
        with outcomes.counting():
            assert 0 < hwprof.load_predictor("p.json").predict(model).latency_ms < math.inf

    attempt()
    outcomes.assert_both_occurred()


@pytest.mark.parametrize("name", ["fits/sums.json", "searches/first/result.json", "searches/first/journal.jsonl"])
def test_the_work_folders_other_files(name):
    path = shutil.copytree(SAMPLES / "work", Path("work")) / name
    texts = path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]
    documents = [json.loads(text) for text in texts]
    outcomes = Outcomes()

    @SEEDED
    @given(st.one_of([st.tuples(st.just(line), json_damage(document)) for line, document in enumerate(documents)]))
    def attempt(line_and_damage):
        line, damage = line_and_damage
        lines = [json.dumps(document) for document in documents]
        lines[line] = damaged_json(documents[line], damage)
        path.write_text("\n".join(lines) + "\n")
        with outcomes.counting():
            if name.startswith("fits"):
                read_comparison(path)
            else:
                search_section(path.parent)

    attempt()
    outcomes.assert_both_occurred()
