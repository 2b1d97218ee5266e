"""A TCP connection to a sandbox's port."""

from __future__ import annotations

from typing import Any

from ._errors import lost
from ._link.link import Link
from ._link.reply import Reply
from ._modes import Awaiting, Blocking, Linked, Mode, operation


class Tunnel(Linked[Mode]):
    def __init__(self, link: Link, reply: Reply) -> None:
        super().__init__(link)
        self._reply = reply

    @operation
    async def read(self, max_bytes: int = 64 * 1024) -> bytes:
        """What has come, as soon as there is any. It is empty at the end."""
        return bytes(await self._use("read", max_bytes))

    @operation
    async def write(self, data: bytes) -> None:
        await self._use("write", bytes(data))

    @operation
    async def close(self) -> None:
        await self._reply.close()

    def __enter__(self: Tunnel[Blocking]) -> Tunnel[Blocking]:
        return self

    def __exit__(self: Tunnel[Blocking], *_: object) -> None:
        self.close()

    async def __aenter__(self: Tunnel[Awaiting]) -> Tunnel[Awaiting]:
        return self

    async def __aexit__(self: Tunnel[Awaiting], *_: object) -> None:
        await self.close()

    async def _use(self, method: str, argument: object) -> Any:
        stream = self._reply.response.extensions["network_stream"]
        try:
            return await self._link.runtime.settle(getattr(stream, method)(argument))
        # httpx has no exception classes of its own for this stream.
        except Exception as error:
            raise lost(error) from error
