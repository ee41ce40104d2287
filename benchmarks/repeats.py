"""How far a default `measure` of ten networks moves when it is repeated over half an hour."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from families import write_networks

import hwprof
from hwprof.cli.output import print_table


def print_repeats(runs):
    """A latency that is marked with * is left out: `measure` said that it never saw the fast state."""
    rows = []
    for results in zip(*runs, strict=True):
        calm_ms = np.array([result.latency_ms for result in results if result.saw_fast_state])
        spread = f"{np.abs(calm_ms / np.median(calm_ms) - 1).max():.1%}" if len(calm_ms) else ""
        cells = [f"{result.latency_ms:.2f}{'' if result.saw_fast_state else '*'}" for result in results]
        rows.append((Path(results[0].model).stem, *cells, spread))
    rows.append(("disturbed", *(f"{max(r.disturbed_share for r in results):.0%}" for results in runs), ""))
    print_table(("ms", *map(str, range(1, len(runs) + 1)), "furthest from median"), rows, "<" + ">" * (len(runs) + 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--minutes", type=float, default=30, help="from the first start to the last")
    parser.add_argument("--seed", type=int, default=0)
    options, runs = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        paths, start = write_networks(Path(scratch), 10, options.seed), time.monotonic()
        for due in np.linspace(start, start + 60 * options.minutes, options.repeats):
            time.sleep(max(due - time.monotonic(), 0))
            runs.append(hwprof.measure(paths, "cpu", workdir=options.workdir))
    print_repeats(runs)


if __name__ == "__main__":
    main()
