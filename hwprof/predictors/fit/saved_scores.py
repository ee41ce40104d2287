"""What `fit` found, kept for `report`: the scores, and a sample of the held-out points."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hwprof.errors import InputError, require_known_version
from hwprof.predictors.fit.metrics import Scores
from hwprof.predictors.fit.result import Outcome, Panels
from hwprof.writing import replacing

FORMAT_VERSION = 1
_MOST_POINTS = 1000


@dataclass(frozen=True)
class Comparison:
    """`scores` and `panels` are by regressor, and end with the MAC line. `kernel_panels` are the best one's."""

    source: str
    best: str
    networks: int
    scores: dict[str, Scores]
    noise_floor: Scores | None
    warnings: list[str]
    panels: Panels
    kernel_panels: Panels


def save_comparison(outcome: Outcome, path: Path) -> None:
    panels = {"panels": _sampled(outcome.network_panels), "kernel_panels": _sampled(outcome.kernel_panels)}
    with replacing(path) as draft:
        draft.write_text(json.dumps({"version": FORMAT_VERSION, **asdict(outcome.fitted), **panels}))


def read_comparison(path: Path) -> Comparison:
    try:
        document = json.loads(path.read_bytes())
        require_known_version(document["version"], FORMAT_VERSION, path)
        return Comparison(
            str(document["source"]),
            str(document["best"]),
            int(document["networks"]),
            {str(entry["name"]): _scores(entry) for entry in (*document["regressors"], document["mac_line"])},
            document["noise_floor"] and _scores(document["noise_floor"]),
            [*map(str, document["warnings"]), *map(_confounded, document["confounded"])],
            _panels(document["panels"]),
            _panels(document["kernel_panels"]),
        )
    except (AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged. Run `hwprof fit` to make it again.") from error


def _sampled(panels: Panels) -> dict[str, list[list[float]]]:
    return {
        label: [[float(f"{ms:.4g}") for ms in side[:: len(side) // _MOST_POINTS + 1]] for side in sides]
        for label, sides in panels.items()
    }


def _confounded(group: dict[str, Any]) -> str:
    kinds = ", ".join(group["kinds"])
    return f"The data cannot tell apart the costs of {kinds}, so their part of a breakdown is a guess."


def _scores(entry: dict[str, Any]) -> Scores:
    return Scores(*(float(entry[name]) for name in ("r2", "mse", "mape", "within_10")))


def _panels(entries: dict[str, Any]) -> Panels:
    arrays = {label: np.array(sides, float) for label, sides in entries.items()}
    if not all(sides.ndim == 2 and 0 < sides[0].min() <= sides[0].max() < np.inf for sides in arrays.values()):
        raise ValueError("a time is not positive")
    return {label: (measured, predicted) for label, (measured, predicted) in arrays.items()}
