"""Policies, secrets, approvals and keys."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._options import Quotas


@dataclass(frozen=True, kw_only=True)
class NamedPolicy:
    name: str
    policy: str
    updated_at: datetime


@dataclass(frozen=True, kw_only=True)
class Explanation:
    action: Literal["allow", "ask", "deny"]
    reason: str
    inspected: bool
    secrets: list[str]
    allow: str | None = None
    rule: str | None = None


@dataclass(frozen=True, kw_only=True)
class Secret:
    """Its value is never returned."""

    name: str
    hosts: list[str]
    placeholder: str
    updated_at: datetime
    env: str | None = None
    header: str | None = None
    query: str | None = None


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Something that waits for an answer."""

    id: str
    project: str
    sandbox: str
    rule: str
    subject: dict[str, Any]
    """As in the REST API. Its `type` is `request`, `connection`, `command` or `promotion`."""
    covers: str
    created_at: datetime
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class Key:
    id: str
    project: str
    allow_host_template: bool
    allow_approve: bool
    allow_set_secrets: bool
    allow_set_templates: bool
    allow_gpu: bool
    default_policy: str
    ceiling: str
    quotas: Quotas
    created_at: datetime
    name: str | None = None


@dataclass(frozen=True, kw_only=True)
class IssuedKey(Key):
    key: str = field(repr=False)
    """No later call shows it again."""


@dataclass(frozen=True, kw_only=True)
class IdentityToken:
    token: str = field(repr=False)
    expires_at: datetime
