"""Describes a request, and encodes its route, query and JSON."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any
from urllib.parse import quote

from .._errors import invalid
from ..types import Content


@dataclass(frozen=True)
class Request:
    """An entry of `query` or `json` that is None is left out."""

    method: str
    path: str
    query: Mapping[str, object] = field(default_factory=dict)
    json: Mapping[str, object] | None = field(default=None, repr=False)
    content: Content | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)
    repeatable: bool = False
    """Sending it twice does no more than sending it once. A GET always is."""
    timeout_s: float | None = None


def route(template: str, *parts: object) -> str:
    """Fills each `{}` with one segment, whatever characters that has."""
    for part in parts:
        if not isinstance(part, (str, int)) or part in ("", ".", ".."):
            raise invalid(f"{part!r} is not a name or an id", "give it as text")
    return template.format(*(_escape(part) for part in parts))


def encode_query(query: Mapping[str, object]) -> str:
    pairs = [f"{name}={_escape(value)}" for name, value in query.items() if value is not None]
    return "?" + "&".join(pairs) if pairs else ""


def encode_json(fields: Mapping[str, object]) -> bytes:
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        return json.dumps(given, default=_plain, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise invalid(f"an argument cannot be sent: {error}", "check its type") from None


def _escape(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, datetime):
        value = value.astimezone(timezone.utc).isoformat()
    try:
        exact = value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")
    except UnicodeError as error:
        raise invalid(f"an argument cannot be sent: {error}", "check its characters") from None
    return quote(exact, safe="")


def _plain(value: object) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    raise TypeError(f"JSON has no form for {type(value).__name__}")
