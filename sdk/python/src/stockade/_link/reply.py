"""Reads a reply's body: in chunks, whole, as JSON, or as lines of JSON."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from typing import Any

import httpx

from .._errors import error_in, lost, unreadable
from .runtime import Runtime


class Reply:
    """`release` is called once, and told whether the body was read to its end."""

    def __init__(
        self,
        runtime: Runtime,
        response: httpx.Response,
        release: Callable[[bool], Awaitable[None]],
    ) -> None:
        self.response = response
        self._read = runtime.reader(response)
        self._release: Callable[[bool], Awaitable[None]] | None = release
        self._pending = bytearray()

    async def __aenter__(self) -> Reply:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self, *, is_whole: bool = False) -> None:
        release, self._release = self._release, None
        if release:
            await release(is_whole)

    async def chunk(self) -> bytes | None:
        """None at the end. A body that is broken off raises."""
        try:
            chunk = await self._read()
        except httpx.TransportError as error:
            raise lost(error) from error
        if chunk is None:
            await self.close(is_whole=True)
        return chunk

    async def whole(self) -> bytes:
        chunks = []
        async with self:
            while (chunk := await self.chunk()) is not None:
                chunks.append(chunk)
        return b"".join(chunks)

    async def json(self) -> Any:
        body = await self.whole()
        return _parse(body) if body else None

    async def line(self, key: str = "type") -> dict[str, Any] | None:
        """The next line, which has `key`, or None at the end. One of the type `error` is raised."""
        searched = 0
        while (end := self._pending.find(b"\n", searched)) < 0:
            searched = len(self._pending)
            if (chunk := await self.chunk()) is None:
                return None
            self._pending += chunk
        line = _parse(self._pending[:end])
        del self._pending[: end + 1]
        if isinstance(line, dict) and line.get("type") == "error":
            raise error_in(line) or unreadable("an error has no code")
        if not isinstance(line, dict) or key not in line:
            raise unreadable(f"a line has no {key}")
        return line


def _parse(text: bytes | bytearray) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise unreadable(error) from error
