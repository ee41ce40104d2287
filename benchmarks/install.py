"""Runs the core commands from a wheel with no extras, watches them for connections, and times `hwprof --help`.

It needs `strace`, and pandas for the yardstick.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from import_scale import write_table
from speed import LIGHT_RESNET, seconds

CHECKOUT = Path(__file__).parents[1]
COMMANDS = """devices
collect --device cpu --budget 30s
collect --device ort --budget 3s
fit --device cpu
predict model.onnx --device cpu
measure model.onnx --device cpu --budget 1s
check model.onnx --device ort
suggest --device cpu --count 3 --out to-measure
export --device cpu --out cpu.csv
import table.csv --device made-up
hls rcnet-cifar-x0.2 --out project --verify
report model.onnx --out report.html"""
WITH_EXTRAS = """search --device cpu --steps 1 --updates 2 --frame 32x128 --run first
train hwprof-work/searches/first/finalist-001.onnx --updates 2 --out stereo.onnx
evaluate stereo.onnx"""


def quietly(*command, **options):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)


def watched(program, words, folder):
    """Its exit status, and the calls by which it or a worker addressed any host, this one included."""
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", "calls.txt"]
    done = subprocess.run([*trace, program, *words.split()], cwd=folder, capture_output=True, text=True, check=False)
    calls = [line for line in (folder / "calls.txt").read_text().splitlines() if "AF_INET" in line]
    print(f"status {done.returncode}, {len(calls)} connections: hwprof {words}", *calls[:3], sep="\n")
    print(done.stderr[-1000:] * bool(done.returncode), end="")


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, program = Path(scratch), Path(scratch, "env/bin/hwprof")
        quietly(sys.executable, "-m", "build", "--wheel", "--outdir", folder, CHECKOUT)
        quietly(sys.executable, "-m", "venv", folder / "env")
        quietly(program.with_name("pip"), "install", "--quiet", *folder.glob("*.whl"))
        shutil.copy(LIGHT_RESNET, folder / "model.onnx")
        write_table(folder / "table.csv", 200)
        for words in COMMANDS.splitlines():
            watched(program, words, folder)
        print("From this environment, which has the extras:")
        for words in WITH_EXTRAS.splitlines():
            watched(Path(sys.executable).with_name("hwprof"), words, folder)
        commands = [program, "--help"], [sys.executable, "-c", "import pandas, sklearn"]
        runs = [[seconds(lambda words=words: quietly(*words)) for words in commands] for _ in range(9)]
        ours, yardstick = map(statistics.median, zip(*runs, strict=True))
        print(f"hwprof --help: {ours:.2f} s; importing pandas and sklearn: {yardstick:.2f} s; {ours / yardstick:.0%}")


if __name__ == "__main__":
    main()
