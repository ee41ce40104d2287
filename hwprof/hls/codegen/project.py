"""The files of a project. Users' names reach only project.json and the testbench's string literals."""

import json
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from hwprof.hls.codegen import descriptors
from hwprof.hls.codegen.build import Build
from hwprof.hls.design import BURST_BEATS, CURVE_SEGMENTS, OUTSTANDING_BURSTS
from hwprof.hls.lowering.maps import Map, View
from hwprof.hls.lowering.plan import Plan
from hwprof.hls.timing.cycles import MEMORY_LATENCY, Schedule, cycles_by_layer
from hwprof.hls.timing.work import STAGES, count_work
from hwprof.workers import zynq_host
from hwprof.writing import replacing

MANIFEST = "project.json"
SOURCES = ("engine.c", "transfers.c", "compute.c")
_TEMPLATES = Path(__file__).parent / "templates"
_RENDERED = ("engine.h", *SOURCES, "network.h", "hls.tcl", "hls.cfg", "bitstream.tcl", "README.md")
_DATA = ("program.bin", "weights.bin", "input.bin", "expected.bin")
FILE_NAMES = (*_RENDERED, *(f"data/{name}" for name in _DATA), "testbench.c", "host.py", MANIFEST)
_PORTS = ("program", "weights", "maps_in", "maps_out")
# The loop in whose body each runs. The rest run once in every step.
_OUTER_LOOPS = {
    "layers": "call", "curve_words": "layers", "steps": "layers", "patch_beats": "patch_rows", "matrix_pixels": "taps",
    "result_beats": "result_rows",
}  # fmt: skip


def project_files(build: Build, capacity: int | None = None, calibrated: bool = False) -> dict[str, bytes]:
    """With `capacity`, in words and in beats, the engine's sources are the same for every network that fits it.

    `calibrated` says that the scales come from typical inputs.
    """
    plan, design, names = build.plan, build.plan.design, build.source.output_names
    used_words = len(build.data["program.bin"]) // 4
    manifest = describe_plan(plan)
    manifest["calibrated"] = calibrated
    for port, view in zip(manifest["inputs"], plan.network.inputs.values(), strict=True):
        port["fraction_bits"] = build.fixed.fraction_bits[view.map]
    ports = {port["name"]: port for port in manifest["outputs"]}
    # Two outputs of a file can be one tensor.
    outputs = [(name, ports[t.name], t) for name, t in zip(names, build.source.graph.outputs, strict=True)]
    manifest["outputs"] = [
        port
        | {"name": name, "dtype": t.dtype, "fraction_bits": build.fixed.fraction_bits[plan.network.outputs[t.name].map]}
        for name, port, t in outputs
    ]
    regions = {
        "INPUT": [(port["start"], port["count"], port["name"]) for port in manifest["inputs"]],
        "OUTPUT": [(port["start"], port["count"], port["name"]) for port in manifest["outputs"]],
        "LAYER": [(*_region(plan, layer.result.map), layer.file_names[-1]) for layer in plan.network.layers],
    }
    facts = {
        "design": design,
        "period_ns": f"{1000 / design.clock_mhz:.4g}",
        "sources": SOURCES,
        "ports": _PORTS,
        "registers": zynq_host.REGISTERS,
        "memory_latency": MEMORY_LATENCY,
        "burst_beats": BURST_BEATS,
        "outstanding_bursts": OUTSTANDING_BURSTS,
        "segments": CURVE_SEGMENTS,
        "segment_bits": (65536 // CURVE_SEGMENTS).bit_length() - 1,
        "layer_fields": descriptors.LAYER_FIELDS,
        "term_fields": descriptors.TERM_FIELDS,
        "operations": descriptors.OPERATION_NAMES,
        "program_words": capacity or used_words,
        "memory_beats": capacity or plan.vectors * design.vector_beats,
        "trips": None if capacity else _mean_trips(plan),
        "used_words": used_words,
        "weight_values": len(build.data["weights.bin"]) // 2,
        "regions": regions,
        "megabytes": -(-plan.memory_bytes // 10**6),
    }
    return {
        **{name: _environment().get_template(f"{name}.j2").render(facts).encode() for name in _RENDERED},
        **{f"data/{name}": content for name, content in build.data.items()},
        "testbench.c": (_TEMPLATES / "testbench.c").read_bytes(),
        "host.py": Path(zynq_host.__file__).read_bytes(),
        MANIFEST: json.dumps(manifest, indent=1).encode(),
    }


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)


def describe_plan(plan: Plan) -> dict[str, Any]:
    """What the host program needs for running the engine, though not for converting values."""

    def port(name: str, view: View) -> dict[str, Any]:
        start, count = _region(plan, view.map)
        return {
            "name": name,
            "shape": view.shape,
            "start": start,
            "count": count,
            "map": view.map.shape,
            "order": view.order,
        }

    design, network = plan.design, plan.network
    cycles = sum(cycles_by_layer(plan, Schedule()))
    return {
        "version": zynq_host.PROJECT_VERSION,
        "top": design.top,
        "lanes": design.lanes,
        "values": plan.vectors * design.lanes,
        "estimate_ms": design.milliseconds(cycles),
        "inputs": [port(*entry) for entry in network.inputs.items()],
        "outputs": [port(*entry) for entry in network.outputs.items()],
        "layers": [{"template": layer.template.name.lower(), "nodes": layer.file_names} for layer in network.layers],
    }


def _region(plan: Plan, stored: Map) -> tuple[int, int]:
    lanes = plan.design.lanes
    return plan.addresses[stored.name] * lanes, stored.vectors(lanes) * lanes


def _mean_trips(plan: Plan) -> dict[str, int]:
    """Loop bounds are only known at run time, so synthesis reports a latency from these."""
    totals: Counter[str] = Counter(call=1)
    for tiled in plan.layers:
        totals.update(count_work(tiled, plan.design).trips())
    totals["step"] = totals["steps"] - (STAGES - 1) * totals["layers"]
    return {label: round(count / (totals[_OUTER_LOOPS.get(label, "step")] or 1)) for label, count in totals.items()}


def _c_string(text: str) -> str:
    plain = (
        chr(byte) if (chr(byte).isalnum() and byte < 128) or byte in b"_.- " else f"\\{byte:03o}"
        for byte in text.encode()
    )
    return f'"{"".join(plain)}"'


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["c_string"] = _c_string
    return environment
