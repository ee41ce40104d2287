"""`--verify`: compiles a project's testbench, and compares each layer with NumPy's bits and ONNX Runtime's floats."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hwprof.budget import Progress, no_progress
from hwprof.errors import HwprofError, InputError
from hwprof.hls.codegen.build import Build, digest
from hwprof.hls.codegen.project import SOURCES
from hwprof.hls.lowering.layers import Template
from hwprof.hls.lowering.plan import Plan
from hwprof.scratch import scratch_folder
from hwprof.workers.zynq_host import unpack


@dataclass(frozen=True)
class LayerCheck:
    """An argmax has no `relative_error`, but an `agreement`: the share of its results that equal the reference's."""

    bit_exact: bool
    relative_error: float | None
    agreement: float | None


def find_compiler() -> list[str]:
    words = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(words[0]):
        raise InputError(f"--verify needs a C compiler, and {words[0]!r} was not found. Install GCC, or set CC.")
    return words


def compile_testbench(project: Path, program: Path, flags: Sequence[str] = ("-O3",)) -> Path:
    command = [*find_compiler(), "-std=c99", *flags, *SOURCES, "testbench.c", "-o", str(program.absolute())]
    compiled = subprocess.run(command, cwd=project, capture_output=True, text=True, errors="replace")
    if compiled.returncode:
        raise HwprofError(
            f"The C did not compile. Check that CC takes GCC's options. It says: {compiled.stderr[-500:]}"
        )
    return program.absolute()


def simulate(plan: Plan, project: Path, testbench: Path) -> Iterator[np.ndarray]:
    """Each layer's result, as it lies in memory."""
    pipes = subprocess.PIPE
    with subprocess.Popen([testbench, "--trace"], cwd=project, stdout=pipes, stderr=pipes) as process:
        assert process.stdout and process.stderr
        try:
            for layer in plan.network.layers:
                size = 2 * plan.design.lanes * layer.result.map.vectors(plan.design.lanes)
                if len(content := process.stdout.read(size)) < size:
                    said = process.stderr.read().decode(errors="replace")[:1000]
                    raise HwprofError(f"The testbench stopped in {layer.file_names[0]!r}. It says: {said}")
                yield np.frombuffer(content, "<i2")
        finally:
            process.kill()


def verify_layers(
    build: Build, project: Path, progress: Progress = no_progress, testbench: Path | None = None
) -> list[LayerCheck]:
    layers, checks = build.plan.network.layers, []
    progress(0, "compiling the testbench")
    references = build.source.results([layer.tensor for layer in layers], build.sample)
    with scratch_folder() as scratch:
        results = simulate(build.plan, project, testbench or compile_testbench(project, Path(scratch, "testbench")))
        for layer, packed, expected in zip(layers, results, build.digests, strict=True):
            view, reference = layer.result, references.pop(layer.tensor)
            ours = view.tensor(unpack(packed, view.map.shape, build.plan.design.lanes))
            if layer.template == Template.ARGMAX:
                checks.append(LayerCheck(digest(packed) == expected, None, float(np.mean(ours == reference))))
            else:
                error = _relative_error(ours * 2.0 ** -build.fixed.fraction_bits[view.map], reference.astype(float))
                checks.append(LayerCheck(digest(packed) == expected, error, None))
            progress(len(checks) / len(layers), f"simulated {len(checks)} of {len(layers)} layers")
    return checks


def output_error(build: Build) -> float:
    """That of the worst output, on the test vector. It needs no compiler, since it is of the NumPy model."""
    references = build.source.results(list(build.judged), build.sample) if build.judged else {}
    return max(
        (_relative_error(ours, references[name].astype(float)) for name, ours in build.judged.items()), default=0
    )


def _relative_error(ours: np.ndarray, reference: np.ndarray) -> float:
    return float(np.linalg.norm(ours - reference) / (np.linalg.norm(reference) or 1))
