"""Fills the report's template. Everything that came from a user's file is escaped."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from importlib.metadata import version
from pathlib import Path

import jinja2

from hwprof.data.records import TIMED
from hwprof.predictors.prediction import Prediction
from hwprof.report.channels import SIDE
from hwprof.report.profiles import ProfileSection
from hwprof.report.searches import SearchSection
from hwprof.units import milliseconds

_TEMPLATES = Path(__file__).parent / "templates"


@dataclass(frozen=True)
class ModelRow:
    """`answers` has a prediction, or the reason for none, from each profile that has a predictor."""

    name: str
    macs: int = 0
    parameters: int = 0
    answers: list[Prediction | str] = field(default_factory=list)
    error: str = ""


def render(
    profiles: Sequence[ProfileSection],
    models: Sequence[ModelRow],
    searches: Sequence[SearchSection],
    warnings: Sequence[str],
) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"ms": milliseconds, "count": _count, "file_name": lambda path: Path(path).name}
    templates.tests["timed"] = TIMED.__contains__
    script = (_TEMPLATES / "sort.js").read_text(encoding="utf-8")
    return templates.get_template("report.html.j2").render(
        profiles=profiles,
        models=models,
        searches=searches,
        warnings=warnings,
        side=SIDE,
        made=f"{date.today():%Y-%m-%d}, by hwprof {version('hwprof')}",
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _count(value: float) -> str:
    unit, letter = next((pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= pair[0]), (1, ""))
    return f"{value / unit:.4g}{letter}"
