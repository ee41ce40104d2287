"""The HTML report, read with Python's own parser. `benchmarks/report.py` opens it in a browser."""

import base64
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import own_spaces
import pytest
from support import EXPORTS, conv_model, save

import hwprof
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.nas.results.plot_data import front_plot, plotted_energies
from hwprof.plots.search import energy_figure, front_figure
from hwprof.predictors.file import read_predictor
from hwprof.predictors.model.latency import LatencyModel
from hwprof.report.channels import channel_surface

MARKUP = "<script>alert('a & b')</script><img src=\"x\">"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


@pytest.mark.slow
def test_the_page_holds_everything_itself_and_names_stay_text(workdir, cli):
    model = conv_model()
    model.graph.node[0].name = MARKUP
    models = save(model, "=<b>a 'b'.onnx"), EXPORTS / "plain-int8-qdq.onnx"
    Path("<i>.csv").write_text("op,in_channels,out_channels,latency_ms\ndense,8,8,1\n")
    hwprof.import_files("<i>.csv", "my board", hardware=MARKUP)
    custom = hwprof.SearchSpace(choices={MARKUP: [8, 16]}, build=own_spaces.build, score=own_spaces.score)
    best = hwprof.search(custom, "cpu", steps=2, run="first").best
    result = cli("report", *models, "gone.onnx", "--out", "report.html", "--json", status=2).value
    assert (result["profiles"], result["searches"]) == (["cpu", "my board"], ["first"])
    assert (len(result["models"]), list(result["errors"]), result["warnings"]) == (2, ["gone.onnx"], [])
    page = Page("report.html")
    assert [tag for tag, _ in page.tags if tag in ("script", "b", "i")] == ["script"]
    assert all(link.startswith(("#", "data:")) for link in page.values("href"))
    assert {base64.b64decode(source.partition(",")[2])[:4] for source in page.values("src")} == {b"\x89PNG"}
    for text in (MARKUP, models[0], "<i>.csv", best.architecture, "MAC line", "no int8 rows", "gone.onnx"):
        assert text in page.text
    assert float(page.values("data-value")[0]) == hwprof.load_predictor("cpu").predict(models[0]).latency_ms


def test_estimates_are_marked_and_damaged_or_unfinished_parts_are_named(toy):
    for run in ("stopped", "damaged"):
        folder = Path(hwprof.search(own_spaces.space, toy, steps=2, run=run).folder)
        (folder / "result.json").unlink()
    (folder / "journal.jsonl").write_text("?\n")
    result = hwprof.write_report("report.html", "rcnet-start", devices=toy)
    page = Page("report.html")
    assert result.searches == ["stopped"]
    assert "is damaged" in result.warnings[0]
    assert result.warnings[0] in page.text
    assert "has not finished" in page.text
    assert "guided on your own space" in page.text
    assert page.values("class").count("badge timed") == 2  # Those of the legend.


def test_the_surface_has_output_channels_in_its_rows(toy):
    latency_model = LatencyModel(read_predictor(toy))
    builder = GraphBuilder()
    graph = builder.build(builder.add(conv2d(256, 3), builder.input("x", (1, 16, 56, 56))))
    assert channel_surface(latency_model).latency_ms[-1, 1] == pytest.approx(
        latency_model.predict(graph).kernels[0].latency_ms
    )


def test_a_start_that_beats_the_finalists_is_marked_beside_their_front():
    start = SimpleNamespace(latency_ms=1, accuracy=0.75, measured_ms=None)
    best = SimpleNamespace(latency_ms=2, accuracy=0.5, measured_ms=None)
    about = {"device": "cpu", "source": "measured", "energy": "latency", "frame": None}
    result = SimpleNamespace(start=start, best=best, finalists=[best], front=[best], shown=[best, start], **about)
    (axes,) = front_figure(front_plot([start, best], result, limit_ms=None, error_label="error (%)")).axes
    marks = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert marks["the start network"] == [[1, 25]]
    assert marks["Pareto front"] == [[2, 50]]


def test_the_models_are_charted_against_the_limit_and_the_baseline(toy, cli):
    Path("models").mkdir()
    slow, fast = (save(conv_model(channels=channels), f"models/c{channels}.onnx") for channels in (256, 8))
    limit_ms = 2 * hwprof.predict(fast, toy)[0].latency_ms
    cli("report", slow, fast, "--device", toy, "--max-latency", limit_ms, "--baseline", fast, "--out", "report.html")
    page = Page("report.html")
    marks = [float(attributes["x"][:-1]) for tag, attributes in page.tags if tag == "svg" and "x" in attributes]
    (limit,) = {
        attributes["x1"] for _, attributes in page.tags if attributes.get("class") == "limit" and "x1" in attributes
    }
    assert 0 < marks[0] < float(limit[:-1]) < marks[1] < 100
    assert [name for name in page.values("class") if name in ("pass", "fail")] == ["pass", "fail"]
    order = (
        "c8.onnx",
        "c256.onnx",
        "Where the time goes",
        "Against the baseline",
        "1x16x56x56 → 1x256x56x56",
        "Hardware",
    )
    assert sorted(order, key=page.text.index) == list(order)


def test_a_candidate_over_the_limit_is_not_plotted_as_the_best():
    candidates = [SimpleNamespace(latency_ms=ms, accuracy=accuracy) for ms, accuracy in ((1, 0.5), (3, 1), (2, 0.75))]
    energies = plotted_energies(candidates, SimpleNamespace(energy="error"), limit_ms=2)
    (axes,) = energy_figure({"sweep": [energies]}, "error").axes
    assert axes.lines[0].get_ydata().tolist() == [0.5, 0.5, 0.25]
