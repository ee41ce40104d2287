"""Turns a journal's trials into the networks of a result, and reads and writes `result.json`."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from hwprof.documents import DAMAGE, decode
from hwprof.errors import InputError, require_known_version
from hwprof.nas.objectives import ENERGIES
from hwprof.nas.results.journal import Journal, Trial
from hwprof.nas.results.result import Network, SearchResult
from hwprof.writing import replacing

FORMAT_VERSION = 1
_FILE_NAME = "result.json"


def candidates_of(journal: Journal) -> list[Trial]:
    """Returns the journal's trials without the finalists."""
    return [trial for trial in journal.of(Trial) if not trial.final]


def as_networks(trials: Iterable[Trial], journal: Journal) -> list[Network]:
    """Returns the trials as a result lists them, with the measurements and the other seeds that the journal has."""
    measured_ms = journal.measured_ms
    return [
        Network(
            architecture=trial.architecture,
            accuracy=trial.accuracy,
            latency_ms=trial.latency_ms,
            macs=trial.macs,
            parameters=trial.parameters,
            onnx=str(journal.folder / trial.onnx),
            measured_ms=measured_ms.get(trial.onnx),
            details=trial.details,
            spread=_spread(trial, journal),
        )
        for trial in trials
    ]


def read_result(folder: Path) -> SearchResult | None:
    """Returns the stored result of the search in `folder`, or None if it has never finished."""
    path = folder / _FILE_NAME
    if not path.exists():
        return None
    try:
        document = json.loads(path.read_bytes())
        require_known_version(document.pop("version"), FORMAT_VERSION, path)
        if document["energy"] not in ENERGIES:
            raise ValueError("an unknown energy")
        return decode(SearchResult, document)
    except (OSError, *DAMAGE) as error:
        raise InputError(f"{path} is damaged. Delete it, or run that search again with --run to write it.") from error


def write_result(result: SearchResult, folder: Path) -> None:
    """Stores the result in the search's folder."""
    with replacing(folder / _FILE_NAME) as draft:
        draft.write_text(json.dumps({"version": FORMAT_VERSION, **asdict(result)}, indent=1), encoding="utf-8")


def _spread(trial: Trial, journal: Journal) -> float | None:
    """Returns the standard deviation of a finalist's accuracy, if it was trained with several seeds."""
    if not trial.final:
        return None
    alike = [other for other in journal.of(Trial) if other.architecture == trial.architecture]
    accuracies = [other.accuracy for other in alike if other.final and other.updates == trial.updates]
    return statistics.stdev(accuracies) if len(accuracies) > 1 else None
