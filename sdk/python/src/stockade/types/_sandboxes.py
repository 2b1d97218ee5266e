"""Sandboxes, and what is kept of them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ._options import Limits, OnIdle, Tier, VolumeMount


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """The last time that its worker was lost, and its files went back to a copy."""

    lost_at: datetime
    saved_at: datetime
    snapshot: str | None = None


@dataclass(frozen=True, kw_only=True)
class SandboxInfo:
    id: str
    state: Literal["creating", "running", "paused", "stopped", "failed", "deleted"]
    tier: Tier
    template: str
    project: str
    awaits_review: bool
    volumes: list[VolumeMount]
    limits: Limits
    unenforced: list[str]
    gpus: list[str]
    labels: dict[str, str]
    public_ports: list[int]
    ceilings: list[str]
    idle_s: int
    on_idle: OnIdle
    created_at: datetime
    name: str | None = None
    template_digest: str | None = None
    task: str | None = None
    workspace: str | None = None
    parent: str | None = None
    disk_used_bytes: int | None = None
    policy: str | None = None
    policy_name: str | None = None
    ttl_s: int | None = None
    retention_s: int | None = None
    expires_at: datetime | None = None
    failure: str | None = None
    budget_reached: str | None = None
    """Which budget stopped it, in words."""
    emulated: bool = False
    """Its virtual machine is emulated, which is no security boundary."""
    worker: str | None = None
    """In a cluster, the worker that has it."""
    recovered: Recovery | None = None


@dataclass(frozen=True, kw_only=True)
class Restored(SandboxInfo):
    memory_carried: bool


@dataclass(frozen=True, kw_only=True)
class Expiring:
    """The `ttl_s` or `retention_s` of this sandbox will soon have run out."""

    sandbox: SandboxInfo


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    id: str
    sandbox: str
    template: str
    size_bytes: int
    memory_carried: bool
    created_at: datetime
    name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Volume:
    name: str
    sandboxes: list[str]
    created_at: datetime
    size_mib: int | None = None
    used_bytes: int | None = None
    recovered: Recovery | None = None


@dataclass(frozen=True, kw_only=True)
class SignedUrl:
    url: str
    expires_at: datetime
