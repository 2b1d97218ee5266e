"""The asyncio classes."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from typing_extensions import Self, Unpack

from ._client import BaseClient
from ._link.awaiting import AwaitingRuntime
from ._link.link import Link
from ._link.settings import settle
from ._modes import Awaiting
from ._sandbox import BaseSandbox
from .types import SandboxOptions


class AsyncSandbox(BaseSandbox[Awaiting, "AsyncSandbox"]):
    """A Linux computer, on the server that the environment names, or else on the local one."""

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        """`await` or `async with` creates it. Use `AsyncClient.sandboxes` for another server."""
        super().__init__(Link(AwaitingRuntime(), settle()), owns_link=True)
        self._options = options

    @classmethod
    async def connect(cls, reference: str) -> Self:
        """By its name, its id, or a unique prefix of that. It is never deleted for you."""
        blank = cls._blank(Link(AwaitingRuntime(), settle()), owns_link=True)
        return await blank._connect(reference)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        return self if self._info else await self._create(self._options)

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncClient(BaseClient[Awaiting, AsyncSandbox]):
    """One server. Tasks may share it."""

    _runtime = AwaitingRuntime()
    _kind = AsyncSandbox

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
