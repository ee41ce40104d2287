"""Candidates finished by one worker and by eight, and with a worker killed, on a Dask cluster on loopback.

It needs a predictor in the work folder. The scoring function waits one second.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

import hwprof
from hwprof.cli.output import print_table
from hwprof.data.workdir import Workdir
from hwprof.graph.builder import GraphBuilder, conv2d

CHOICES = {f"layer {index}": [8, 16, 24, 32] for index in range(8)}


def build(candidate):
    net = GraphBuilder()
    x = net.input("image", (1, 3, 32, 32))
    for channels in candidate.values():
        x = net.add(conv2d(channels, 3), x)
    return net.build(x)


def score(candidate):
    time.sleep(1)
    return sum(channels**0.5 * index for index, channels in enumerate(candidate.values())) / 200


@contextmanager
def started(*arguments):
    """A process of Dask's own command."""
    command = [Path(sys.executable).with_name("dask"), *arguments, "--host", "127.0.0.1", "--no-dashboard"]
    with subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir")
    parser.add_argument("--budget", default="30s")
    parser.add_argument("--strategies", nargs="+", default=["guided", "lahc+sa", "random"])
    options = parser.parse_args()
    predictor = Workdir(options.workdir).choose_predictor(None)
    space = hwprof.SearchSpace(choices=CHOICES, build=build, score=score)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack:
        scratch, address = stack.enter_context(tempfile.TemporaryDirectory()), f"tcp://127.0.0.1:{port}"
        stack.enter_context(started("scheduler", "--port", str(port)))
        client, workers = stack.enter_context(Client(address, timeout=60)), []

        def grow_to(count):
            while len(workers) < count:
                workers.append(stack.enter_context(started("worker", address, "--nthreads", "1", "--no-nanny")))
            client.wait_for_workers(count, 120)

        def search(strategy):
            where = {"scheduler": address, "workdir": scratch}
            return hwprof.search(space, predictor, strategy=strategy, budget=options.budget, **where)

        counts = []
        for count in (1, 8):
            grow_to(count)
            counts.append([search(strategy).evaluations for strategy in options.strategies])
        rows = [(s, str(a), str(b), f"{b / a:.1f}") for s, a, b in zip(options.strategies, *counts, strict=True)]
        print_table((f"candidates in {options.budget}", "one worker", "eight", "ratio"), rows, "<>>>")
        threading.Timer(5, workers[0].kill).start()
        result = search(options.strategies[0])
        print(f"With one of eight killed after 5 s: {result.evaluations} candidates, {result.failed} failed.")


if __name__ == "__main__":
    main()
