"""Tells which format a file has, and reads it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hwprof.errors import InputError
from hwprof.git_lfs import refuse_lfs_pointer
from hwprof.importers.reports import benchmark_app
from hwprof.importers.reports import hls as hls_reports
from hwprof.importers.reports.attribution import join_reports
from hwprof.importers.reports.base import Report
from hwprof.importers.reports.json_profiles import read_json_profile
from hwprof.importers.source import Reading, Source
from hwprof.importers.tables import exports, latency_tables
from hwprof.importers.tables.sheet import find_sheet


def read_file(path: Path, reading: Reading) -> Source | Report:
    if path.suffix.lower() == ".json":
        return read_json_profile(path)
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path} is a model. Import a table that names it, or a report with --model {path}.")
    if sheet := find_sheet(path, exports.is_header):
        return exports.read_export(sheet)
    if sheet := find_sheet(path, benchmark_app.is_counters_header):
        return benchmark_app.read_counters(sheet)
    if sheet := find_sheet(path, latency_tables.is_header):
        return latency_tables.read_table(sheet, reading)
    if separator := benchmark_app.summary_separator(path):
        return benchmark_app.read_summary(path, separator)
    raise InputError(
        f"{path} has no header that hwprof knows. Name its columns model and latency_ms, or op and latency_ms for "
        "single operators. `hwprof import --help` lists the other formats."
    )


def read_files(paths: Sequence[Path], model: Path | None, reading: Reading) -> Iterator[Source]:
    """A model's report of calls and its report of layers become one record."""
    reports: dict[Path, list[Report]] = defaultdict(list)
    of_hls: dict[Path, list[Path]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        refuse_lfs_pointer(path)
        if path.suffix.lower() in hls_reports.SUFFIXES:
            of_hls[model or _model_beside(path)].append(path)
            continue
        content = read_file(path, reading)
        if isinstance(content, Source):
            yield content
        else:
            reports[model or _model_beside(path)].append(content)
    if model and not (reports or of_hls):
        raise InputError("--model is for a vendor's report, and none of the files is one. Leave it out.")
    for path, files in of_hls.items():
        yield hls_reports.join_hls_reports(files, path, reading)
    for path, found in reports.items():
        if len(named := {report.model for report in found if report.model}) > 1:
            raise InputError(f"The reports are of {len(named)} models, not all of {path}. Import each with its own.")
        for together in _by_run(found):
            yield join_reports(together, path, reading)


def _by_run(reports: list[Report]) -> list[list[Report]]:
    """Reports are of one run if they do not repeat each other: all of them, those of a folder, or those named alike."""
    groupings: list[Callable[[Path], object]] = [
        lambda path: None,
        lambda path: path.parent,
        lambda path: (path.parent, path.name.rsplit(".", 2)[0]),
    ]
    for key in groupings:
        groups = defaultdict(list)
        for report in reports:
            groups[report.runtime, key(report.path)].append(report)
        if all(sum(bool(r.calls_ms) for r in g) <= 1 and sum(bool(r.layers) for r in g) <= 1 for g in groups.values()):
            return list(groups.values())
    return [[report] for report in reports]


def _model_beside(report: Path) -> Path:
    """The model of `net.v2.counters.csv` is `net.v2.counters.onnx`, `net.v2.onnx` or `net.onnx`."""
    stem = Path(report.name)
    while stem.suffix:
        stem = stem.with_suffix("")
        if (model := report.with_name(f"{stem}.onnx")).is_file():
            return model
    raise InputError(f"{report} needs the model that was run. Name it with --model, or put {stem}.onnx beside it.")
