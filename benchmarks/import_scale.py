"""Time and memory of `import` and `fit` on made-up tables of 100,000 and a million single operators."""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from hwprof.cli.output import print_table

HEADER = ("op", "batch", "in_channels", "height", "width", "out_channels", "kernel", "stride", "latency_ms")


def write_table(path, count, seed=0):
    rng = Random(seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER)
        for _ in range(count):
            op, batch, kernel = (
                rng.choice(("conv", "conv+relu", "depthwise", "maxpool")),
                rng.choice((1, 8)),
                rng.choice((1, 3, 5)),
            )
            depth, height, width = 8 * rng.randint(1, 64), rng.randint(7, 128), rng.randint(7, 128)
            channels = 8 * rng.randint(1, 64) if op.startswith("conv") else depth
            work = batch * height * width * channels * (20 + kernel**2 * (depth if op.startswith("conv") else 4))
            latency_ms = (0.01 + 1e-8 * work) * rng.lognormvariate(0, 0.05)
            writer.writerow((op, batch, depth, height, width, channels, kernel, 1, f"{latency_ms:.5f}"))


def run(*arguments):
    """Seconds, and the peak of resident memory in GB."""
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "hwprof", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"hwprof {arguments[0]} failed")
    return time.monotonic() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    rows, first_s = [], None
    for count in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as scratch:
            write_table(table := Path(scratch, "table.csv"), count)
            import_s, import_gb = run("import", table, "--device", "made-up", "--workdir", scratch)
            fit_s, fit_gb = run("fit", "--workdir", scratch)
        first_s = first_s or import_s + fit_s
        figures = f"{import_s:.0f}", f"{import_gb:.2f}", f"{fit_s:.0f}", f"{fit_gb:.2f}"
        rows.append((f"{count:,}", *figures, f"{(import_s + fit_s) / first_s:.1f}×"))
    print_table(("rows", "import s", "GB", "fit s", "GB", "time"), rows, ">>>>>>")


if __name__ == "__main__":
    main()
