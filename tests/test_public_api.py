"""What programs may rely on: names, arguments, flags, and the fields of results, which are also the JSON keys.

`public_api.txt` lists them. Released lines are never removed; `python tests/test_public_api.py` adds new ones.
"""

import dataclasses
import inspect
import typing
from pathlib import Path

from typer.main import get_command

import hwprof
from hwprof.cli import app

PROMISED = Path(__file__).with_name("public_api.txt")


def arguments(name, function):
    for place, (argument, about) in enumerate(inspect.signature(function).parameters.items()):
        where = "" if about.kind == about.KEYWORD_ONLY else f" at {place}"
        default = (
            "" if about.default is about.empty else " optional" if callable(about.default) else f" = {about.default!r}"
        )
        yield f"{name}({argument}{where}{default})"
    yield from fields(f"{name}()", typing.get_type_hints(function).get("return"))


def fields(name, kind):
    for part in typing.get_args(kind):
        yield from fields(name, part)
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            yield f"{name}.{field.name}"
            yield from fields(f"{name}.{field.name}", typing.get_type_hints(kind)[field.name])


def public_lines():
    for name in hwprof.__all__:
        yield name
        value = getattr(hwprof, name)
        yield from arguments(name, value) if inspect.isfunction(value) else fields(name, value)
    for method in ("predict", "predict_many"):
        yield from arguments(f"Predictor.{method}", getattr(hwprof.Predictor, method))
    for name, command in get_command(app).commands.items():
        yield from (f"hwprof {name} {option}" for parameter in command.params for option in parameter.opts)


def test_nothing_promised_is_gone_and_nothing_is_public_by_accident():
    assert set(PROMISED.read_text().splitlines()) == set(public_lines())


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in sorted({*PROMISED.read_text().splitlines(), *public_lines()})))
