"""Shrinks trained models, and scores the results on data that `shrink` never saw, beside three rivals.

It needs a `cpu` predictor in the work folder, and the files of `real/trained_models.py`. Each entry takes about eleven
minutes, and is written like `resnet18:60:kept`: a model, the limit in per cent, and one of `METHODS`. In
`resnet18:=60:kept`, the limit is the time that `resnet18:60:uniform` was measured at. Finished entries are kept in the
work folder, and the table has them all.
"""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

import hwprof
from hwprof.cli.output import print_table
from hwprof.data.workdir import Workdir
from hwprof.graph.onnx_io.runtime import open_session
from hwprof.nas.tasks.classification.scaling import parse_scaling
from hwprof.nas.tasks.shrink import preparation
from hwprof.nas.tasks.shrink.planning.allocation import Planner, Sums
from hwprof.nas.tasks.shrink.planning.plan import Plan
from hwprof.nas.tasks.shrink.planning.savings import SavingsPredictor

METHODS = {
    "kept": "the default, with --keep-input",
    "free": "the default",
    "uniform": "every width cut by one share, with --keep-input",
    "macs": "the default with --keep-input, but each cut's saving is its MACs",
    "input": "only a smaller input",
}
BUDGET_S = 600
MEASURING_S = 15


class UniformPlanner(Planner):
    """Cuts all groups, or all but the residual sums, by one share. The search tries both, and keeps the better.

    It has the same choice of widths as the default, so those suit the vector units.
    """

    def __init__(self, original, *rest):
        super().__init__(original, *rest)
        self._groups = original.channels.groups

    def _path(self, form, leaning, dropped):
        spares_sums = np.ndim(leaning.groups) == 0
        path = {}
        for share in np.linspace(1, 0, 400):
            widths = [
                group.widths[0]
                if spares_sums and any(layer.total for layer in group.makers)
                else min(group.widths, key=lambda width: abs(width - share * group.widths[0]))
                for group in self._groups
            ]
            path.setdefault(Plan(form, (), tuple(widths)), Sums(1 - share, 1 - share))
        return path

    def _widened(self, plan, load, leaning):
        return plan


class InputPlanner(Planner):
    def __init__(self, original, *rest):
        self._uncut = original.uncut

    def plan(self, form, load, leaning):
        return self._uncut._replace(form=form)


class MacCounter:
    """Stands in for a predictor. The limit is still kept by the real one, and by measuring."""

    def predict(self, graph):
        kernels = [SimpleNamespace(nodes=node.file_names, latency_ms=node.layer.macs / 1e6) for node in graph.nodes]
        return SimpleNamespace(kernels=kernels)


def shrink(model, data, percent, method, out, workdir):
    """Runs in a process of its own, so that a rival's changes end with it and loading Keras counts."""
    if method == "macs":
        preparation.SavingsPredictor = lambda original, latency_model: SavingsPredictor(original, MacCounter())
    preparation.Planner = {"uniform": UniformPlanner, "input": InputPlanner}.get(method, Planner)
    began = time.monotonic()
    result = hwprof.shrink(
        model,
        "cpu",
        data=data,
        scaling=None if model.stem == "minilm" else "imagenet",
        max_latency=f"{percent}%",
        keep_input=method not in ("free", "input"),
        keep_float=True,
        min_agreement=0 if method in ("uniform", "macs", "input") else 0.8,
        budget=BUDGET_S,
        out=out,
        run=out.stem,
        workdir=workdir,
    )
    return asdict(result) | {"seconds": time.monotonic() - began}


def class_scores(model, pixels):
    session = open_session(model)
    (port,) = session.get_inputs()
    scores = []
    for image in pixels:
        resized = np.asarray(Image.fromarray(image).resize(port.shape[:1:-1], Image.Resampling.BILINEAR))
        scores.append(session.run(None, {port.name: parse_scaling("imagenet")(resized).transpose(2, 0, 1)[None]})[0][0])
    return np.array(scores)


def test_figures(model, shrunken, images):
    """Both accuracies, and the share of the variance of the original's scores that the shrunken model's explain."""
    with np.load(images) as data:
        pixels, labels = data["x_test"], data["y_test"]
    before, after = class_scores(model, pixels), class_scores(shrunken, pixels)
    return {
        "accuracies": [float(np.mean(scores.argmax(axis=1) == labels)) for scores in (before, after)],
        "test_agreement": float(1 - np.square(after - before).mean() / before.var(axis=0).mean()),
    }


def sentence_embeddings(model, sentences):
    with np.load(sentences) as data:
        inputs = dict(data)
    sums = (open_session(model).run(None, inputs)[0] * inputs["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def run(entry, options, folder):
    name, percent, method = entry.split(":")
    out = folder / f"{name}-{percent.replace('=', 'equal')}-{method}.onnx"
    if out.with_suffix(".json").exists():
        return
    if percent.startswith("="):
        run(f"{name}:{percent[1:]}:uniform", options, folder)
        before_ms, after_ms = json.loads((folder / f"{name}-{percent[1:]}-uniform.json").read_text())["times_ms"]
        percent = f"{100 * after_ms / before_ms:.1f}"
    model = options.models / f"{name}.onnx"
    data = options.models / ("minilm-repair.npz" if name == "minilm" else "unlabelled.npz")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        record = pool.submit(shrink, model, data, percent, method, out, folder.parent).result()
    record["entry"] = entry
    if record["onnx"]:
        shapes = record["shape"] if name == "minilm" else None
        times = hwprof.measure([model, out], "cpu", shapes=shapes, budget=MEASURING_S, workdir=folder.parent)
        record["times_ms"] = [one.latency_ms for one in times]
        if name == "minilm":
            for text in ("manual", "licences"):
                before, after = (
                    sentence_embeddings(path, options.models / f"minilm-{text}.npz") for path in (model, out)
                )
                record.setdefault("cosines", {})[text] = float((before * after).sum(axis=1).mean())
        else:
            record |= test_figures(model, out, options.images)
    out.with_suffix(".json").write_text(json.dumps(record, indent=1))


def show(records):
    rows = []
    for record in records:
        if not record["onnx"]:
            rows.append([record["entry"], *[""] * 6, record["problem"]])
            continue
        before_ms, after_ms = record["times_ms"]
        scores = [f"{text} {cosine:.3f}" for text, cosine in record.get("cosines", {}).items()]
        rows.append(
            [
                record["entry"],
                f"{record['seconds']:.0f}",
                f"{before_ms:.2f}",
                f"{after_ms / before_ms:.1%}",
                f"{record['macs'] / record['baseline_macs']:.0%}",
                str(next(iter(record["shape"].values()))[-1]),
                f"{record.get('test_agreement', record['agreement']):.1%}",
                ", ".join(scores) or " to ".join(f"{share:.1%}" for share in record["accuracies"]),
            ]
        )
    print_table(("", "seconds", "original ms", "time", "MACs", "input", "agreement", "test"), rows, "<>>>>>><")


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="; ".join(map(": ".join, METHODS.items())))
    parser.add_argument("models", type=Path, help="the folder that real/trained_models.py wrote")
    parser.add_argument("images", type=Path, help="the .npz that it read, with x_test and y_test")
    parser.add_argument("entries", nargs="*")
    parser.add_argument("--workdir")
    options = parser.parse_args()
    folder = Workdir(options.workdir).root / "shrinking"
    folder.mkdir(exist_ok=True)
    for entry in options.entries:
        run(entry, options, folder)
    show([json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))])


if __name__ == "__main__":
    main()
