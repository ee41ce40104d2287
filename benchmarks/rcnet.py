"""RCAS's result beside its start network and a MobileNetV2 of the same latency, trained alike over three seeds.

It needs a `cpu` predictor in the work folder. What is done is kept there, so it can be stopped and run again.
"""

import argparse
import statistics
from pathlib import Path

import hwprof
from hwprof.cli.output import print_table
from hwprof.cli.search_output import show
from hwprof.data.workdir import Workdir
from hwprof.zoo.rcnet.network import NAMED, Architecture


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="labelled 32x32 images, with a test set")
    parser.add_argument("--max-latency", type=float, default=2)
    parser.add_argument("--search-budget", default="25m")
    parser.add_argument("--train-budget", default="5m")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workdir")
    return parser.parse_args()


def mobilenet_like(latency_ms, predictor):
    widths = [step / 20 for step in range(4, 41)]
    width = min(widths, key=lambda w: abs(predictor.predict(f"mobilenet-v2-cifar-x{w:g}").latency_ms - latency_ms))
    return str(NAMED["mobilenet-v2-cifar"].scaled(width))


def main():
    options = parse_options()
    where, folder = {"device": "cpu", "workdir": options.workdir}, Workdir(options.workdir).root / "rcnet"
    limits = {"budget": options.search_budget, "max_latency_ms": options.max_latency}
    show(found := hwprof.search("rcnet-small", strategy="rcas", data=options.data, run="rcnet", **limits, **where))
    predictor, start = hwprof.load_predictor(**where), NAMED["rcnet-start"]
    print(
        f"Blocks added: {len(Architecture.parse(found.best.architecture).blocks()) - len(start.blocks())}", flush=True
    )
    networks = {"searched": found.best.architecture, "start": str(start)}
    networks["MobileNetV2"] = mobilenet_like(found.best.latency_ms, predictor)
    files = {name: [folder / f"{name}-{seed}.onnx" for seed in range(options.seeds)] for name in networks}
    for seed in range(options.seeds):
        for name, architecture in networks.items():
            if not (out := files[name][seed]).exists():
                # From scratch, so that the search's own trainings give no head start.
                trained = hwprof.train(architecture, options.data, out=out, budget=options.train_budget, seed=seed)
                print(f"{name}, seed {seed}: {trained.accuracy:.1%} after {trained.updates} updates", flush=True)
    rows = []
    times = hwprof.measure([paths[0] for paths in files.values()], budget=30, **where)
    for (name, paths), measured in zip(files.items(), times, strict=True):
        scores = [100 * hwprof.evaluate(path, options.data).accuracy for path in paths]
        accuracy = f"{statistics.fmean(scores):.1f}% ({min(scores):.1f} to {max(scores):.1f})"
        latencies = f"{predictor.predict(paths[0]).latency_ms:.2f}", f"{measured.latency_ms:.2f}"
        rows.append((name, *latencies, accuracy, networks[name]))
    print_table(("", "predicted ms", "measured ms", "test accuracy", "architecture"), rows, "<>>><")


if __name__ == "__main__":
    main()
