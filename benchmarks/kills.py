"""Stops collect, import, fit, search and train at random moments, and checks that nothing stored is lost.

Three kills in five are SIGKILL, and the others SIGTERM and Ctrl-C. It needs a `cpu` table and predictor in the work
folder, which it copies. It looks for left-over workers in /proc, so it needs Linux.
"""

import argparse
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing, suppress
from pathlib import Path

import numpy as np
from import_scale import write_table

from hwprof.cli.output import print_table
from hwprof.data.workdir import Workdir
from hwprof.nas.results.journal import FILE_NAME, Trial, read_journal
from hwprof.predictors.file import read_predictor

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL)
MARK = f"HWPROF_KILLS={os.getpid()}"
IMPORTED_ROWS = 5000


class Job:
    """`stored` gives what has been committed. After a kill, it must hold all that was seen just before."""

    latest_s = 8

    def __init__(self, source):
        self.source = source

    def words(self, turn):
        raise NotImplementedError

    def stored(self):
        if not Workdir().table.exists():
            return set()
        with closing(sqlite3.connect(Workdir().table, timeout=60)) as db:
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                return set()
            assert db.execute("PRAGMA quick_check").fetchone() == ("ok",)
            return set(db.execute("SELECT DISTINCT graph FROM timings"))

    def finish(self):
        """Runs it to its end, and says how that went."""
        before = self.stored()
        run(self.words(-1))
        return f"{len(self.stored() - before)} graphs added to {len(before)}"


class Collect(Job):
    def words(self, turn):
        return ["collect", "--device", "cpu", "--budget", 10]


class Import(Job):
    def __init__(self, source):
        self.latest_s = 1.3 * run(self.words(-4))

    def words(self, turn):
        if not (table := Path(f"table-{turn // 2}.csv")).exists():
            write_table(table, IMPORTED_ROWS, seed=2 + turn // 2)
        return ["import", table, "--device", "made-up"]

    def stored(self):
        graphs = super().stored()
        assert len(graphs) % IMPORTED_ROWS == 0, "an import was stored in part"
        return graphs


class Fit(Job):
    def __init__(self, source):
        shutil.copytree(source.root, Workdir().root, ignore=shutil.ignore_patterns("searches"))
        self.latest_s = run(self.words(0))

    def words(self, turn):
        return ["fit", "--device", "cpu"]

    def stored(self):
        return super().stored() | {read_predictor(Workdir().predictor("cpu")).profile}

    def finish(self):
        run(self.words(0))
        return "the predictor opened after every kill"


class Search(Job):
    def __init__(self, source):
        super().__init__(source)
        self.latest_s = 0.3 * run(self.words(0, "whole"))

    def words(self, turn, name="cut"):
        options = "--steps", 10, "--updates", 10, "--frame", "64x320", "--max-latency", 200
        return ["search", "--device", self.source.predictor("cpu"), *options, "--run", name]

    def stored(self, name="cut"):
        folder = Workdir().searches / name
        trials = read_journal(folder).of(Trial) if (folder / FILE_NAME).exists() else []
        return {(trial.architecture, trial.accuracy, (folder / trial.onnx).read_bytes()) for trial in trials}

    def finish(self):
        before = len(self.stored())
        run(self.words(0))
        return f"went on from {before} trainings; equal to one left alone: {self.stored() == self.stored('whole')}"


class Train(Job):
    latest_s = 32

    def words(self, turn, out="cut.onnx"):
        return ["train", "valid3x32 bn valid3x32", "--updates", 1500, "--out", out]

    def stored(self):
        if Path("cut.onnx").exists():
            return set(range(1500))
        with suppress(FileNotFoundError), np.load("cut.onnx.checkpoint.npz") as arrays:
            return set(range(json.loads(str(arrays["about"]))["place"][0]))
        return set()

    def finish(self):
        before = len(self.stored())
        for out in ("cut.onnx", "whole.onnx"):
            run(self.words(0, out))
        equal = Path("cut.onnx").read_bytes() == Path("whole.onnx").read_bytes()
        return f"went on from {before} updates; equal to one left alone: {equal}"


def start(words):
    command, environment = [sys.executable, "-m", "hwprof", *map(str, words)], os.environ | dict([MARK.split("=")])
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def run(words):
    begun = time.monotonic()
    errors = (process := start(words)).communicate()[1]
    assert process.returncode == 0, errors
    return time.monotonic() - begun


def survivors():
    """Workers inherit the mark. They get five seconds to notice."""
    for _ in range(50):
        count = 0
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                count += MARK.encode() in path.read_bytes().split(b"\0")
        if not count:
            break
        time.sleep(0.1)
    return count


def kill_often(job, kills, rng):
    """A run that ends before its moment is no kill, and is not counted."""
    done = lost = left = tracebacks = turn = 0
    seen = job.stored()
    while done < kills and turn < 3 * kills:
        process, turn = start(job.words(turn)), turn + 1
        with suppress(subprocess.TimeoutExpired):
            errors = process.communicate(timeout=rng.uniform(0.5, job.latest_s))[1]
            assert process.returncode == 0, errors
            continue
        process.send_signal(signal.SIGSTOP)
        before = job.stored() if is_readable() else seen
        process.send_signal(SIGNALS[done % len(SIGNALS)])
        process.send_signal(signal.SIGCONT)
        stopped = time.monotonic()
        if "Traceback" in (errors := process.communicate()[1]):
            print(errors, file=sys.stderr)
            tracebacks += 1
        assert process.returncode != 0 or time.monotonic() - stopped < 5, "the signal was ignored"
        done, lost, left = done + 1, lost + len(before - (seen := job.stored())), left + survivors()
    return done, lost, left, tracebacks


def is_readable():
    """A command that was frozen amid a commit holds the table's lock."""
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(Workdir().table, timeout=0)) as db:
        return bool(db.execute("PRAGMA user_version").fetchone())
    return not Workdir().table.exists()


def main():
    jobs = {job.__name__.lower(): job for job in Job.__subclasses__()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir")
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--kills", type=int, default=10, help="of each command")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    source, rng, rows = Workdir(Workdir(options.workdir).root.resolve()), random.Random(options.seed), []
    os.environ.pop("HWPROF_WORKDIR", None)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would hand on an ignored Ctrl-C.
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            job = jobs[name](source)
            rows.append((name, *map(str, kill_often(job, options.kills, rng)), job.finish()))
            print(*rows[-1], file=sys.stderr)
    print_table(("", "kills", "lost", "workers left", "tracebacks", "the next run"), rows, "<>>>><")


if __name__ == "__main__":
    main()
