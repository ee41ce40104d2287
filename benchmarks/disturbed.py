"""Prediction error when another program shares the core: in random spells, and then throughout a second collection.

Everything is kept to one core while it collects, so that timing cannot escape to another. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from accuracy import collect_and_fit, predict, print_scores, true_times
from families import write_networks

from hwprof.data.workdir import Workdir
from hwprof.profiler.devices.registry import open_device

# It computes and streams memory. Its spells, and the pauses between them, last from one to twenty seconds.
_LOAD = """
import random, sys, time
import numpy as np
rng, values = random.Random(0), np.ones(1 << 20)
while True:
    end = time.monotonic() + rng.uniform(1, 20)
    while time.monotonic() < end:
        np.sqrt(values, out=values)
    time.sleep(rng.uniform(1, 20) if sys.argv[1] == "in spells" else 0)
"""


@contextmanager
def sharing_one_core(when):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    load = subprocess.Popen([sys.executable, "-c", _LOAD, when])
    try:
        yield
    finally:
        load.kill()
        load.wait()
        os.sched_setaffinity(0, allowed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True, help="an empty folder")
    parser.add_argument("--first", default="10m", metavar="BUDGET")
    parser.add_argument("--second", default="5m", metavar="BUDGET")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    where = {"device": "cpu", "workdir": options.workdir}
    with tempfile.TemporaryDirectory() as scratch:
        paths = write_networks(Path(scratch), 100, options.seed)
        collect_and_fit(where, options.first, sharing_one_core("in spells"))
        predictions, methods = predict(paths, where)
        with open_device("cpu", Workdir(options.workdir)) as device:
            print_scores(paths, predictions, methods, true_times(device, paths, where, bursts=5))
        collect_and_fit(where, options.second, sharing_one_core("throughout"))
        moves = np.abs(predict(paths, where)[1]["hwprof"] / methods["hwprof"] - 1)
    print(f"After the second collection, predictions moved by {moves.mean():.2%}, and at most by {moves.max():.2%}.")


if __name__ == "__main__":
    main()
