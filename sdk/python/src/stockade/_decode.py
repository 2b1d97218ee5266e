"""Makes the classes of `stockade.types` from JSON, led by their annotations."""

from __future__ import annotations

import re
from dataclasses import fields, is_dataclass
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints
from urllib.parse import unquote

from ._errors import unreadable

T = TypeVar("T")


def decode(kind: type[T], value: Any) -> T:
    """Passes over fields that it does not know, which a newer server may send."""
    try:
        return cast(T, _convert(kind, value))
    except (AttributeError, TypeError, ValueError) as error:
        raise unreadable(error) from error


def _convert(kind: Any, value: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        present = next(part for part in parts if part is not NoneType)
        return None if value is None else _convert(present, value)
    if origin is list:
        return [_convert(parts[0], item) for item in value]
    if origin is dict and is_dataclass(parts[1]):
        return {key: _convert(parts[1], item) for key, item in value.items()}
    if kind is datetime:
        return _time(value)
    if isinstance(kind, type) and is_dataclass(kind):
        if "raw_path" in value:
            # A name that is not UTF-8, in the form that Python's own file functions give.
            value = {**value, "path": unquote(value["raw_path"], errors="surrogateescape")}
        known = _fields(kind)
        if "outcome" in known and "exit_code" in value:
            # The API has an outcome's fields among those of its process.
            value = {**value, "outcome": value}
        return kind(
            **{known[key][0]: _convert(known[key][1], value[key]) for key in value if key in known}
        )
    return value


@cache
def _fields(kind: Any) -> dict[str, tuple[str, Any]]:
    """Each field's name and type by its key. A final underscore is not part of the key."""
    hints = get_type_hints(kind)
    return {field.name.rstrip("_"): (field.name, hints[field.name]) for field in fields(kind)}


def _time(text: str) -> datetime:
    # Python 3.10 reads neither `Z` nor a fraction of any length.
    text = re.sub(r"\.(\d+)", lambda digits: f".{digits[1][:6]:0<6}", text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
