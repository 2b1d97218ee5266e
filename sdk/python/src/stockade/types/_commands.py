"""Results, events and processes."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeAlias

from ._access import Approval
from ._options import TerminalSize


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a command ended. `exit_code` is a shell's: 124 for a timeout, 128+N for signal N."""

    exit_code: int
    duration_ms: int
    signal: int | None = None
    timed_out: bool = False
    oom_killed: bool = False
    pids_exhausted: bool = False
    disk_full: bool = False
    restarted: bool = False
    """The sandbox had been stopped, or the interpreter is a new one."""


@dataclass(frozen=True, kw_only=True)
class Denial:
    """Something that the policy refused. `allow` or `rule` would let it through."""

    host: str
    reason: str
    port: int | None = None
    method: str | None = None
    path: str | None = None
    allow: str | None = None
    rule: str | None = None


@dataclass(frozen=True, kw_only=True)
class RichResult:
    """A value that code displayed, or with `main` its last expression."""

    main: bool
    formats: dict[str, str]
    """By media type. PNG, JPEG and PDF are in base64."""


@dataclass(frozen=True, kw_only=True)
class Raised:
    """What code raised or threw."""

    name: str
    message: str
    traceback: str


@dataclass(frozen=True, kw_only=True)
class CollectedFile:
    """A file of `collect`, as the code left it."""

    path: str
    data: bytes = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Result(Outcome):
    """A finished command or piece of code, with all of its output."""

    stdout: str
    stderr: str
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    binary: bool
    """Some output is not UTF-8. The text has U+FFFD for it, and only the bytes are exact."""
    denied: list[Denial]
    value: str | None
    """The last expression of code, as text."""
    results: list[RichResult]
    """What code displayed, and its last expression if that is more than text."""
    exception: Raised | None
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    """Those of `collect` that were there, by path."""


@dataclass(frozen=True, kw_only=True)
class Started:
    sandbox: str
    process: str
    pid: int


@dataclass(frozen=True, kw_only=True)
class Output:
    """A piece of output. `data` is exact; `text` has the characters that it completes."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str
    next: int
    """The offset from which to resume this output."""


@dataclass(frozen=True, kw_only=True)
class Offsets:
    """A number of bytes for each output."""

    stdout: int
    stderr: int


@dataclass(frozen=True, kw_only=True)
class Skipped(Offsets):
    """So many bytes are no longer kept."""


Event: TypeAlias = (
    Started | Output | Skipped | Denial | Approval | RichResult | Raised | CollectedFile | Outcome
)


@dataclass(frozen=True, kw_only=True)
class ProcessInfo:
    process: str
    sandbox: str
    state: Literal["running", "exited"]
    pid: int
    command: str
    user: str
    detached: bool
    started_at: datetime
    output_bytes: Offsets
    context: str | None = None
    busy: bool = False
    tty: TerminalSize | None = None
    outcome: Outcome | None = None


@dataclass(frozen=True, kw_only=True)
class ProcessOutput:
    """A stretch of output, shortened for a model."""

    state: Literal["running", "exited"]
    stdout: str
    stderr: str
    next: Offsets
    truncated: int | None = None
    binary: bool = False
    outcome: Outcome | None = None


@dataclass(frozen=True, kw_only=True)
class ToolResult:
    content: str
    """JSON, for the model."""
    is_error: bool
    """The call was refused. A command that ran and failed is no error."""
