"""Ties an object to a sandbox, and knows whether it is that object's to delete."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from typing_extensions import Self

from ._cleanup import release, release_at_exit
from ._link.link import Link
from ._link.request import Request, route
from ._modes import Linked, Mode
from ._uploads import with_upload
from .types import SandboxInfo


class Handle(Linked[Mode]):
    def __init__(self, link: Link, *, owns_link: bool) -> None:
        super().__init__(link)
        self._owns_link = owns_link
        self._owns_sandbox = False
        self._info: SandboxInfo | None = None

    @property
    def id(self) -> str:
        return self._known().id

    @property
    def name(self) -> str | None:
        return self._known().name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._info.id if self._info else 'not yet created'}>"

    @property
    def _path(self) -> str:
        return route("/sandboxes/{}", self.id)

    @classmethod
    def _blank(cls, link: Link, *, owns_link: bool = False) -> Self:
        """A subclass's own constructor would create a sandbox."""
        handle = cls.__new__(cls)
        Handle.__init__(handle, link, owns_link=owns_link)
        return handle

    async def _create(self, options: Mapping[str, Any]) -> Self:
        fields = await with_upload(self._link, options)
        headers = {"idempotency-key": uuid.uuid4().hex}
        request = Request("POST", "/sandboxes", json=fields, headers=headers, repeatable=True)
        steps = self._obtain(request, is_own=not options.get("reuse"))
        return await self._link.runtime.protect(steps, undo=Handle._release)

    async def _connect(self, reference: str) -> Self:
        return await self._obtain(Request("GET", route("/sandboxes/{}", reference)), is_own=False)

    async def _obtain(self, request: Request, *, is_own: bool) -> Self:
        return self._adopt(await self._link.fetch(SandboxInfo, request), is_own=is_own)

    def _sibling(self, info: SandboxInfo) -> Self:
        link = Link(self._link.runtime, self._link.settings) if self._owns_link else self._link
        return self._blank(link, owns_link=self._owns_link)._adopt(info, is_own=True)

    def _adopt(self, info: SandboxInfo, *, is_own: bool) -> Self:
        self._info, self._owns_sandbox = info, is_own
        # A name is given in order to come back.
        if is_own and not info.name:
            release_at_exit(self._link.settings, info)
        return self

    async def _release(self) -> None:
        if self._owns_sandbox:
            await release(self._link, self._known())
        await self._let_go()

    async def _let_go(self) -> None:
        self._owns_sandbox = False
        if self._owns_link:
            await self._link.close()

    def _known(self) -> SandboxInfo:
        if self._info is None:
            raise RuntimeError("it is not created yet: use `await` or `async with` on it first")
        return self._info
