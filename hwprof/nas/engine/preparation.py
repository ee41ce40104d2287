"""What a search does before its first training: it reads its inputs, finds its start and opens its journal."""

import hashlib
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hwprof.budget import Budget, Progress
from hwprof.data.workdir import Workdir
from hwprof.errors import InputError
from hwprof.nas.engine.options import SearchOptions
from hwprof.nas.engine.start import Starts
from hwprof.nas.limits import Costs, costs_for
from hwprof.nas.results.journal import FILE_NAME, PREDICTOR_NAME, Journal, Measured, Trial, open_journal, read_journal
from hwprof.nas.tasks.base import Task
from hwprof.nas.tasks.deployment import Deployment
from hwprof.predictors.file import read_predictor
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.staleness import staleness_warnings
from hwprof.writing import replacing, unwritable

_CHECKSUM_DIGITS = 8
_SAME_LATENCY_TOLERANCE = 0.05


@dataclass(frozen=True)
class PreparedSearch:
    """A search whose predictor and data have been read. Nothing of it has been written yet.

    Attributes:
        predictor_bytes: The content of the file that `latency_model` was read from.
        predictor_warnings: The signs that the predictor is stale.
        starts: The candidates to start from. There are none if nothing meets the limits.
        candidates_needed: About how many candidates the strategy needs, or 0 where that is not known.
    """

    options: SearchOptions
    latency_model: LatencyModel
    predictor_bytes: bytes
    predictor_warnings: list[str]
    task: Task[Any]
    deployment: Deployment[Any]
    costs: Costs[Any]
    starts: Starts[Any]
    candidates_needed: int


def prepare_search(options: SearchOptions, work: Workdir, clock: Budget, progress: Progress) -> PreparedSearch:
    """Reads the predictor and the task's data, and finds the candidates to start from."""
    predictor_path = work.choose_predictor(options.device)
    latency_model = LatencyModel(read_predictor(predictor_path))
    predictor_bytes = predictor_path.read_bytes()
    predictor_warnings = staleness_warnings(latency_model.parameters, predictor_path, work)
    progress(clock.fraction, "preparing the search")
    task = options.task_kind.load(latency_model.parameters.profile, stored_settings(work, options.run))
    deployment = task.deployment(latency_model, _checksum(predictor_bytes), is_remote=bool(options.host))
    progress(clock.fraction, "predicting the first candidates")
    costs = costs_for(task, deployment, options.limits)
    starts = options.stages.starts(task, costs, clock)
    return PreparedSearch(
        options=options,
        latency_model=latency_model,
        predictor_bytes=predictor_bytes,
        predictor_warnings=predictor_warnings,
        task=task,
        deployment=deployment,
        costs=costs,
        starts=starts,
        candidates_needed=options.stages.candidates_needed(task, costs) if starts.candidates else 0,
    )


@contextmanager
def open_search_journal(prepared: PreparedSearch, work: Workdir) -> Iterator[Journal]:
    """Opens the journal of the named search, or of a new one, and puts a copy of the predictor beside it."""
    settings = _settings(prepared)
    updates = _updates(prepared)
    run = prepared.options.run
    folder = work.searches / run if run else _new_folder(work)
    with open_journal(folder, settings, updates) as journal:
        # A later `fit` must not leave the search without its predictor.
        with replacing(folder / PREDICTOR_NAME) as draft:
            draft.write_bytes(prepared.predictor_bytes)
        _update_latencies(journal, prepared)
        yield journal


def stored_settings(work: Workdir, run: str | None) -> dict[str, Any]:
    """Returns the settings of the search of this name. There are none unless it has trained something."""
    if run is None or not (work.searches / run / FILE_NAME).exists():
        return {}
    journal = read_journal(work.searches / run)
    return journal.settings if journal.of(Trial) else {}


def _update_latencies(journal: Journal, prepared: PreparedSearch) -> None:
    """Gives the trials in memory their present latencies, and forgets the measurements of those that had far others.

    The host's share changes with the machine, and a journal may come from a release that left it out. Such a journal
    lacks one of the task's settings.
    """
    is_of_earlier_release = not prepared.task.settings.keys() <= journal.settings.keys()
    space = prepared.task.space
    outdated = set()
    for index, entry in enumerate(journal.entries):
        if isinstance(entry, Trial):
            latency_ms = prepared.costs.of(space.parse(entry.architecture)).latency_ms
            journal.entries[index] = replace(entry, latency_ms=latency_ms)
            is_same = math.isclose(latency_ms, entry.latency_ms, rel_tol=_SAME_LATENCY_TOLERANCE)
            if is_of_earlier_release or not is_same:
                outdated.add(entry.onnx)
    journal.entries = [
        entry for entry in journal.entries if not (isinstance(entry, Measured) and entry.onnx in outdated)
    ]


def _checksum(predictor_bytes: bytes) -> str:
    return hashlib.sha256(predictor_bytes).hexdigest()[:_CHECKSUM_DIGITS]


def _settings(prepared: PreparedSearch) -> dict[str, Any]:
    """Returns all that must stay the same for the search to be resumed, by the names that messages use."""
    options = prepared.options
    gate = options.limits.gate
    fitted = prepared.latency_model.parameters
    return {
        "--space": options.task_kind.name,
        "--strategy": options.stages.strategy,
        "--energy": options.stages.energy,
        "--seed": options.stages.seed,
        "--max-latency": gate.max_latency_ms,
        "--max-params": options.limits.parameters,
        "--max-macs": options.limits.macs,
        "--safe": gate.safe,
        "--force": gate.allow_unknown,
        "--updates": options.updates,
        "--from-scratch": options.from_scratch or None,
        **prepared.task.settings,
        "the predictor": f"{fitted.profile.name} {_checksum(prepared.predictor_bytes)}",
        "source": fitted.source,
    }


def _updates(prepared: PreparedSearch) -> int:
    """Returns the length of a candidate's training, and refuses a budget that the first one alone would exceed."""
    options = prepared.options
    task = prepared.task
    start = options.stages.typical_start(task, prepared.costs, prepared.starts)
    updates = options.updates or options.stages.updates(task, start, prepared.candidates_needed, options.speed_up)
    if task.trains:
        first_updates = updates * task.first_length if options.transfers else updates
        first_s = task.nominal_seconds(start, first_updates, False)
        if first_s > options.stages.seconds:
            cure = "Raise --budget, or lower --updates" if options.updates else "Raise --budget"
            raise InputError(f"One candidate takes about {first_s:.0f} s. {cure}.")
    return updates


def _new_folder(work: Workdir) -> Path:
    """Makes a folder that is named for the time. Making it claims the name among searches that start together."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    count = 0
    while True:
        folder = work.searches / (f"{stamp}-{count}" if count else stamp)
        try:
            folder.mkdir(parents=True)
            return folder
        except OSError as error:
            if not folder.is_dir():
                raise unwritable(work.searches, error) from error
        count += 1
