"""A search's networks as its result names them, and `result.json`."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import dacite

from hwprof.errors import InputError, require_known_version
from hwprof.nas.objectives import ENERGIES
from hwprof.nas.results.journal import Journal, Trial
from hwprof.nas.results.result import Network, SearchResult
from hwprof.writing import replacing

FORMAT_VERSION = 1
_FILE_NAME = "result.json"


def candidates_of(journal: Journal) -> list[Trial]:
    return [trial for trial in journal.of(Trial) if not trial.final]


def describe(trials: Iterable[Trial], journal: Journal) -> list[Network]:
    networks, measured_ms = [], journal.measured_ms
    for trial in trials:
        costs, path = (trial.latency_ms, trial.macs, trial.parameters), str(journal.folder / trial.onnx)
        about = measured_ms.get(trial.onnx), trial.details, _spread(trial, journal)
        networks.append(Network(trial.architecture, trial.accuracy, *costs, path, *about))
    return networks


def read_result(folder: Path) -> SearchResult | None:
    """None if the search has never finished."""
    if not (path := folder / _FILE_NAME).exists():
        return None
    try:
        document = json.loads(path.read_bytes())
        require_known_version(document.pop("version"), FORMAT_VERSION, path)
        if document["energy"] not in ENERGIES:
            raise ValueError("an unknown energy")
        return dacite.from_dict(SearchResult, document, dacite.Config(cast=[tuple]))
    except (AttributeError, LookupError, OSError, TypeError, ValueError, dacite.DaciteError) as error:
        raise InputError(f"{path} is damaged. Delete it, or run that search again with --run to write it.") from error


def write_result(result: SearchResult, folder: Path) -> None:
    with replacing(folder / _FILE_NAME) as draft:
        draft.write_text(json.dumps({"version": FORMAT_VERSION, **asdict(result)}, indent=1), encoding="utf-8")


def _spread(trial: Trial, journal: Journal) -> float | None:
    if not trial.final:
        return None
    seeds = [t.accuracy for t in journal.of(Trial) if t.final and t.architecture == trial.architecture]
    return statistics.stdev(seeds) if len(seeds) > 1 else None
