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

# Values of the column layerType, in lower case.
_CONVERSION_TYPES = ("reorder", "convert", "<extra>", "input", "parameter", "output", "result")
_MULTIPLYING_TYPES = ("convolution", "groupconvolution", "fullyconnected")
# The precision of a run is the one in which layers of these types spent the most time.
_PRECISION_TYPES = (*_MULTIPLYING_TYPES, "matmul", "gemm")
# A run summary is recognised by one of these headings within its first characters.
_SECTIONS = ("command_line_parameters", "configuration_setup", "execution_results")
_FIRST_CHARACTERS = 4096
# The names that a summary may give its median latency.
_MEDIAN_FIELDS = ("latency_ms", "median_latency_ms", "latency_50_percentile_ms")
# The precision that each ending of a layer's execType means.
_PRECISIONS = {
    "f32": "float32",
    "fp32": "float32",
    "f16": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "i8": "int8",
    "u8": "int8",
}
_NAMED_SHAPE = re.compile(r"([^,\[\]]*)\[([^\]]*)\]")


def is_counters_header(columns: list[str]) -> bool:
    """Returns whether these are the columns of a counter report."""
    return {"layername", "execstatus", "layertype", "realtime_ms"} <= set(columns)


def read_counters(sheet: Sheet) -> Report:
    """Reads a counter report. A detailed one has a block for each request, and a layer gets its median over them."""
    decimals = Decimals(sheet)
    times_by_layer: dict[tuple[str, str], list[float]] = defaultdict(list)
    time_by_precision: dict[str, float] = defaultdict(float)
    is_total = False
    for line, row in sheet.rows():
        is_total = row["layername"].casefold() == "total" and not row["execstatus"]
        if is_total:
            continue
        time_ms = _milliseconds(row["realtime_ms"], line, sheet, decimals)
        if not time_ms:
            continue
        layer_type = row["layertype"].casefold()
        times_by_layer[row["layername"], layer_type].append(time_ms)
        precision = _PRECISIONS.get(row.get("exectype", "").rpartition("_")[2].casefold())
        if precision and layer_type in _PRECISION_TYPES:
            time_by_precision[precision] += time_ms
    if not is_total:
        raise InputError(f"{sheet.path} ends before its Total row, so it is cut short. Copy it again.")
    layers = [
        ReportedLayer(
            branches=[name.split(",")],
            latency_ms=median(times_ms),
            role="conversion" if layer_type in _CONVERSION_TYPES else "compute",
            multiplies=layer_type in _MULTIPLYING_TYPES,
        )
        for (name, layer_type), times_ms in times_by_layer.items()
    ]
    main_precision = max(time_by_precision, key=lambda name: time_by_precision[name], default=None)
    return Report(sheet.path, OPENVINO, layers=layers, precision=main_precision)


def summary_separator(path: Path) -> str | None:
    """Returns the character that separates the cells of a run summary, or None if the file is no run summary."""
    with open_text(path) as file:
        lines = file.read(_FIRST_CHARACTERS).splitlines()
    if not any(column_name(line) in _SECTIONS for line in lines):
        return None
    return max(";\t,|", key=lambda separator: sum(separator in line for line in lines))


def read_summary(path: Path, separator: str) -> Report:
    """Reads a run summary, in which each row has the name of a field and then its value."""
    fields: dict[str, str] = {}
    lines: dict[str, int] = {}
    with open_text(path) as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            if len(cells) > 1:
                name = column_name(cells[0])
                fields[name] = " ".join(cells[1:]).strip()
                lines[name] = reader.line_num
    if "error" in fields:
        raise InputError(f"{path} is of a run that failed: {fields['error'].rstrip('.!')}. Leave it out.")
    median_field = next((name for name in _MEDIAN_FIELDS if name in fields), None)
    if not median_field or fields.get("percentile_boundary", "50") != "50":
        raise InputError(f"{path} has no median latency. Run benchmark_app again, without -latency_percentile.")
    sheet = Sheet(path, separator, line=0, columns=[])
    latency_ms = _milliseconds(fields[median_field], lines[median_field], sheet, Decimals(sheet))

    is_synchronous = fields.get("api", "").casefold() == "sync"
    # With dynamic axes in -shape, it is -data_shape that gives the sizes.
    shapes = fields.get("data_shape") or fields.get("shape", "")
    return Report(
        path,
        OPENVINO,
        calls_ms=[latency_ms] if latency_ms else [],
        batch=_leading_count(fields.get("batch_size", "")),
        requests=1 if is_synchronous else _leading_count(fields.get("number_of_parallel_infer_requests", "")),
        model=fields.get("m", fields.get("path_to_model")),
        target=fields.get("target_device", "").upper() or None,
        input_shapes=_input_shapes(shapes, path),
    )


def _milliseconds(cell: str, line: int, sheet: Sheet, decimals: Decimals) -> float | None:
    """Returns the time in a cell, or raises an error that names the file and the line."""
    try:
        return decimals.milliseconds(cell, unit_ms=1.0, line=line)
    except InputError as error:
        raise sheet.error(line, error) from error


def _leading_count(text: str) -> int | None:
    match = re.match(r"\d{1,9}", text)
    return int(match[0]) if match else None


def _input_shapes(text: str, path: Path) -> dict[str, Shape]:
    """Returns the shapes in text such as [1,3,224,224] or ids[1,128],mask[1,128], by name."""
    # Where commas separate the cells, they have become spaces.
    found = [(name.strip(" \"'"), re.split(r"[,\s]+", sizes.strip())) for name, sizes in _NAMED_SHAPE.findall(text)]
    names = [name for name, _ in found]
    has_numbers = all(re.fullmatch(r"[1-9]\d{0,11}", size) for _, sizes in found for size in sizes)
    has_ambiguous_names = len(set(names)) < len(names) or (len(names) > 1 and "" in names)
    if (text and not found) or not has_numbers or has_ambiguous_names:
        raise InputError(f"{path} is of a run at {text}, which is not one size for each input. Run it at one size.")
    return {name: tuple(map(int, sizes)) for name, sizes in found}
