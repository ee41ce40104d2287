"""Reads the counter reports and run summaries of OpenVINO's `benchmark_app`."""

import csv
import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from hwprof.errors import InputError
from hwprof.graph.ops import Shape
from hwprof.importers.reports.base import OPENVINO, Report, ReportedLayer
from hwprof.importers.tables.numbers import Decimals
from hwprof.importers.tables.sheet import Sheet, column_name, open_text

_CONVERSIONS = ("reorder", "convert", "<extra>", "input", "parameter", "output", "result")
_PRODUCTS = ("convolution", "groupconvolution", "fullyconnected")
_SECTIONS = ("command_line_parameters", "configuration_setup", "execution_results")
_FIRST_CHARACTERS = 4096
_MEDIANS = ("latency_ms", "median_latency_ms", "latency_50_percentile_ms")
# By the ending of a layer's execType.
_PRECISIONS = {
    "f32": "float32", "fp32": "float32", "f16": "float16", "fp16": "float16", "bf16": "bfloat16", "i8": "int8",
    "u8": "int8",
}  # fmt: skip
_NAMED_SHAPE = re.compile(r"([^,\[\]]*)\[([^\]]*)\]")


def is_counters_header(columns: list[str]) -> bool:
    return {"layername", "execstatus", "layertype", "realtime_ms"} <= set(columns)


def read_counters(sheet: Sheet) -> Report:
    """A detailed report has a block for each request; a layer gets its median over them."""
    decimals, times, finished = Decimals(sheet), defaultdict(list), False
    by_precision: dict[str, float] = defaultdict(float)
    for line, row in sheet.rows():
        finished = row["layername"].casefold() == "total" and not row["execstatus"]
        try:
            if not finished and (spent := decimals.milliseconds(row["realtime_ms"], 1.0, line)):
                times[row["layername"], row["layertype"].casefold()].append(spent)
                precision = _PRECISIONS.get(row.get("exectype", "").rpartition("_")[2].casefold())
                if precision and row["layertype"].casefold() in (*_PRODUCTS, "matmul", "gemm"):
                    by_precision[precision] += spent
        except InputError as error:
            raise sheet.error(line, error) from error
    if not finished:
        raise InputError(f"{sheet.path} ends before its Total row, so it is cut short. Copy it again.")
    layers = [
        ReportedLayer(
            [name.split(",")], median(spent), "conversion" if kind in _CONVERSIONS else "compute", kind in _PRODUCTS
        )
        for (name, kind), spent in times.items()
    ]
    return Report(
        sheet.path, OPENVINO, layers=layers, precision=max(by_precision, key=by_precision.__getitem__, default=None)
    )


def summary_separator(path: Path) -> str | None:
    """None unless the file is a run summary."""
    with open_text(path) as file:
        start = file.read(_FIRST_CHARACTERS)
    if not any(column_name(line) in _SECTIONS for line in start.splitlines()):
        return None
    return max(";\t,|", key=lambda separator: sum(separator in line for line in start.splitlines()))


def read_summary(path: Path, separator: str) -> Report:
    with open_text(path) as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, cells) for cells in reader if len(cells) > 1]
    fields = {column_name(cells[0]): (line, " ".join(cells[1:]).strip()) for line, cells in rows}
    if "error" in fields:
        raise InputError(f"{path} is of a run that failed: {fields['error'][1].rstrip('.!')}. Leave it out.")
    found = next((fields[name] for name in _MEDIANS if name in fields), None)
    if not found or fields.get("percentile_boundary", (0, "50"))[1] != "50":
        raise InputError(f"{path} has no median latency. Run benchmark_app again, without -latency_percentile.")
    line, cell = found
    sheet = Sheet(path, separator, 0, [])
    try:
        latency_ms = Decimals(sheet).milliseconds(cell, 1.0, line)
    except InputError as error:
        raise sheet.error(line, error) from error

    def count(name: str) -> int | None:
        match = re.match(r"\d{1,9}", fields.get(name, (0, ""))[1])
        return int(match[0]) if match else None

    synchronous = fields.get("api", (0, ""))[1].casefold() == "sync"
    requests = 1 if synchronous else count("number_of_parallel_infer_requests")
    model = next((fields[name][1] for name in ("m", "path_to_model") if name in fields), None)
    calls_ms = [latency_ms] if latency_ms else []
    # With dynamic axes in -shape, it is -data_shape that gives the sizes.
    shapes = next((fields[name][1] for name in ("data_shape", "shape") if fields.get(name, (0, ""))[1]), "")
    return Report(
        path,
        OPENVINO,
        calls_ms,
        batch=count("batch_size"),
        requests=requests,
        model=model,
        target=fields.get("target_device", (0, ""))[1].upper() or None,
        input_shapes=_input_shapes(shapes, path),
    )


def _input_shapes(text: str, path: Path) -> dict[str, Shape]:
    """Reads [1,3,224,224], or ids[1,128],mask[1,128]."""
    # Where commas separate the cells, they have become spaces.
    found = [(name.strip(" \"'"), re.split(r"[,\s]+", sizes.strip())) for name, sizes in _NAMED_SHAPE.findall(text)]
    names = [name for name, _ in found]
    has_numbers = all(re.fullmatch(r"[1-9]\d{0,11}", size) for _, sizes in found for size in sizes)
    if bool(text) != bool(found) or not has_numbers or len(set(names)) < len(names) or (len(names) > 1 and "" in names):
        raise InputError(f"{path} is of a run at {text}, which is not one size for each input. Run it at one size.")
    return {name: tuple(map(int, sizes)) for name, sizes in found}
