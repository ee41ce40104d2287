"""Decodes stored JSON into dataclasses, with every field checked against its annotation.

Predictor files are read through it, and predicting needs only NumPy and onnx. So it uses no validation library.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

_Decoded = TypeVar("_Decoded")

# For a type whose annotation does not say how it is stored, the function that decodes it.
Decoders = Mapping[Any, Callable[[Any], Any]]

# What parsing, decoding or first using a damaged document raises. A reader turns these into its own `InputError`.
DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def decode(
    wanted: type[_Decoded], value: Any, decoders: Decoders | None = None, *, require_all_fields: bool = False
) -> _Decoded:
    """Builds an instance of `wanted` from what `json.loads` gave.

    Args:
        wanted: A dataclass, or any annotation made of dataclasses, lists, tuples, mappings, `X | None` and plain types.
        value: The parsed JSON. No key may be unknown. An integer is taken for a float, but nothing else is converted.
        decoders: Functions for the types that are stored in a way of their own.
        require_all_fields: Refuses a missing field even if it has a default, at any depth. This is for documents in
            which a default in place of a lost value would give a wrong answer.

    Raises:
        TypeError, ValueError: If the value does not fit the annotation.
    """
    return cast(_Decoded, _Decoder(decoders or {}, require_all_fields).decode(wanted, value))


@dataclasses.dataclass(frozen=True)
class _Decoder:
    """Carries the options of `decode` down through a document."""

    decoders: Decoders
    require_all_fields: bool

    def decode(self, wanted: Any, value: Any) -> Any:
        if wanted in self.decoders:
            return self.decoders[wanted](value)
        if wanted is Any or (wanted is type(value) and wanted in (float, int, str, bool)):
            return value
        if dataclasses.is_dataclass(wanted):
            return self._decode_dataclass(wanted, _checked(dict, value))
        container = get_origin(wanted)
        parts = get_args(wanted)
        if container in (Union, UnionType):
            if value is None and NoneType in parts:
                return None
            (present,) = (part for part in parts if part is not NoneType)
            return self.decode(present, value)
        if container in (dict, Mapping):
            return {key: self.decode(parts[1], item) for key, item in _checked(dict, value).items()}
        if container is list or (container is tuple and parts[-1] is Ellipsis):
            return container(self.decode(parts[0], item) for item in _checked(list, value))
        if container is tuple:
            return tuple(self.decode(part, item) for part, item in zip(parts, _checked(list, value), strict=True))
        if wanted is float and type(value) is int:
            return float(value)
        return _checked(container or wanted, value)

    def _decode_dataclass(self, wanted: Any, stored: dict[str, Any]) -> Any:
        annotations = _annotations(wanted)
        if unknown := stored.keys() - annotations.keys():
            raise ValueError(f"{wanted.__name__} has no field {min(unknown)!r}")
        if self.require_all_fields and (missing := annotations.keys() - stored.keys()):
            raise ValueError(f"{wanted.__name__} lacks its field {min(missing)!r}")
        return wanted(**{name: self.decode(annotations[name], item) for name, item in stored.items()})


@cache
def _annotations(wanted: type) -> dict[str, Any]:
    return get_type_hints(wanted)


def _checked(wanted: type, value: Any) -> Any:
    # An exact match, since `isinstance` would take true for an integer.
    if type(value) is not wanted:
        raise TypeError(f"expected {wanted.__name__}, found {type(value).__name__}")
    return value
