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
from hwprof.data.workdir import Workdir
from hwprof.nas.objectives import ENERGIES, LABELS
from hwprof.nas.results.file import candidates_of
from hwprof.nas.results.journal import read_journal
from hwprof.nas.strategies import SCENARIOS
from hwprof.plots.figures import save
from hwprof.plots.search import energy_figure

SMALL = {"steps": 8, "updates": 12, "frames": TRAINING, "held_out": TRAINING[-1:], "frame": (64, 320)}
# All 200 frames, 40 of them held out, and the paper's 600 trainings. It takes days on a GPU.
PAPERS = {"steps": 600, "updates": 10_000, "patch": 37, "held_out": [str(frame) for frame in range(160, 200)]}
SEEDS, PAPERS_ENERGIES = (0, 1, 2), ("flops", "latency")
# With Table VI's D1, where it has one.
REFINEMENTS = {
    "none": 7.82, "ca": 7.27, "median": 5.41, "bilateral,median": 6.01, "binomial": 8.7, "sharpen,median": 5.39,
    "diffusion": 6.55, "diffusion,median": 5.24, "lrcsgm": 4.22, "sgm": None, "sgm,lrcsgm": None,
    "sgm,subpixel,lrcsgm": None,
}  # fmt: skip


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kitti", type=Path, help="KITTI 2015")
    parser.add_argument("--paper-size", action="store_true", help="all of KITTI, patch 37 and 600 steps")
    parser.add_argument("--model", type=Path, help="a trained network for the refinements; default: train one")
    parser.add_argument("--only", choices=("scenarios", "refinements"))
    parser.add_argument("--jobs", type=int, default=2, help="searches at once")
    parser.add_argument("--workdir")
    return parser.parse_args()


def search(options, case):
    energy, strategy, seed = case
    size, name = (PAPERS, "paper") if options.paper_size else (SMALL, "small")
    where = {"device": "cpu", "workdir": options.workdir, "run": f"{name}-{energy}-{strategy.replace('+', '-')}-{seed}"}
    return hwprof.search(data=options.kitti, strategy=strategy, energy=energy, seed=seed, **size, **where)


def spread(values, digits):
    return "{:.{d}f} ({:.{d}f} to {:.{d}f})".format(statistics.median(values), min(values), max(values), d=digits)


def scenarios(options):
    cases = list(itertools.product(PAPERS_ENERGIES, reversed(SCENARIOS), SEEDS))
    # New processes give back TensorFlow's memory. ProcessPoolExecutor hangs when it has to replace one.
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=10) as pool:
        results = dict(zip(cases, pool.map(partial(search, options), cases, chunksize=1), strict=True))
    for energy in PAPERS_ENERGIES:
        rows, courses, unit = [], {}, 1e9 if energy == "flops" else 1
        for strategy in reversed(SCENARIOS):
            runs = [results[energy, strategy, seed] for seed in SEEDS]
            journals = [candidates_of(read_journal(Path(run.folder))) for run in runs]
            courses[strategy] = [list(map(ENERGIES[energy], trials)) for trials in journals]
            rows.append(
                (
                    strategy,
                    spread([course[0] / unit for course in courses[strategy]], 2),
                    spread([ENERGIES[energy](run.best) / unit for run in runs], 2),
                    spread([run.best.latency_ms for run in runs], 1),
                    spread([100 - 100 * run.best.accuracy for run in runs], 1),
                    spread([1 + course.index(min(course)) for course in courses[strategy]], 0),
                )
            )
        print(f"\n{'G' * (energy == 'flops')}{LABELS[energy]}: median and range of {len(SEEDS)} seeds")
        print_table(("", "start", "retrained winner", "its ms", "its D1", "found at step"), rows, "<>>>>>")
        save(energy_figure(courses, LABELS[energy]), path := Workdir(options.workdir).root / f"scenarios-{energy}.png")
        print(f"Plot: {path}", flush=True)


def refinements(options):
    model, frames = options.model, PAPERS["held_out"] if options.paper_size else VALIDATION
    if model is None:
        data = {"held_out": frames} if options.paper_size else {"frames": TRAINING}
        out, updates = Workdir(options.workdir).root / "refinements.onnx", 100_000 if options.paper_size else 1000
        tower = "content-cnn" if options.paper_size else "valid3x32 bn " * 6
        model = hwprof.train(tower, options.kitti, out=out, updates=updates, **data).onnx
    rows = []
    for steps, published in REFINEMENTS.items():
        score = hwprof.evaluate(model, options.kitti, frames=frames, refine=steps)
        errors = next(iter(score.errors.values()))["refined"]
        figures = f"{score.d1_refined:.2f}%", f"{errors.over_2px:.2f}%", f"{sum(score.refinement_ms.values()):.0f}"
        rows.append((steps, *figures, f"{published}%" if published else ""))
    print_table(("refinement", "D1", ">2 px", "ms", "Table VI"), rows, "<>>>>")


def main():
    options = parse_options()
    if options.only != "refinements":
        scenarios(options)
    if options.only != "scenarios":
        refinements(options)


if __name__ == "__main__":
    main()
