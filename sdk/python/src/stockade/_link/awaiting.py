"""The runtime of `AsyncSandbox` and `AsyncClient`, on asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE, CompletedProcess
from typing import Any

import httpx

from .._errors import StockadeError
from ..types import Content
from .content import as_bytes, chunks_of
from .runtime import Runtime, Steps, T, Tracer

GRACE_S = 5
"""How long a cancellation waits for protected steps."""

# An event loop holds its tasks only weakly.
_tasks: set[asyncio.Task[Any]] = set()


class AwaitingRuntime(Runtime):
    blocks = False

    def owner(self) -> object:
        return asyncio.get_running_loop()

    def transport(self, **options: Any) -> httpx.AsyncHTTPTransport:
        return httpx.AsyncHTTPTransport(**options)

    async def body(self, content: Content) -> AsyncIterator[bytes]:
        if isinstance(content, AsyncIterable):
            async for given in content:
                yield as_bytes(given)
            return
        chunks = chunks_of(content)
        while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
            yield chunk

    async def exchange(
        self, transport: httpx.AsyncHTTPTransport, request: httpx.Request, on: Tracer
    ) -> httpx.Response:
        async def trace(event: str, details: Mapping[str, Any]) -> None:
            on(event, details)

        request.extensions["trace"] = trace
        return await transport.handle_async_request(request)

    def reader(self, response: httpx.Response) -> Callable[[], Awaitable[bytes | None]]:
        chunks = response.aiter_raw()

        async def read() -> bytes | None:
            async for chunk in chunks:
                return chunk
            return None

        return read

    async def settle(self, value: Any) -> Any:
        return await value

    async def close(self, thing: Any) -> None:
        await thing.aclose()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def run(self, argv: Sequence[str], env: Mapping[str, str]) -> CompletedProcess[bytes]:
        child = await asyncio.create_subprocess_exec(
            *argv, env=env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
        try:
            output = await child.communicate()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
            raise
        return CompletedProcess(argv, await child.wait(), *output)

    def spawn(self, steps: Steps[None]) -> Callable[[], object]:
        return _start(steps).cancel

    async def protect(self, steps: Steps[T], undo: Callable[[T], Steps[None]] | None = None) -> T:
        task = _start(steps)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            await asyncio.shield(_start(_wind_up(task, undo)))
            raise


def _start(steps: Steps[T]) -> asyncio.Task[T]:
    task = asyncio.create_task(steps)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


async def _wind_up(task: asyncio.Task[T], undo: Callable[[T], Steps[None]] | None) -> None:
    # The caller is to see its cancellation, and not a failure of what it no longer wants.
    with suppress(asyncio.TimeoutError, StockadeError):
        done = await asyncio.wait_for(task, GRACE_S)
        if undo:
            await undo(done)
