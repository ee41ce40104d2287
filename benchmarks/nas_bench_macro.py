"""Each strategy's gap to the true optimum of NAS-Bench-Macro, beside the largest feasible networks.

The table (Su et al., CVPR 2021) stands in for training. It has no latency, so a million MACs count as a millisecond.
"""

import argparse
import gzip
import json
import math
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from pathlib import Path

import hwprof
from hwprof.budget import Budget
from hwprof.cli.output import print_table
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.nas.engine.stages import SearchStages
from hwprof.nas.engine.training_queue import TrainingQueue
from hwprof.nas.limits import Costs, Limits
from hwprof.nas.results.journal import open_journal
from hwprof.nas.tasks.base import Score
from hwprof.nas.tasks.custom.task import CustomTask
from hwprof.zoo.space import structure

STRATEGIES = ("guided", "lahc+sa", "sa", "lahc", "rcas", "greedy", "random")
LAYERS = {f"layer {index}": [0, 1, 2] for index in range(8)}
STRIDED = (0, 2, 5)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="nas-bench-macro_cifar10.json, gzipped or not")
    parser.add_argument("--limits", type=int, nargs="+", default=[30, 40, 50, 60, 70, 80], metavar="MFLOPS")
    parser.add_argument("--evaluations", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0, help="tune with other seeds and limits than the default")
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES)
    return parser.parse_args()


@cache
def read_table(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        return json.load(file)


def key_of(candidate):
    return "".join(map(str, candidate.values()))


@cache
def network(key):
    """Only the layers that have MACs."""
    net = GraphBuilder()
    x = net.add(conv2d(32, 3), net.input("image", (1, 3, 32, 32)))
    for index, choice in enumerate(key):
        stride, hidden = 1 + (index in STRIDED), x.shape[1] * 3 * int(choice)
        channels = x.shape[1] * stride
        if hidden:
            x = net.add(conv2d(hidden, 1 + 2 * int(choice), stride, groups=hidden), net.add(conv2d(hidden, 1), x))
            x = net.add(conv2d(channels, 1), x)
        elif stride > 1:
            x = net.add(conv2d(channels, 1, stride), x)
    x = net.add(ops.Reduce("Mean", (2, 3), keep=False), net.add(conv2d(1280, 1), x))
    return net.build(net.add(ops.Dense(10), x))


class LookUp(CustomTask):
    """As a user would write the space, but it saves no models."""

    def __init__(self, table, seed):
        super().__init__(hwprof.SearchSpace(choices=LAYERS, build=lambda c: network(key_of(c)), score=print), seed)
        self._table = table

    def train(self, job):
        return Score(self._table[key_of(json.loads(job.candidate))]["mean_acc"] / 100)


def search(options, case):
    """The table's entry for the network that the strategy returns, and the evaluations that it used."""
    strategy, limit, seed = case
    table, clock = read_table(options.table), Budget(math.inf)
    task, stages = LookUp(table, seed), SearchStages(strategy, "error", math.inf, options.evaluations, seed)
    costs = Costs(task.space, Limits(macs=limit * 10**6), lambda candidate, graph: graph.macs / 1e6)
    with tempfile.TemporaryDirectory() as folder, open_journal(Path(folder), {}, 0) as journal:
        stages.run(trainings := TrainingQueue(task, journal, clock, False), costs, stages.starts(task, costs, clock))
    best = max(trainings.trials, key=lambda trial: trial.accuracy)
    return table[key_of(json.loads(best.architecture))], len(trainings.trials)


def main():
    options = parse_options()
    table = read_table(options.table)
    assert all(network(key).macs == entry["flops"] for key, entry in table.items())
    distinct = sorted({structure(network(key)): table[key] for key in table}.values(), key=lambda e: -e["flops"])
    feasible = {limit: [e["mean_acc"] for e in distinct if e["flops"] <= limit * 1e6] for limit in options.limits}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    cases = list(product(options.strategies, options.limits, seeds))
    with ProcessPoolExecutor() as pool:
        found = dict(zip(cases, pool.map(partial(search, options), cases, chunksize=10), strict=True))
    rows = []
    for strategy in options.strategies:
        gaps = [
            [max(feasible[limit]) - found[strategy, limit, seed][0]["mean_acc"] for limit in options.limits]
            for seed in seeds
        ]
        pooled = list(map(statistics.fmean, gaps))
        error = statistics.stdev(pooled) / len(pooled) ** 0.5
        used = statistics.fmean(count for case, (_, count) in found.items() if case[0] == strategy)
        by_limit = [f"{statistics.fmean(column):.3f}" for column in zip(*gaps, strict=True)]
        rows.append((strategy, *by_limit, f"{statistics.fmean(pooled):.3f} ± {error:.3f}", f"{used:.0f}"))
    gaps = [max(scores) - max(scores[: options.evaluations]) for scores in feasible.values()]
    rows.append(
        ("largest feasible", *(f"{gap:.3f}" for gap in [*gaps, statistics.fmean(gaps)]), str(options.evaluations))
    )
    print(f"Points of accuracy below the optimum: means of {options.seeds} seeds, and the pooled mean's standard error")
    header = ("MFLOPs", *map(str, options.limits), "pooled", "evaluations")
    print_table(header, rows, "<" + ">" * (len(header) - 1))
    broken = sum(entry["flops"] > limit * 1e6 for (_, limit, _), (entry, _) in found.items())
    print(f"{broken} of {len(found)} results break their limit.")


if __name__ == "__main__":
    main()
