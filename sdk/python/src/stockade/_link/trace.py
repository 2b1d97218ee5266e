"""Finds the W3C trace that a request is a part of."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from typing import TypeAlias

TraceSource: TypeAlias = str | Callable[[], str | None] | None

_FORM = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?")


def current_traceparent(source: TraceSource) -> str | None:
    """One that is malformed is dropped, as the standard has it, and fails no call."""
    given = source() if callable(source) else source
    if given is None:
        given = _current_span() or os.environ.get("TRACEPARENT") or ""
    found = _FORM.fullmatch(given.strip())
    return found[0] if found else None


def _current_span() -> str | None:
    # A program that has not imported OpenTelemetry has no span.
    get_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_span is None or not (span := get_span().get_span_context()).is_valid:
        return None
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
