"""Sandboxes, snapshots and volumes."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Generic

from typing_extensions import Unpack

from .._link.link import Link
from .._link.request import Request, route
from .._modes import Linked, Mode, operation
from .._sandbox import Kind
from ..types import Content, SandboxInfo, SandboxOptions, Snapshot, Volume


class Sandboxes(Linked[Mode], Generic[Mode, Kind]):
    def __init__(self, link: Link, kind: type[Kind]) -> None:
        super().__init__(link)
        self._kind = kind

    @operation
    async def create(self, **options: Unpack[SandboxOptions]) -> Kind:
        return await self._kind._blank(self._link)._create(options)

    @operation
    async def connect(self, reference: str) -> Kind:
        """By its name, its id, or a unique prefix of that. It is never deleted for you."""
        return await self._kind._blank(self._link)._connect(reference)

    @operation
    async def import_(
        self,
        archive: Content,
        *,
        name: str | None = None,
        policy: str | None = None,
        disk_mib: int | None = None,
    ) -> Kind:
        """Makes a stopped sandbox of what `export` gave. It is never deleted for you."""
        query = {"name": name, "policy": policy, "disk_mib": disk_mib}
        request = Request("POST", "/imports", query, content=archive)
        return await self._kind._blank(self._link)._obtain(request, is_own=False)

    @operation
    async def list(self) -> builtins.list[SandboxInfo]:
        """All of the project's, oldest first."""
        return await self._link.fetch_all(SandboxInfo, Request("GET", "/sandboxes"))

    @operation
    async def prune(
        self,
        *,
        ids: Sequence[str] | None = None,
        older_than_s: int | None = None,
        dry_run: bool = False,
    ) -> builtins.list[SandboxInfo]:
        """Deletes stopped and failed sandboxes, named ones too, unless they await review."""
        fields = {"ids": ids, "older_than_s": older_than_s, "dry_run": dry_run}
        return await self._link.fetch_all(SandboxInfo, Request("POST", "/prune", json=fields))


class Snapshots(Linked[Mode]):
    @operation
    async def list(self) -> builtins.list[Snapshot]:
        return await self._link.fetch_all(Snapshot, Request("GET", "/snapshots"))

    @operation
    async def delete(self, reference: str) -> None:
        await self._link.call(Request("DELETE", route("/snapshots/{}", reference)))


class Volumes(Linked[Mode]):
    @operation
    async def create(self, name: str, *, size_mib: int | None = None) -> Volume:
        request = Request("POST", "/volumes", json={"name": name, "size_mib": size_mib})
        return await self._link.fetch(Volume, request)

    @operation
    async def list(self) -> builtins.list[Volume]:
        return await self._link.fetch_all(Volume, Request("GET", "/volumes"))

    @operation
    async def delete(self, name: str) -> None:
        await self._link.call(Request("DELETE", route("/volumes/{}", name)))
