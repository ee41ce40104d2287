"""FastStereoNet's six scenarios and two energies over three seeds, and its refinements as in Table VI.

It needs a `cpu` predictor in the work folder. Searches are counted in steps, so no clock changes the result, and those
that are done are kept there.
"""

import argparse
import itertools
import multiprocessing
import statistics
from functools import partial
from pathlib import Path

from stereo import TRAINING, VALIDATION

import hwprof
from hwprof.cli.output import print_table
from hwprof.data.stereo.metrics import Tally
from hwprof.data.stereo.reading import read_pairs
from hwprof.data.workdir import Workdir
from hwprof.nas.objectives import ENERGIES, energy_label
from hwprof.nas.results.file import candidates_of
from hwprof.nas.results.journal import read_journal
from hwprof.nas.strategies import SCENARIOS
from hwprof.nas.tasks.stereo.matching.opening import open_matcher
from hwprof.nas.tasks.stereo.matching.timing import median_warm_call
from hwprof.plots.figures import save
from hwprof.plots.search import energy_figure

SMALL = {"steps": 8, "updates": 12, "frames": TRAINING, "held_out": TRAINING[-1:], "frame": (64, 320)}
# All 200 frames, 40 of them held out, and the paper's 600 trainings. It takes days on a GPU.
PAPERS = {"steps": 600, "updates": 10_000, "patch": 37, "held_out": [str(frame) for frame in range(160, 200)]}
SEEDS = (0, 1, 2)
PAPERS_ENERGIES = ("flops", "latency")
# With Table VI's D1, where it has one.
REFINEMENTS = {
    "none": 7.82,
    "ca": 7.27,
    "median": 5.41,
    "bilateral,median": 6.01,
    "binomial": 8.7,
    "sharpen,median": 5.39,
    "diffusion": 6.55,
    "diffusion,median": 5.24,
    "lrcsgm": 4.22,
    "sgm": None,
    "sgm,lrcsgm": None,
    "sgm,subpixel,lrcsgm": None,
    "sgm,subpixel,lrcsgm,refill": None,
}


def parse_options():
    """Returns the command line's options."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kitti", type=Path, help="KITTI 2015")
    parser.add_argument("--paper-size", action="store_true", help="all of KITTI, patch 37 and 600 steps")
    parser.add_argument("--model", type=Path, help="a trained network for the refinements; default: train one")
    parser.add_argument("--only", choices=("scenarios", "refinements"))
    parser.add_argument("--jobs", type=int, default=2, help="searches at once")
    parser.add_argument("--workdir")
    return parser.parse_args()


def search(options, case):
    """Runs or resumes the search for one energy, strategy and seed."""
    energy, strategy, seed = case
    size = PAPERS if options.paper_size else SMALL
    size_name = "paper" if options.paper_size else "small"
    return hwprof.search(
        "stereo-paper",
        device="cpu",
        data=options.kitti,
        strategy=strategy,
        energy=energy,
        seed=seed,
        run=f"{size_name}-{energy}-{strategy.replace('+', '-')}-{seed}",
        workdir=options.workdir,
        **size,
    )


def spread(values, digits):
    """Returns the median and the range of the values, as text."""
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def scenarios(options):
    """Runs every scenario under both energies and with every seed, and compares them."""
    cases = list(itertools.product(PAPERS_ENERGIES, reversed(SCENARIOS), SEEDS))
    # New processes give back TensorFlow's memory. ProcessPoolExecutor hangs when it has to replace one.
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=10) as pool:
        results = dict(zip(cases, pool.map(partial(search, options), cases, chunksize=1), strict=True))
    for energy in PAPERS_ENERGIES:
        by_strategy = {name: [results[energy, name, seed] for seed in SEEDS] for name in reversed(SCENARIOS)}
        compare(energy, by_strategy, Workdir(options.workdir).root / f"scenarios-{energy}.png")


def compare(energy, by_strategy, plot_path):
    """Prints the table and draws the plot for one energy. `by_strategy` has each strategy's result for each seed."""
    energy_of = ENERGIES[energy]
    unit = 1e9 if energy == "flops" else 1
    unit_prefix = "G" if energy == "flops" else ""
    rows = []
    energies_by_strategy = {}
    for strategy, results in by_strategy.items():
        journals = [read_journal(Path(result.folder)) for result in results]
        by_seed = [[energy_of(trial) for trial in candidates_of(journal)] for journal in journals]
        energies_by_strategy[strategy] = by_seed
        rows.append(
            (
                strategy,
                spread([energies[0] / unit for energies in by_seed], digits=2),
                spread([energy_of(result.best) / unit for result in results], digits=2),
                spread([result.best.latency_ms for result in results], digits=1),
                spread([100 - 100 * result.best.accuracy for result in results], digits=1),
                spread([1 + energies.index(min(energies)) for energies in by_seed], digits=0),
            )
        )
    print(f"\n{unit_prefix}{energy_label(energy)}: median and range of {len(SEEDS)} seeds")
    print_table(("", "start", "retrained winner", "its ms", "its D1", "found at step"), rows, "<>>>>>")
    save(energy_figure(energies_by_strategy, energy_label(energy)), plot_path)
    print(f"Plot: {plot_path}", flush=True)


def train_network(options):
    """Trains a network to compare the refinements on, and returns its file."""
    out = Workdir(options.workdir).root / "refinements.onnx"
    if options.paper_size:
        return hwprof.train("content-cnn", options.kitti, out=out, updates=100_000, held_out=PAPERS["held_out"]).onnx
    return hwprof.train("valid3x32 bn " * 4, options.kitti, out=out, updates=1000, frames=TRAINING).onnx


def refinements(options):
    """Scores one network with each refinement, beside the paper's figure."""
    model = options.model or train_network(options)
    frames = PAPERS["held_out"] if options.paper_size else VALIDATION
    pairs = read_pairs(options.kitti, frames)
    rows = []
    for steps, published in REFINEMENTS.items():
        matcher = open_matcher(Path(model), steps, threads=1)
        tally = Tally()
        for pair in pairs:
            tally.add(matcher(pair).refined, pair)
        steps_ms = sum(median_warm_call(partial(matcher, pairs[-1])).result.steps_ms.values())
        rows.append((steps, f"{tally.d1:.2f}%", f"{steps_ms:.0f}", f"{published}%" if published else ""))
    print_table(("refinement", "D1", "ms", "Table VI"), rows, "<>>>")


def main():
    """Runs both comparisons, or the one that --only names."""
    options = parse_options()
    if options.only != "refinements":
        scenarios(options)
    if options.only != "scenarios":
        refinements(options)


if __name__ == "__main__":
    main()
