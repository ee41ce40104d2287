"""Kills a search with SIGKILL at random moments, resumes it, and compares it with one that was left alone.

It needs a predictor in the work folder.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from hwprof.nas.journal import FILE_NAME, Trial, read_journal
from hwprof.workdir import Workdir


def trials(folder):
    return read_journal(folder).of(Trial) if (folder / FILE_NAME).exists() else []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir")
    parser.add_argument("--kills", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    predictor, rng = Workdir(options.workdir).choose_predictor(None), random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        command = [Path(sys.executable).with_name("hwprof"), "search", "--device", predictor, "--workdir", scratch]
        command += ["--steps", "10", "--updates", "10", "--frame", "64x320", "--max-latency", "200", "--run"]
        whole, cut, start = Path(scratch, "searches/whole"), Path(scratch, "searches/cut"), time.monotonic()
        subprocess.run([*command, whole.name], check=True, capture_output=True)
        share_s, before = (time.monotonic() - start) / options.kills, []
        for _ in range(options.kills):
            with suppress(subprocess.TimeoutExpired):
                moment = rng.uniform(0.4, 1) * share_s
                subprocess.run([*command, cut.name], check=True, capture_output=True, timeout=moment)
            now = trials(cut)
            unrecorded = {path.name for path in cut.glob("[!.]*.onnx")} - {trial.onnx for trial in now}
            print(
                f"Killed after {moment:.1f} s: {len(now)} trainings in the journal, "
                f"{len(set(before) - set(now))} earlier ones lost, {len(unrecorded)} trained but not recorded."
            )
            before = now
        subprocess.run([*command, cut.name], check=True, capture_output=True)
        ends = [
            [(t.architecture, t.accuracy, (run / t.onnx).read_bytes()) for t in trials(run)] for run in (cut, whole)
        ]
        print(f"{len(ends[0])} trainings in the end. Equal to the whole search, weights too: {ends[0] == ends[1]}.")


if __name__ == "__main__":
    main()
