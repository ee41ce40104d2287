"""Does each setting of a convolution move the prediction as it moves the measurement?"""

import argparse
import tempfile
from pathlib import Path
from random import Random

import onnx
from onnx_nets import Net
from truth import measure_truth

import hwprof
from hwprof.cli.output import print_table

CHANGES = [
    {}, {"batch": 4}, {"width": 224}, {"height": 28}, {"groups": 4}, {"groups": 64}, {"stride": 2},
    {"dilation": 4}, {"dilation": 4, "pad": 0},
]  # fmt: skip


def network(batch=1, height=56, width=56, **settings):
    net = Net(Random(0))
    x = net.conv(net.image(height, width, batch=batch), 64)
    for _ in range(4):
        x = net.conv(x, 64, 3, **settings)
    return net.finish(net.op("GlobalAveragePool", x))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--workdir")
    parser.add_argument("--budget", default="30s", help="time for measuring the networks")
    options = parser.parse_args()
    where = {"device": options.device, "workdir": options.workdir}
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{index}.onnx") for index in range(len(CHANGES))]
        for path, change in zip(paths, CHANGES, strict=True):
            onnx.save(network(**change), path)
        results = measure_truth(paths, options.budget, **where), hwprof.load_predictor(**where).predict_many(paths)
    rows = [
        (
            ", ".join(f"{name} {value}" for name, value in change.items()),
            *(f"{found[index].latency_ms / found[0].latency_ms:.2f}" for found in results),
        )
        for index, change in enumerate(CHANGES)
        if change
    ]
    print_table(("change to four 3×3×64 layers on 56×56", "measured factor", "predicted factor"), rows, "<>>")


if __name__ == "__main__":
    main()
