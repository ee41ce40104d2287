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
_COUNT_SUFFIXES = {"G": 1e9, "M": 1e6, "k": 1e3}


@dataclass(frozen=True)
class ModelRow:
    """What the report shows of one model.

    Attributes:
        name: The model, as the user named it.
        macs: Its multiply-adds.
        parameters: Its learned parameters.
        answers: A prediction, or the reason for none, from each profile that has a predictor.
        error: Why it could not be read, if it could not.
    """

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
    """Returns the page's HTML. The sections draw their plots when the template asks for them."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"ms": milliseconds, "count": _short_count, "file_name": lambda path: Path(path).name}
    templates.tests["timed"] = lambda source: source in TIMED
    script = (_TEMPLATES / "sort.js").read_text(encoding="utf-8")
    # The page's content security policy lets only the script with this hash run.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return templates.get_template("report.html.j2").render(
        profiles=profiles,
        models=models,
        searches=searches,
        warnings=warnings,
        side=SIDE,
        made=f"{date.today():%Y-%m-%d}, by hwprof {version('hwprof')}",
        script=script,
        script_hash=script_hash,
    )


def _short_count(value: float) -> str:
    """Returns a count in four figures, like 91.15M."""
    for suffix, unit in _COUNT_SUFFIXES.items():
        if value >= unit:
            return f"{value / unit:.4g}{suffix}"
    return f"{value:.4g}"
