"""The evaluations that lazy and plain greedy take on the tests' weighted coverage, which is submodular."""

import sys
from pathlib import Path

from hwprof.cli.output import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests/nas"))
from test_greedy import grow

SEEDS = range(5)


def main():
    """Prints a row for each seed."""
    rows = []
    for seed in SEEDS:
        lazy = grow("rcas", seed)
        plain = grow("greedy", seed)
        share = f"{lazy.evaluations / plain.evaluations:.0%}"
        rows.append((str(seed), str(lazy.evaluations), str(plain.evaluations), share, str(lazy.runs == plain.runs)))
    print_table(("seed", "lazy", "plain", "share", "same blocks"), rows, ">>>>>")


if __name__ == "__main__":
    main()
