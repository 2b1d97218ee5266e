"""Files, uploads and reviews."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class FileEntry:
    """Describes a symlink itself, not what it leads to."""

    path: str
    type: Literal["file", "folder", "symlink", "other"]
    size: int
    mode: str
    """In octal."""
    uid: int
    gid: int
    modified_at: datetime
    target: str | None = None


@dataclass(frozen=True, kw_only=True)
class Match:
    path: str
    line: int
    text: str


@dataclass(frozen=True, kw_only=True)
class Matches:
    items: list[Match]
    truncated: bool = False


@dataclass(frozen=True, kw_only=True)
class FileChange:
    type: Literal["ready", "create", "write", "remove", "rename", "attributes", "overflow"]
    path: str
    from_: str | None = None
    """The earlier path of what was renamed."""


@dataclass(frozen=True, kw_only=True)
class Upload:
    """A folder on the server, for a sandbox's `workspace` or a build's `context`."""

    id: str


@dataclass(frozen=True, kw_only=True)
class FileVersion:
    mode: Literal["100644", "100755", "120000"]
    size_bytes: int
    sha256: str
    setuid: bool = False


@dataclass(frozen=True, kw_only=True)
class ChangedFile:
    """Without `old` it was added, and without `new` deleted."""

    path: str
    old: FileVersion | None = None
    new: FileVersion | None = None
    target: str | None = None
    held: Literal["secret", "symlink", "setuid", "autorun"] | None = None
    promoted: str | None = None


@dataclass(frozen=True, kw_only=True)
class Tip:
    """A new commit, and which of `HEAD`, the branches and the stash name it."""

    id: str
    names: list[str]


@dataclass(frozen=True, kw_only=True)
class Review:
    """A sandbox's changes, fixed at one moment."""

    hash: str
    sandbox: str
    path: str
    changes: list[ChangedFile]
    commits: list[Tip]
    outdated: bool
    promoted: bool
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Promotion:
    review: str
    paths: list[str]
    held_back: list[str]
    branch: str | None = None
    commit: str | None = None
