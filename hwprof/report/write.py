"""`write_report`, which gathers a work folder, and predictions for some models, into one page."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hwprof.budget import Progress, no_progress
from hwprof.data.outputs import Outputs
from hwprof.data.table import open_table
from hwprof.data.workdir import PathLike, Workdir, as_paths
from hwprof.errors import HwprofError, InputError
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.sizes import GivenShapes, GivenValues, as_options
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
# The share of the progress bar that predicting the models fills. Drawing has the rest.
_MODELS_PROGRESS_SHARE = 0.5


@dataclass(frozen=True)
class Reported:
    """What `write_report` put on its page.

    Attributes:
        out: The path of the page.
        profiles: The names of the profiles that it shows.
        models: The models that it shows, as they were named.
        searches: The names of the searches that it shows, newest first.
        errors: For each model that could not be read, the reason.
        warnings: What was left out of the work folder and why, and which predictors are out of date.
    """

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
    shapes: GivenShapes | None = None,
    values: GivenValues | None = None,
    overwrite: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> Reported:
    """Writes one HTML file, which needs no network, on the work folder's devices and searches and on some models.

    A damaged part of the work folder, or a model that cannot be read, is named on the page and left out.

    Args:
        out: The file to write. Its name must end in `.html` or `.htm`.
        models: ONNX files or names of built-in networks, to predict on each device that has a predictor.
        devices: Profiles, starters or predictor files, to show in place of all the work folder's profiles.
        shapes: The shapes of the models' inputs, by name, where a model leaves them open.
        values: The values of the inputs on which a size or a branch depends, by name.
        overwrite: Replaces `out` even if it is not an unedited earlier report.
        workdir: The work folder. Default: `$HWPROF_WORKDIR`, or `./hwprof-work`.
        progress: Is called with the fraction done and a line of status.

    Returns:
        The names of what the page shows, and of what it leaves out.

    Raises:
        InputError: If `out` may not be written, one of `devices` cannot be read, there is nothing to report, or there
            are models but no predictor.
    """
    path = Path(out)
    folder = Workdir(workdir)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} is not the name of a web page. Give --out a name ending in .html.")
    models = as_paths(models)
    devices = as_paths(devices)
    outputs = Outputs("report", [*models, *devices], folder, overwrite)
    outputs.check(out)

    progress(0, "reading the work folder")
    warnings: list[str] = []
    profiles = _profile_sections(folder, devices, warnings)
    searches = _search_sections(folder, warnings)
    if not (profiles or searches):
        cure = "Run `hwprof collect` or `hwprof import`, or name a predictor with --device."
        raise InputError(" ".join([*warnings, f"{folder.root} holds nothing to report. {cure}"]))
    rows = _model_rows(list(map(str, models)), shapes or {}, values or {}, profiles, progress)

    progress(_MODELS_PROGRESS_SHARE, "drawing")
    page = render(profiles, rows, searches, warnings)
    with outputs.writing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    stale = [f"{section.profile.name}: {warning}" for section in profiles for warning in section.stale]
    return Reported(
        out=str(path),
        profiles=[section.profile.name for section in profiles],
        models=[row.name for row in rows if not row.error],
        searches=[section.name for section in searches],
        errors={row.name: row.error for row in rows if row.error},
        warnings=warnings + stale,
    )


@contextmanager
def _errors_as_warnings(warnings: list[str]) -> Iterator[None]:
    try:
        yield
    except HwprofError as error:
        warnings.append(str(error))


def _profile_sections(folder: Workdir, devices: Sequence[PathLike], warnings: list[str]) -> list[ProfileSection]:
    """Returns a section for each of `devices` or, without any, for each profile. It adds what fails to `warnings`."""
    if devices:
        predictors = [folder.choose_predictor(device) for device in devices]
    else:
        predictors = [folder.predictor(name) for name in folder.fitted()]
    # By the path that the profile's predictor has, or would have.
    sections: dict[Path, ProfileSection] = {}
    if folder.table.exists():
        with _errors_as_warnings(warnings), open_table(folder.table) as table:
            for profile in table.profiles():
                path = folder.predictor(profile.name)
                if path in predictors or not devices:
                    sections[path] = ProfileSection(profile, table.run_summaries(profile.name))
    for path in predictors:
        try:
            parameters = read_predictor(path)
        except InputError as error:
            if devices:
                raise
            warnings.append(str(error))
            continue
        section = sections.setdefault(path, ProfileSection(parameters.profile))
        section.latency_model = LatencyModel(parameters)
        section.stale = staleness_warnings(parameters, path, folder)
        if section.runs:
            with _errors_as_warnings(warnings):
                section.comparison = read_comparison(folder.comparison(section.profile.name))
    return list(sections.values())


def _search_sections(folder: Workdir, warnings: list[str]) -> list[SearchSection]:
    """Returns a section for each of the newest searches. It adds what is left out to `warnings`."""
    journals = sorted(folder.searches.glob(f"*/{FILE_NAME}"), key=lambda path: -path.stat().st_mtime)
    if len(journals) > _MOST_SEARCHES:
        warnings.append(f"Only the newest {_MOST_SEARCHES} of the {len(journals)} searches are shown.")
    sections = []
    for journal in journals[:_MOST_SEARCHES]:
        with _errors_as_warnings(warnings):
            sections.append(search_section(journal.parent))
    return sections


def _model_rows(
    names: Sequence[str],
    shapes: GivenShapes,
    values: GivenValues,
    profiles: Sequence[ProfileSection],
    progress: Progress,
) -> list[ModelRow]:
    """Predicts each model once on every profile that has a predictor."""
    fitted = [section for section in profiles if section.latency_model]
    if names and not fitted:
        raise InputError("There is no predictor for the models. Run `hwprof fit`, or name one with --device.")
    rows: list[ModelRow] = []
    for name in dict.fromkeys(names):
        progress(_MODELS_PROGRESS_SHARE * len(rows) / len(names), name)
        rows.append(_model_row(name, shapes, values, fitted))
    return rows


def _model_row(name: str, shapes: GivenShapes, values: GivenValues, fitted: Sequence[ProfileSection]) -> ModelRow:
    try:
        imported = from_onnx(open_named(Path(name), shapes), shapes, values, allow_tail=True)
    except InputError as error:
        return ModelRow(name, error=str(error))
    graph = imported.graph
    answers: list[Prediction | str] = []
    for section in fitted:
        assert section.latency_model
        notes = [*section.stale, *imported.notes]
        try:
            answers.append(section.latency_model.predict(graph, name, notes, as_options(shapes, values), imported.tail))
        except InputError as error:  # Such as a quantised model on a float profile.
            answers.append(str(error))
    return ModelRow(name, macs=graph.macs, parameters=graph.learned_parameters, answers=answers)
