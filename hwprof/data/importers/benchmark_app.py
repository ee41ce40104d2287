"""Reads the counter reports and run summaries of OpenVINO's `benchmark_app`."""

import csv
import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from hwprof.data.importers.numbers import Decimals
from hwprof.data.importers.reports import OPENVINO, Report, ReportedLayer
from hwprof.data.importers.sheet import Sheet, column_name, open_text
from hwprof.errors import InputError

_CONVERSIONS = ("reorder", "convert", "<extra>", "input", "parameter", "output", "result")
_PRODUCTS = ("convolution", "groupconvolution", "fullyconnected")
_SECTIONS = ("command_line_parameters", "configuration_setup", "execution_results")
_FIRST_CHARACTERS = 4096


def is_counters_header(columns: list[str]) -> bool:
    return {"layername", "execstatus", "layertype", "realtime_ms"} <= set(columns)


def read_counters(sheet: Sheet) -> Report:
    """A detailed report has a block for each request; a layer gets its median over them."""
    decimals, times, finished = Decimals(sheet), defaultdict(list), False
    for line, row in sheet.rows():
        finished = row["layername"].casefold() == "total" and not row["execstatus"]
        try:
            if not finished and (spent := decimals.milliseconds(row["realtime_ms"], 1.0, line)):
                times[row["layername"], row["layertype"].casefold()].append(spent)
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
    return Report(sheet.path, OPENVINO, layers=layers)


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
    if not (found := fields.get("latency_ms") or fields.get("latency_50_percentile_ms")):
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
    return Report(path, OPENVINO, calls_ms, batch=count("batch_size"), requests=requests, model=model)
