"""Fills the report's template. Everything that came from a user's file is escaped."""

import base64
import hashlib
import re
from collections.abc import Sequence
from datetime import date
from importlib.metadata import version
from pathlib import Path

import jinja2
from markupsafe import Markup

from hwprof.data.records import TIMED
from hwprof.predictors import tables
from hwprof.report.channels import SIDE
from hwprof.report.models import ModelsSection
from hwprof.report.profiles import ProfileSection
from hwprof.report.searches import SearchSection
from hwprof.units import megabytes, milliseconds, short_count

_TEMPLATES = Path(__file__).parent / "templates"


def render(
    profiles: Sequence[ProfileSection],
    models: ModelsSection,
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
    templates.filters |= {
        "ms": milliseconds,
        "count": short_count,
        "megabytes": megabytes,
        "file_name": lambda path: Path(path).name,
        "breakable": _breakable,
    }
    templates.tests["timed"] = lambda source: source in TIMED
    script = (_TEMPLATES / "sort.js").read_text(encoding="utf-8")
    # The page's content security policy lets only the script with this hash run.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return templates.get_template("report.html.j2").render(
        profiles=profiles,
        models=models,
        searches=searches,
        warnings=warnings,
        tables=tables,
        side=SIDE,
        made=f"{date.today():%Y-%m-%d}, by hwprof {version('hwprof')}",
        script=script,
        script_hash=script_hash,
    )


def _breakable(name: str) -> Markup:
    """Returns a name as HTML whose lines may break after a separator, and so seldom inside a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[/_.,+])(?=\D)", name))
