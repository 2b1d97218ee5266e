"""What sandboxes use, what that costs, and the budgets that bound it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias

from ._options import Limits

BudgetScope: TypeAlias = Literal["sandbox", "task", "project"]


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """No token is in two of these."""

    input: int
    cache_read: int
    cache_write: int
    output: int
    estimated_replies: int


@dataclass(frozen=True, kw_only=True)
class Usage:
    creating_s: float
    running_s: float
    paused_s: float
    stopped_s: float
    cpu_active_s: float
    cpu_provisioned_s: float
    memory_used_gib_s: float
    memory_provisioned_gib_s: float
    disk_gib_s: float
    snapshot_gib_s: float
    gpu_s: float
    sent_bytes: int
    received_bytes: int
    commands: int
    tokens: dict[str, Tokens]
    """By model."""


@dataclass(frozen=True, kw_only=True)
class SandboxUsage:
    sandbox: str
    state: Literal["creating", "running", "paused", "stopped", "failed", "deleted"]
    template: str
    limits: Limits
    created_at: datetime
    usage: Usage
    self_reported: bool
    """Its CPU time and used memory are what the sandbox itself says."""
    recent_cpus: list[float]
    recent_memory_mib: list[float]
    name: str | None = None
    task: str | None = None
    cost_usd: float | None = None
    """None on a server without a rate card."""


@dataclass(frozen=True, kw_only=True)
class CostGroup:
    sandboxes: int
    tasks: int
    completed_tasks: int
    failed_tasks: int
    usage: Usage
    compute_usd: float
    tokens_usd: float
    outside_usd: float
    total_usd: float
    elsewhere_usd: dict[str, float]
    """With `compare`: what stands for `compute_usd` on each hosted service."""
    key: str | None = None
    """None for the total, and for sandboxes that have no such task or label."""
    per_completed_task_usd: float | None = None
    """What all tasks cost, failed and unfinished ones too, over those completed."""
    sandboxes_per_task: float | None = None


@dataclass(frozen=True, kw_only=True)
class CostReport:
    by: str
    groups: list[CostGroup]
    total: CostGroup
    has_rates: bool
    unpriced_models: list[str]
    """Their tokens are left out of the cost."""
    compared_on: str | None = None


@dataclass(frozen=True, kw_only=True)
class FinishedTask:
    name: str
    project: str
    outcome: Literal["pass", "fail"]
    outside_usd: float
    finished_at: datetime


@dataclass(frozen=True, kw_only=True)
class BudgetLimits:
    spend_usd: float | None = None
    tokens: int | None = None
    commands: int | None = None
    sandboxes: int | None = None


@dataclass(frozen=True, kw_only=True)
class BudgetUse:
    spend_usd: float
    tokens: int
    commands: int
    sandboxes: int


@dataclass(frozen=True, kw_only=True)
class Budget:
    project: str
    scope: BudgetScope
    name: str
    """The sandbox's id, or the task's or the project's name."""
    set_by: str
    limits: BudgetLimits
    used: BudgetUse
    reached: str | None = None
    """Which limit is reached, in words."""
