"""What calls take. The names are those of the REST API."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from os import PathLike
from typing import IO, Literal, TypeAlias, TypedDict

from ._files import Upload

Command: TypeAlias = str | Sequence[str]
"""Shell text, or a program and its arguments."""

Content: TypeAlias = str | bytes | IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]
"""Text is sent as UTF-8. Only the async classes take an async iterable."""

Tier: TypeAlias = Literal["isolate", "container", "gvisor", "microvm"]
OnIdle: TypeAlias = Literal["delete", "stop", "pause", "keep"]


class Limits(TypedDict, total=False):
    cpus: float
    memory_mib: int
    disk_mib: int
    pids: int


class Quotas(TypedDict, total=False):
    sandboxes: int | None
    cpus: float | None
    memory_mib: int | None
    disk_mib: int | None


class _Mount(TypedDict):
    name: str
    path: str


class VolumeMount(_Mount, total=False):
    read_only: bool


class TerminalSize(TypedDict, total=False):
    cols: int
    rows: int


class TemplateSettings(TypedDict, total=False):
    start: str
    ready: str
    ready_timeout_s: int
    pool: int


class PolicyOptions(TypedDict, total=False):
    policy: str | None
    """A stored policy's name, or the text of a policy file."""
    allow: Sequence[str] | None
    secrets: Sequence[str] | None


class _Creating(PolicyOptions, total=False):
    template: str | None
    tier: Tier | None
    name: str | None
    reuse: bool | None
    task: str | None
    tool: str | None
    labels: Mapping[str, str] | None
    limits: Limits | None
    gpus: int | None
    ttl_s: int | None
    idle_s: int | None
    on_idle: OnIdle | None
    retention_s: int | None
    volumes: Sequence[VolumeMount] | None
    public_ports: Sequence[int] | None
    workspace: str | PathLike[str] | Upload | None
    """A folder on this machine, or an earlier upload."""


class SandboxOptions(_Creating, total=False):
    env: Mapping[str, str] | None


class ExecOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    cwd: str | None
    user: str | None
    timeout_s: float | None
    """After this long the command is ended, with all its descendants."""


class CommandOptions(ExecOptions, total=False):
    shell_name: str | None
    """Commands with the same name share their folder, variables and functions."""
    tty: TerminalSize | None
    """Runs it on a terminal, where all output is standard output."""


class RunOptions(_Creating, CommandOptions, total=False):
    pass


class CodeOptions(ExecOptions, total=False):
    files: Mapping[str, str | bytes] | None
    """Written before the code runs, by path."""
    collect: Sequence[str] | None
    """The paths of files to give back once it has run."""


class RunCodeOptions(_Creating, CodeOptions, total=False):
    pass


class KeyOptions(TypedDict, total=False):
    project: str | None
    name: str | None
    allow_host_template: bool
    allow_approve: bool
    allow_set_secrets: bool
    allow_set_templates: bool
    allow_gpu: bool
    default_policy: str | None
    ceiling: str | None
    quotas: Quotas
