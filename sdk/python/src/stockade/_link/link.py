"""Sends requests to one server, and decides which may be sent again."""

from __future__ import annotations

import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

import httpx

from .._decode import decode
from .._errors import CapacityError, StockadeError, UnreachableError, error_in, invalid, unreachable
from .connection import REUSE_WITHIN_S, Connection, Unsent
from .content import in_memory
from .endpoint import endpoint_of
from .reply import Reply
from .request import Request, encode_json, encode_query
from .runtime import Runtime
from .settings import Settings
from .trace import current_traceparent

T = TypeVar("T")

MAX_IDLE = 16
FIRST_WAIT_S, LONGEST_WAIT_S = 0.1, 5.0


@dataclass
class _Page:
    items: list[Any]
    next: str | None = None


class _Busy(Exception):
    """The server has refused for now, before it did anything."""

    def __init__(self, error: StockadeError, wait_s: float) -> None:
        self.error, self.wait_s = error, wait_s


class Link:
    """Any number of threads or tasks may share one. It connects on first use, and after `close`."""

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self.runtime, self.settings = runtime, settings
        self._endpoint = endpoint_of(settings)
        self._idle: list[Connection] = []

    async def call(self, request: Request) -> Any:
        """The reply's JSON, or None if it has no body."""
        return await self._retry(request, Reply.json)

    async def fetch(self, kind: type[T], request: Request) -> T:
        return decode(kind, await self.call(request))

    async def fetch_all(self, kind: type[T], request: Request) -> list[T]:
        """The items of every page."""
        items: list[T] = []
        while True:
            page = await self.fetch(_Page, request)
            items += [decode(kind, item) for item in page.items]
            if page.next is None:
                return items
            after = unquote_to_bytes(page.next)
            request = replace(request, query={**request.query, "after": after})

    async def read(self, request: Request) -> bytes:
        return await self._retry(request, Reply.whole)

    async def open(self, request: Request) -> Reply:
        """The caller closes the reply."""

        async def unread(reply: Reply) -> Reply:
            return reply

        return await self._retry(request, unread)

    async def chunks(self, request: Request) -> AsyncGenerator[bytes, None]:
        async with await self.open(request) as reply:
            while (chunk := await reply.chunk()) is not None:
                yield chunk

    async def close(self) -> None:
        """Closes the connections that are not in use."""
        while connection := self._take_idle():
            await connection.close()

    async def _retry(self, request: Request, read: Callable[[Reply], Awaitable[T]]) -> T:
        is_in_memory = request.content is None or in_memory(request.content) is not None
        is_repeatable = is_in_memory and (request.repeatable or request.method == "GET")
        attempt = 0
        while True:
            wait_s = min(FIRST_WAIT_S * 2 ** min(attempt, 10), LONGEST_WAIT_S)
            try:
                return await read(await self._send(request))
            except Unsent as unsent:
                error, may_retry = unsent.error, True
            except _Busy as busy:
                error, may_retry, wait_s = busy.error, is_in_memory, max(wait_s, busy.wait_s)
            except UnreachableError as cut:
                error, may_retry = cut, is_repeatable
            if not may_retry or attempt >= self.settings.retries:
                raise error
            attempt += 1
            await self.runtime.sleep(wait_s * random.SystemRandom().uniform(1, 1.25))

    async def _send(self, request: Request) -> Reply:
        encoded = self._encode(request)
        while connection := self._take_idle():
            if time.monotonic() - connection.used_at > REUSE_WITHIN_S:
                await connection.close()
                continue
            try:
                return await self._exchange(connection, encoded, request.timeout_s)
            except Unsent:
                continue
        connection = await self._endpoint.connect(self.runtime)
        return await self._exchange(connection, encoded, request.timeout_s)

    def _encode(self, request: Request) -> httpx.Request:
        headers, body = dict(request.headers), None
        if self.settings.api_key:
            headers["authorization"] = f"Bearer {self.settings.api_key}"
        if traceparent := current_traceparent(self.settings.traceparent):
            headers["traceparent"] = traceparent
        if request.json is not None:
            headers["content-type"], body = "application/json", encode_json(request.json)
        elif request.content is not None:
            headers["content-type"], body = "application/octet-stream", in_memory(request.content)
            body = self.runtime.body(request.content) if body is None else body
        url = self._endpoint.base + request.path + encode_query(request.query)
        try:
            return httpx.Request(request.method, url, headers=headers, content=body)
        except httpx.InvalidURL as error:
            raise invalid(f"an argument cannot be sent: {error}", "shorten it") from None

    async def _exchange(
        self, connection: Connection, request: httpx.Request, timeout_s: float | None
    ) -> Reply:
        try:
            response = await connection.exchange(request, timeout_s)
        except BaseException:
            await connection.close()
            raise

        async def release(is_whole: bool) -> None:
            # After a refusal, the request's body may be half sent.
            if is_whole and response.is_success and len(self._idle) < MAX_IDLE:
                connection.used_at = time.monotonic()
                self._idle.append(connection)
            else:
                await connection.close()

        reply = Reply(self.runtime, response, release)
        if response.is_success or response.status_code == 101:
            return reply
        raise await _refusal(reply)

    def _take_idle(self) -> Connection | None:
        """Drops those of a parent process or another event loop, which are not ours to close."""
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if connection.is_ours():
                return connection


async def _refusal(reply: Reply) -> Exception:
    try:
        error = error_in(await reply.json())
    except StockadeError:
        error = None
    status, wait_s = reply.response.status_code, reply.response.headers.get("retry-after", "")
    if error is None:
        # A proxy's answer says nothing of what the server did.
        return unreachable(f"something other than Stockade answered {status}", "check the URL")
    if isinstance(error, CapacityError) and status == 429 and wait_s.isdecimal():
        return _Busy(error, min(int(wait_s), LONGEST_WAIT_S))
    return error
