"""Decoding stored JSON into dataclasses."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import pytest

from hwprof.documents import DAMAGE, decode


@dataclass(frozen=True)
class Part:
    size: int
    share: float = 0.5


@dataclass(frozen=True)
class Whole:
    name: str
    parts: list[Part]
    spare: Part | None = None
    flags: Mapping[str, bool] = field(default_factory=dict)
    shape: tuple[int, ...] = ()
    pair: tuple[str, float] = ("", 0.0)
    notes: dict[str, Any] = field(default_factory=dict)


def test_what_asdict_wrote_comes_back_equal():
    whole = Whole("a", [Part(1)], spare=Part(2, 0.1), flags={"x": True}, shape=(1, 3), notes={"any": [1, None]})
    assert decode(Whole, json.loads(json.dumps(asdict(whole)))) == whole


def test_an_integer_is_taken_for_a_float():
    assert repr(decode(Part, {"size": 1, "share": 1})) == "Part(size=1, share=1.0)"


def test_a_missing_field_gets_its_default():
    assert decode(Whole, {"name": "a", "parts": [{"size": 1}]}) == Whole("a", [Part(1)])


def test_requiring_all_fields_reaches_inner_dataclasses():
    stored = json.loads(json.dumps(asdict(Whole("a", [Part(1)]))))
    assert decode(Whole, stored, require_all_fields=True) == Whole("a", [Part(1)])
    del stored["parts"][0]["share"]
    with pytest.raises(ValueError, match="Part lacks its field 'share'"):
        decode(Whole, stored, require_all_fields=True)


def test_a_decoder_is_used_wherever_its_type_stands_but_not_for_null():
    decoders = {Part: lambda text: Part(int(text))}
    assert decode(Whole, {"name": "a", "parts": ["1"], "spare": "2"}, decoders) == Whole("a", [Part(1)], Part(2))
    assert decode(Whole, {"name": "a", "parts": [], "spare": None}, decoders).spare is None


@pytest.mark.parametrize(
    "damage",
    [
        {"name": None},
        {"name": 1},
        {"unknown": 1},
        {"parts": {}},
        {"parts": [{}]},
        {"parts": [{"size": True}]},
        {"parts": [{"size": 1.0}]},
        {"parts": [{"size": 1, "share": "0.5"}]},
        {"parts": [{"size": 1, "share": 10**400}]},
        {"spare": []},
        {"flags": []},
        {"flags": {"x": 1}},
        {"shape": "13"},
        {"pair": ["a"]},
    ],
)
def test_a_value_that_does_not_fit_its_annotation_counts_as_damage(damage):
    with pytest.raises(DAMAGE):
        decode(Whole, {"name": "a", "parts": []} | damage)
