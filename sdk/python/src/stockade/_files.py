"""A sandbox's files."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import TypeAlias

from ._decode import decode
from ._errors import StockadeError, invalid
from ._link.cli import run_cli
from ._link.link import Link
from ._link.request import Request, route
from ._modes import Linked, Mode, operation, streaming
from .types import Content, FileChange, FileEntry, Matches

Path: TypeAlias = str | os.PathLike[str]


class Files(Linked[Mode]):
    """A relative path starts where commands do. `user` says whose rights apply."""

    def __init__(self, link: Link, sandbox: str) -> None:
        super().__init__(link)
        self._sandbox = sandbox

    @operation
    async def read(
        self,
        path: Path,
        *,
        offset: int | None = None,
        length: int | None = None,
        user: str | None = None,
    ) -> bytes:
        return await self._link.read(self._at("GET", "", path, user, offset=offset, length=length))

    @operation
    async def read_text(
        self,
        path: Path,
        *,
        line: int | None = None,
        lines: int | None = None,
        user: str | None = None,
    ) -> str:
        """Reads UTF-8. `line` counts from 1."""
        request = self._at("GET", "", path, user, line=line, lines=lines)
        return as_text(await self._link.read(request))

    @streaming
    def read_stream(self, path: Path, *, user: str | None = None) -> AsyncGenerator[bytes, None]:
        return self._link.chunks(self._at("GET", "", path, user))

    @operation
    async def write(
        self, path: Path, content: Content, *, mode: int | None = None, user: str | None = None
    ) -> None:
        """Replaces the file, all or nothing, and makes the folders above it."""
        if content is None:
            raise invalid("the content is None", 'give "" for an empty file')
        request = self._at("PUT", "", path, user, mode=None if mode is None else f"{mode:o}")
        await self._link.call(replace(request, content=content))

    @operation
    async def edit(
        self, path: Path, old: str, new: str, *, all: bool = False, user: str | None = None
    ) -> int:
        """Replaces `old`, which must be there once unless `all` is set, and says how often."""
        edit = {"old": old, "new": new, "all": all}
        edited = await self._link.call(replace(self._at("POST", "/edit", path, user), json=edit))
        return int(edited["replaced"])

    @operation
    async def stat(self, path: Path, *, user: str | None = None) -> FileEntry:
        return await self._link.fetch(FileEntry, self._at("GET", "/stat", path, user))

    @operation
    async def search(
        self,
        path: Path,
        pattern: str,
        *,
        literal: bool = False,
        ignore_case: bool = False,
        glob: str | None = None,
        all: bool = False,
        limit: int | None = None,
        user: str | None = None,
    ) -> Matches:
        """Finds lines by a regular expression. With `all`, also in what git ignores."""
        how = {"literal": literal, "ignore_case": ignore_case, "glob": glob, "all": all}
        request = self._at("GET", "/search", path, user, pattern=pattern, limit=limit, **how)
        return await self._link.fetch(Matches, request)

    @operation
    async def mkdir(self, path: Path, *, user: str | None = None) -> None:
        """Makes a folder and those above it, unless they exist."""
        await self._link.call(replace(self._at("POST", "/mkdir", path, user), repeatable=True))

    @operation
    async def move(
        self, path: Path, to: Path, *, overwrite: bool = False, user: str | None = None
    ) -> None:
        await self._link.call(self._at("POST", "/move", path, user, to=to, overwrite=overwrite))

    @operation
    async def remove(self, path: Path, *, recursive: bool = False, user: str | None = None) -> None:
        await self._link.call(self._at("DELETE", "", path, user, recursive=recursive))

    @streaming
    async def watch(
        self, path: Path, *, recursive: bool = False, user: str | None = None
    ) -> AsyncGenerator[FileChange, None]:
        """Gives `ready` first, and then every later change."""
        request = self._at("GET", "/watch", path, user, recursive=recursive)
        async with await self._link.open(request) as reply:
            while (line := await reply.line()) is not None:
                yield decode(FileChange, line)

    @streaming
    def pack(self, path: Path, *, user: str | None = None) -> AsyncGenerator[bytes, None]:
        """A folder's content, or one file, as a tar archive."""
        return self._link.chunks(self._at("GET", "/archive", path, user))

    @operation
    async def unpack(self, path: Path, archive: Content, *, user: str | None = None) -> None:
        """Unpacks a tar archive into a folder, which is made if need be."""
        await self._link.call(replace(self._at("PUT", "/archive", path, user), content=archive))

    @operation
    async def upload(self, local: Path, path: Path, *, user: str | None = None) -> None:
        """Copies a file or folder of this machine in, as `stockade cp` does."""
        await self._copy(_local(local), f"{self._sandbox}:{os.fspath(path)}", user)

    @operation
    async def download(self, path: Path, local: Path, *, user: str | None = None) -> None:
        """Copies a file or folder out, as `stockade cp` does."""
        await self._copy(f"{self._sandbox}:{os.fspath(path)}", _local(local), user)

    @operation
    async def list(
        self,
        path: Path = ".",
        *,
        depth: int | None = None,
        glob: str | None = None,
        user: str | None = None,
    ) -> list[FileEntry]:
        """A folder's entries, or those below it that match `glob`, in order of path."""
        request = self._at("GET", "/list", path, user, depth=depth, glob=glob)
        return await self._link.fetch_all(FileEntry, request)

    async def _copy(self, source: str, destination: str, user: str | None) -> None:
        await run_cli(self._link.runtime, self._link.settings, "cp", source, destination, user=user)

    def _at(
        self, method: str, action: str, path: Path, user: str | None, **more: object
    ) -> Request:
        files = route("/sandboxes/{}/files", self._sandbox)
        return Request(method, files + action, {"path": path, "user": user, **more})


def as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise StockadeError("not_text", "the file is not UTF-8 text", "read its bytes") from None


def _local(path: Path) -> str:
    """To the command, `-` is a pipe, and `a:b` is in a sandbox."""
    return os.path.join(".", path)
