"""What programs may rely on: the names, arguments, flags and fields of results (the JSON keys) that the manual shows.

`public_api.txt` lists them. Released lines are never removed; `python tests/test_public_api.py` adds new ones.
"""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import pytest
from typer.main import get_command

import hwprof
from hwprof.cli import app

PROMISED = Path(__file__).with_name("public_api.txt")
ROOT = Path(__file__).parents[1]
MANUAL = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *(page for page in ROOT.glob("docs/**/*.md") if page.stem not in ("architecture", "contributing")),
]
FUNCTIONS = [
    *filter(inspect.isfunction, (getattr(hwprof, name) for name in hwprof.__all__)),
    hwprof.Predictor.predict,
    hwprof.Predictor.predict_many,
]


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


def dataclasses_in(annotation):
    if dataclasses.is_dataclass(annotation):
        yield annotation
    for part in typing.get_args(annotation):
        yield from dataclasses_in(part)


def public_lines():
    for name in hwprof.__all__:
        yield name
        value = getattr(hwprof, name)
        if inspect.isfunction(value):
            yield from arguments(name, value)
    # The other exported types are covered as the results of functions.
    for name in ("DeviceKind", "Prediction", "SearchSpace"):
        yield from fields(name, getattr(hwprof, name))
    for method in ("predict", "predict_many"):
        yield from arguments(f"Predictor.{method}", getattr(hwprof.Predictor, method))
    for name, command in get_command(app).commands.items():
        yield from (f"hwprof {name} {option}" for parameter in command.params for option in parameter.opts)


def documented_lines():
    """A line counts if the manual's code has each of its names. An argument may stand there as its flag."""
    code = " ".join(span for page in MANUAL for span in re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.DOTALL))
    words = set(re.findall(r"[\w-]+", code))

    def is_shown(name):
        flag = "--" + re.sub(r"_(ms|mhz)$", "", name).replace("_", "-")
        return bool({name, flag, flag.removesuffix("s")} & words)

    for line in public_lines():
        names = re.findall(r"[\w-]+", re.split(r" at | = | optional", line)[0])
        # Callers may pass any positional argument without naming it.
        if " at " in line or all(map(is_shown, names[1:] or names)):
            yield line


def test_nothing_promised_is_gone():
    assert set(PROMISED.read_text().splitlines()) <= set(public_lines())


def test_everything_that_the_manual_shows_is_promised():
    assert set(documented_lines()) <= set(PROMISED.read_text().splitlines())


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_a_public_function_documents_its_arguments_and_returns_exported_types(function):
    names = inspect.signature(function).parameters.keys() - {"self"}
    assert names <= set(re.findall(r"\w+", " ".join(re.findall(r"^ +([\w, ]+):", function.__doc__, re.MULTILINE))))
    for returned in dataclasses_in(typing.get_type_hints(function)["return"]):
        assert getattr(hwprof, returned.__name__) is returned


if __name__ == "__main__":
    PROMISED.write_text(
        "".join(f"{line}\n" for line in sorted({*PROMISED.read_text().splitlines(), *documented_lines()}))
    )
