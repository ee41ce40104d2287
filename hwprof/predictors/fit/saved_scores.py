"""The file in which `fit` keeps its scores, and a sample of the held-out points, for `report`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hwprof.documents import DAMAGE, decode
from hwprof.errors import InputError, require_known_version
from hwprof.predictors.fit.metrics import Scores
from hwprof.predictors.fit.networks.confounding import Confounded
from hwprof.predictors.fit.result import FitArtifacts, Fitted, Panels
from hwprof.writing import replacing

FORMAT_VERSION = 1
_MOST_POINTS_PER_PANEL = 1000


@dataclass(frozen=True)
class Comparison:
    """A fit's comparison of the regressors, as the report shows it.

    Attributes:
        source: Where the rows came from.
        best: The regressor that the predictor uses.
        networks: The number of whole networks that were used.
        scores: The scores by regressor, which end with the MAC line's.
        noise_floor: What a perfect predictor would score.
        warnings: The fit's warnings, and one for each group of confounded kinds.
        panels: The held-out networks, in the order of `scores`.
        kernel_panels: The best regressor's held-out kernels, by kind.
    """

    source: str
    best: str
    networks: int
    scores: dict[str, Scores]
    noise_floor: Scores | None
    warnings: list[str]
    panels: Panels
    kernel_panels: Panels


def save_comparison(artifacts: FitArtifacts, path: Path) -> None:
    """Writes the fields of the fit's summary, with a version and the panels beside them."""
    document = {
        "version": FORMAT_VERSION,
        **asdict(artifacts.summary),
        "panels": _encode_panels(artifacts.network_panels),
        "kernel_panels": _encode_panels(artifacts.kernel_panels),
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(document))


def read_comparison(path: Path) -> Comparison:
    """Returns what `save_comparison` wrote.

    Raises:
        InputError: If the file is missing, damaged, or from a newer hwprof.
    """
    try:
        document = json.loads(path.read_bytes())
        require_known_version(document.pop("version"), FORMAT_VERSION, path)
        panels = _decode_panels(document.pop("panels"))
        kernel_panels = _decode_panels(document.pop("kernel_panels"))
        summary = decode(Fitted, document)
    except (OSError, *DAMAGE) as error:
        raise InputError(f"{path} is missing or damaged. Run `hwprof fit` to make it again.") from error
    return Comparison(
        source=summary.source,
        best=summary.best,
        networks=summary.networks,
        scores={scores.name: scores for scores in (*summary.regressors, summary.mac_line)},
        noise_floor=summary.noise_floor,
        warnings=[*summary.warnings, *map(_confounding_warning, summary.confounded)],
        panels=panels,
        kernel_panels=kernel_panels,
    )


def _encode_panels(panels: Panels) -> dict[str, list[list[float]]]:
    return {label: [_thinned(measured), _thinned(predicted)] for label, (measured, predicted) in panels.items()}


def _thinned(times_ms: np.ndarray) -> list[float]:
    """Returns evenly spaced ones of the times, to four significant digits."""
    step = len(times_ms) // _MOST_POINTS_PER_PANEL + 1
    return [float(f"{time_ms:.4g}") for time_ms in times_ms[::step]]


def _decode_panels(stored: Any) -> Panels:
    panels = {}
    for label, points in decode(dict[str, tuple[list[float], list[float]]], stored).items():
        measured, predicted = np.array(points)  # Refuses lists of different lengths.
        if not 0 < measured.min() <= measured.max() < np.inf:
            raise ValueError("a time is not positive")
        panels[label] = measured, predicted
    return panels


def _confounding_warning(group: Confounded) -> str:
    kinds = ", ".join(group.kinds)
    return f"The data cannot tell apart the costs of {kinds}, so their part of a breakdown is a guess."
