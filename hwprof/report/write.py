"""`write_report`, which gathers a work folder, and predictions for some models, into one page."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hwprof.budget import Progress, no_progress
from hwprof.data.outputs import Outputs
from hwprof.data.table import open_table
from hwprof.data.workdir import PathLike, Workdir, as_paths
from hwprof.errors import HwprofError, InputError
from hwprof.graph.given import GivenModel, GivenModels, named_models
from hwprof.graph.sizes import GivenShapes, GivenValues
from hwprof.nas.results.journal import FILE_NAME
from hwprof.predictors.fit.saved_scores import read_comparison
from hwprof.predictors.gate import Gate
from hwprof.predictors.predict import TargetOpener, open_baseline, predict_on
from hwprof.report.models import ModelsSection
from hwprof.report.page import render
from hwprof.report.profiles import ProfileSection
from hwprof.report.searches import SearchSection, search_section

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
    models: GivenModels = (),
    *,
    devices: Iterable[PathLike] = (),
    example: Any = None,
    shapes: GivenShapes | None = None,
    values: GivenValues | None = None,
    paired: bool = False,
    max_latency_ms: float | None = None,
    baseline: GivenModel | None = None,
    baseline_device: PathLike | None = None,
    overwrite: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> Reported:
    """Writes one HTML file, which needs no network, on the work folder's devices and searches and on some models.

    A damaged part of the work folder, or a model that cannot be read, is named on the page and left out.

    Args:
        out: The file to write. Its name must end in `.html` or `.htm`.
        models: Models, as for `predict`, to predict on each device that has a predictor.
        devices: Profiles, starters or predictor files, to show in place of all the work folder's profiles.
        example: The inputs with which a PyTorch module is exported.
        shapes, values, paired: The models' sizes and settings, as for `predict`.
        max_latency_ms: A limit, which the chart and the table mark.
        baseline: A model to compare each with.
        baseline_device: The baseline's predictor. Default: that of the model beside it.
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
    named = named_models(models, example)
    devices = as_paths(devices)
    gate = Gate(max_latency_ms)
    opener = TargetOpener(folder, [*(devices or folder.fitted()), *filter(None, [baseline_device])])
    compared = open_baseline(baseline, baseline_device, example, opener)
    if not named and (compared or gate.has_limit):
        raise InputError("--max-latency and --baseline are for the models on the page. Name at least one.")
    inputs = [model.path for model in (*named, *([compared.model] if compared else [])) if model.path]
    outputs = Outputs("report", [*inputs, *devices], folder, overwrite)
    outputs.check(out)

    progress(0, "reading the work folder")
    warnings: list[str] = []
    profiles = _profile_sections(folder, devices, opener, warnings)
    searches = _search_sections(folder, warnings)
    if not (profiles or searches):
        cure = "Run `hwprof collect` or `hwprof import`, or name a predictor with --device."
        raise InputError(" ".join([*warnings, f"{folder.root} holds nothing to report. {cure}"]))
    targets = [section.target for section in profiles if section.target]
    if named and not targets:
        raise InputError("There is no predictor for the models. Run `hwprof fit`, or name one with --device.")
    results = predict_on(
        targets,
        named,
        shapes or {},
        values or {},
        paired=paired,
        gate=gate,
        baseline=compared,
        progress=lambda done, status: progress(_MODELS_PROGRESS_SHARE * done, status),
    )
    section = ModelsSection(results, targets, max_latency_ms)

    progress(_MODELS_PROGRESS_SHARE, "drawing")
    page = render(profiles, section, searches, warnings)
    with outputs.writing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    stale = [f"{target.name}: {warning}" for target in targets for warning in target.warnings]
    return Reported(
        out=str(path),
        profiles=[profile.name for profile in profiles],
        models=section.names,
        searches=[search.name for search in searches],
        errors=section.errors,
        warnings=warnings + stale,
    )


@contextmanager
def _errors_as_warnings(warnings: list[str]) -> Iterator[None]:
    try:
        yield
    except HwprofError as error:
        warnings.append(str(error))


def _profile_sections(
    folder: Workdir, devices: Sequence[PathLike], opener: TargetOpener, warnings: list[str]
) -> list[ProfileSection]:
    """Returns a section for each of `devices` or, without any, for each profile. It adds what fails to `warnings`."""
    if devices:
        predictors = {folder.choose_predictor(device): device for device in devices}
    else:
        predictors = {folder.predictor(name): name for name in folder.fitted()}
    # By the path that the profile's predictor has, or would have.
    sections: dict[Path, ProfileSection] = {}
    if folder.table.exists():
        with _errors_as_warnings(warnings), open_table(folder.table) as table:
            for profile in table.profiles():
                path = folder.predictor(profile.name)
                if path in predictors or not devices:
                    sections[path] = ProfileSection(profile, table.run_summaries(profile.name))
    for path, device in predictors.items():
        try:
            target = opener.open(device)
        except InputError as error:
            if devices:
                raise
            warnings.append(str(error))
            continue
        if any(section.target is target for section in sections.values()):
            continue
        section = sections.setdefault(path, ProfileSection(target.latency_model.parameters.profile))
        section.target = target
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
