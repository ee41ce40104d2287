"""The engine on a board, which PYNQ times."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from hwprof.errors import DeviceError, InputError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d, pool2d
from hwprof.graph.graph import Graph
from hwprof.hls.codegen.descriptors import Rounding, encode_program
from hwprof.hls.design import REVISION, Design, design_named_in
from hwprof.hls.lowering.layers import UnfitError
from hwprof.hls.lowering.lower import supported_start
from hwprof.hls.lowering.plan import make_plan, problems_of
from hwprof.profiler.devices.base import DeviceKind
from hwprof.profiler.devices.launch import WORKERS

KIND, PRECISION, RUNTIME = "zynq", "fixed16", f"hwprof engine {REVISION}"


class _Zynq(DeviceKind):
    reads_onnx = False
    families = ("cnn", "stereo", "rcnet")
    # Contiguous memory is scarce.
    most_collected = 2
    most_measured = 1

    def for_bitstream(self, bitstream: Path | None) -> tuple[DeviceKind, str]:
        if bitstream is None:
            raise InputError(
                "Only a board can time a model on zynq. Run `hwprof measure` or `hwprof collect` with --bitstream, "
                "and with --host unless this is the board. `hwprof hls` gives an estimate."
            )
        design = design_in(bitstream)
        return _Loaded(**vars(self), design=design, bitstream=bitstream), f"-{design.variant}"


@dataclass(frozen=True, kw_only=True)
class _Loaded(_Zynq):
    design: Design
    bitstream: Path

    def start_arguments(self) -> dict[str, Any]:
        from hwprof.hls.codegen.build import build_untrained
        from hwprof.hls.codegen.project import project_files

        files = project_files(build_untrained(_self_test(), self.design))
        files |= {f"engine{suffix}": _read(self.bitstream.with_suffix(suffix)) for suffix in (".bit", ".hwh")}
        encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
        return {"files": encoded, "engine": self.design.engine, "runtime": RUNTIME}

    def write(self, graph: Graph, folder: Path) -> Path:
        """Without weights, on which no time depends."""
        from hwprof.hls.codegen.project import describe_plan

        try:
            plan = make_plan(graph, self.design)
        except UnfitError as error:
            raise DeviceError(str(error)) from error
        program = encode_program(plan.layers, [Rounding()] * len(plan.layers), plan.addresses, self.design)
        project = np.frombuffer(json.dumps(describe_plan(plan)).encode(), np.uint8)
        np.savez_compressed(path := folder / "model.npz", program=program, project=project)
        return path

    def adapt(self, graph: Graph, rng: Random) -> Graph | None:
        start = supported_start(graph)
        return None if start is None or problems_of(start, self.design) else start


ZYNQ = _Zynq(
    "A Zynq FPGA, through hwprof's own HLS engine.",
    WORKERS / "zynq_worker.py",
    (PRECISION,),
    "Give --env PYNQ's Python, which is /usr/local/share/pynq-venv from version 2.7 on.",
)


def design_in(bitstream: Path) -> Design:
    handoff = bitstream.with_suffix(".hwh")
    if bitstream.suffix != ".bit" or not bitstream.is_file():
        raise InputError(f"--bitstream {bitstream} is no .bit file on this machine. bitstream.tcl builds one.")
    if (design := design_named_in(_read(handoff).decode(errors="replace"))) is None:
        raise InputError(f"{handoff} describes no engine of hwprof. Build a project of `hwprof hls`.")
    return design


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Keep the .bit and the .hwh file together.") from error


def _self_test() -> Graph:
    builder = GraphBuilder()
    x = builder.add(ops.Activation("Swish"), builder.add(conv2d(40, 3), builder.input("image", (1, 35, 9, 21))))
    x = builder.add(pool2d("Max", 3, 1), builder.add(conv2d(40, 3, groups=40), x))
    return builder.build(x, builder.add(ops.ArgMax(1), x))
