"""`report`: gathers a work folder, and predictions for some models, into one page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hwprof.budget import Progress, no_progress
from hwprof.data.outputs import Outputs
from hwprof.data.table import open_table
from hwprof.data.workdir import PathLike, Workdir, as_paths
from hwprof.errors import HwprofError, InputError
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.ops import Shape
from hwprof.nas.results.journal import FILE_NAME
from hwprof.predictors.file import read_predictor
from hwprof.predictors.fit.saved_scores import read_comparison
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.prediction import Prediction
from hwprof.predictors.staleness import staleness_warnings
from hwprof.report.page import ModelRow, render
from hwprof.report.profiles import ProfileSection
from hwprof.report.searches import SearchSection, search_section
from hwprof.zoo.named import open_named

_MOST_SEARCHES = 30


@dataclass(frozen=True)
class Reported:
    """The names of what the page shows. `errors` has the reason for each model that could not be read."""

    out: str
    profiles: list[str]
    models: list[str]
    searches: list[str]
    errors: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def write_report(
    out: PathLike,
    models: Iterable[PathLike] = (),
    *,
    devices: Iterable[PathLike] = (),
    shapes: Mapping[str, Shape] | None = None,
    overwrite: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> Reported:
    """Writes one HTML file that needs no network. A damaged part of the work folder is named there, and left out.

    `devices` are profiles, starters or predictor files, to show in place of all the work folder's profiles.
    """
    path, folder, warnings = Path(out), Workdir(workdir), list[str]()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} is not the name of a web page. Give --out a name ending in .html.")
    models, devices = as_paths(models), as_paths(devices)
    outputs = Outputs("report", [*models, *devices], folder, overwrite)
    outputs.check(out)
    progress(0, "reading the work folder")
    profiles, searches = _profiles(folder, devices, warnings), _searches(folder, warnings)
    if not (profiles or searches):
        cure = "Run `hwprof collect` or `hwprof import`, or name a predictor with --device."
        raise InputError(" ".join([*warnings, f"{folder.root} holds nothing to report. {cure}"]))
    fitted, names = [section for section in profiles if section.latency_model], list(map(str, models))
    if names and not fitted:
        raise InputError("There is no predictor for the models. Run `hwprof fit`, or name one with --device.")
    rows: list[ModelRow] = []
    for name in dict.fromkeys(names):
        progress(0.5 * len(rows) / len(names), name)
        rows.append(_model_row(name, shapes or {}, fitted))
    progress(0.5, "drawing")
    page = render(profiles, rows, searches, warnings)
    with outputs.writing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return Reported(
        str(path),
        [section.profile.name for section in profiles],
        [row.name for row in rows if not row.error],
        [section.name for section in searches],
        {row.name: row.error for row in rows if row.error},
        warnings + [f"{section.profile.name}: {warning}" for section in profiles for warning in section.stale],
    )


@contextmanager
def _noting(warnings: list[str]) -> Iterator[None]:
    try:
        yield
    except HwprofError as error:
        warnings.append(str(error))


def _profiles(folder: Workdir, devices: Sequence[PathLike], warnings: list[str]) -> list[ProfileSection]:
    sections: dict[Path, ProfileSection] = {}
    paths = [folder.choose_predictor(device) for device in devices] or list(map(folder.predictor, folder.fitted()))
    if folder.table.exists():
        with _noting(warnings), open_table(folder.table) as table:
            for profile in table.profiles():
                if (path := folder.predictor(profile.name)) in paths or not devices:
                    sections[path] = ProfileSection(profile, table.run_summaries(profile.name))
    for path in paths:
        try:
            parameters = read_predictor(path)
        except InputError as error:
            if devices:
                raise
            warnings.append(str(error))
            continue
        section = sections.setdefault(path, ProfileSection(parameters.profile))
        section.latency_model, section.stale = LatencyModel(parameters), staleness_warnings(parameters, path, folder)
        if section.runs:
            with _noting(warnings):
                section.comparison = read_comparison(folder.comparison(section.profile.name))
    return list(sections.values())


def _searches(folder: Workdir, warnings: list[str]) -> list[SearchSection]:
    journals = sorted(folder.searches.glob(f"*/{FILE_NAME}"), key=lambda path: -path.stat().st_mtime)
    if len(journals) > _MOST_SEARCHES:
        warnings.append(f"Only the newest {_MOST_SEARCHES} of the {len(journals)} searches are shown.")
    sections = []
    for journal in journals[:_MOST_SEARCHES]:
        with _noting(warnings):
            sections.append(search_section(journal.parent))
    return sections


def _model_row(name: str, shapes: Mapping[str, Shape], fitted: Sequence[ProfileSection]) -> ModelRow:
    try:
        imported = from_onnx(open_named(Path(name), shapes), shapes)
    except InputError as error:
        return ModelRow(name, error=str(error))
    answers: list[Prediction | str] = []
    for section in fitted:
        assert section.latency_model
        try:
            answers.append(
                section.latency_model.predict(imported.graph, name, [*section.stale, *imported.notes], shapes)
            )
        except InputError as error:  # Such as a quantised model on a float profile.
            answers.append(str(error))
    return ModelRow(name, imported.graph.macs, imported.graph.learned_parameters, answers)
