"""Templates, and what is said while one is made."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias

from ._commands import Denial
from ._options import TemplateSettings


@dataclass(frozen=True, kw_only=True)
class Template:
    name: str
    digest: str
    origin: Literal["imported", "pulled", "built", "cached"]
    size_bytes: int
    settings: TemplateSettings
    created_at: datetime
    used_at: datetime
    image: str | None = None


@dataclass(frozen=True, kw_only=True)
class Pruned:
    removed: list[str]
    freed_bytes: int


@dataclass(frozen=True, kw_only=True)
class PullProgress:
    done_bytes: int
    total_bytes: int


@dataclass(frozen=True, kw_only=True)
class BuildStep:
    line: int
    text: str
    cached: bool


@dataclass(frozen=True, kw_only=True)
class BuildLog:
    text: str


TemplateEvent: TypeAlias = PullProgress | BuildStep | BuildLog | Denial
