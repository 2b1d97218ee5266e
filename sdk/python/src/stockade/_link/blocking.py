"""The runtime of `Sandbox` and `Client`. None of its coroutines ever suspends."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

import httpx

from .._modes import finish
from ..types import Content
from .content import chunks_of
from .runtime import Runtime, Steps, T, Tracer


class BlockingRuntime(Runtime):
    blocks = True

    def owner(self) -> object:
        return os.getpid()

    def transport(self, **options: Any) -> httpx.HTTPTransport:
        return httpx.HTTPTransport(**options)

    def body(self, content: Content) -> Iterator[bytes]:
        return chunks_of(content)

    async def exchange(
        self, transport: httpx.HTTPTransport, request: httpx.Request, on: Tracer
    ) -> httpx.Response:
        request.extensions["trace"] = on
        return transport.handle_request(request)

    def reader(self, response: httpx.Response) -> Callable[[], Awaitable[bytes | None]]:
        chunks = response.iter_raw()

        async def read() -> bytes | None:
            return next(chunks, None)

        return read

    async def settle(self, value: Any) -> Any:
        return value

    async def close(self, thing: Any) -> None:
        thing.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run(
        self, argv: Sequence[str], env: Mapping[str, str]
    ) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True)

    def spawn(self, steps: Steps[None]) -> Callable[[], object]:
        threading.Thread(target=finish, args=(steps,), daemon=True).start()
        # A thread cannot be stopped. It ends with its request.
        return lambda: None

    async def protect(self, steps: Steps[T], undo: Callable[[T], Steps[None]] | None = None) -> T:
        return await steps
