"""The evaluations that lazy and plain greedy take on the tests' weighted coverage, which is submodular."""

import sys
from pathlib import Path

from hwprof.cli.output import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
from test_greedy import grow

if __name__ == "__main__":
    rows = []
    for seed in range(5):
        (_, lazy_runs, lazy, _), (_, plain_runs, plain, _) = grow("rcas", seed), grow("greedy", seed)
        rows.append((str(seed), str(lazy), str(plain), f"{lazy / plain:.0%}", str(lazy_runs == plain_runs)))
    print_table(("seed", "lazy", "plain", "share", "same blocks"), rows, ">>>>>")
