"""Collects `cpu.sqlite`, the small real table that the fixture `workdir` starts from."""

import shutil
import tempfile
from pathlib import Path

import hwprof

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        networks = 0
        while networks < 25:
            networks += hwprof.collect("cpu", budget=12, workdir=folder).networks
        hwprof.collect("cpu", budget=5, space="stereo", workdir=folder)
        shutil.copy(Path(folder, "latency.sqlite"), Path(__file__).with_name("cpu.sqlite"))
