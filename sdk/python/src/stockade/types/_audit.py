"""The audit log's records, and receipts."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypedDict


@dataclass(frozen=True, kw_only=True)
class AuditRecord:
    """An operation has two: one before it is done, and one with its `outcome`."""

    seq: int
    time: datetime
    kind: str
    """Such as `create`, `exec`, `write_file` or `network`. A newer server may have others."""
    project: str
    actor: str
    hash: str
    sandbox: str | None = None
    task: str | None = None
    model: str | None = None
    policy_digest: str | None = None
    template_digest: str | None = None
    trace_id: str | None = None
    operation: str | None = None
    """The same in both records of an operation."""
    target: str | None = None
    outcome: str | None = None
    detail: dict[str, Any] = field(default_factory=dict)


class Receipt(TypedDict):
    """A DSSE envelope, as it came: `json.dump` writes what a verifier reads."""

    payloadType: str
    payload: str
    """An in-toto statement, in base64."""
    signatures: list[dict[str, str]]
