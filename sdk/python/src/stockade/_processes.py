"""Commands that run by themselves."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import TypeAlias

from ._commands.execute import SIGKILL
from ._commands.follow import Follower, process_path
from ._commands.gather import MAX_OUTPUT_BYTES, gather
from ._link.link import Link
from ._link.request import Request, route
from ._modes import Awaiting, Blocking, Linked, Mode, operation, streaming
from .types import Content, Event, ProcessInfo, ProcessOutput, Result


class BaseProcess(Linked[Mode]):
    """A command that runs, or ran. Leaving or cancelling one of these calls leaves it running."""

    def __init__(self, link: Link, info: ProcessInfo) -> None:
        super().__init__(link)
        self.id = info.process
        self._path = process_path(info.sandbox, info.process)

    def __repr__(self) -> str:
        return f"<Process {self.id}>"

    @operation
    async def info(self, *, wait_s: float | None = None) -> ProcessInfo:
        """Describes it, after waiting up to `wait_s` for its end."""
        return await self._link.fetch(ProcessInfo, Request("GET", self._path, {"wait_s": wait_s}))

    @operation
    async def wait(
        self, *, check: bool = False, max_output_bytes: int = MAX_OUTPUT_BYTES
    ) -> Result:
        """Waits for its end, and gives all of its output."""
        events = self._events(Follower(self._link, can_resume=True))
        return await gather(events, check, max_output_bytes)

    @streaming
    def stream(
        self,
        *,
        stdout_offset: int = 0,
        stderr_offset: int = 0,
        follow: bool = True,
        lossy: bool = False,
    ) -> AsyncGenerator[Event, None]:
        """Its events. Without `follow` they end with the output so far.

        Output that the server no longer has raises `output_lost`, or with `lossy` gives `Skipped`.
        """
        offsets = (stdout_offset, stderr_offset)
        return self._events(
            Follower(self._link, can_resume=True, offsets=offsets, follow=follow, lossy=lossy)
        )

    @operation
    async def output(
        self,
        *,
        stdout_offset: int | None = None,
        stderr_offset: int | None = None,
        length: int | None = None,
        wait_s: float | None = None,
        max_output_bytes: int | None = None,
        raw: bool | None = None,
    ) -> ProcessOutput:
        """Its output so far, shortened for a model."""
        query = {
            "stdout_offset": stdout_offset,
            "stderr_offset": stderr_offset,
            "length": length,
            "wait_s": wait_s,
            "max_output_bytes": max_output_bytes,
            "raw": raw,
        }
        return await self._link.fetch(ProcessOutput, Request("GET", f"{self._path}/output", query))

    @operation
    async def write(self, content: Content = b"", *, close: bool = False) -> None:
        """Writes to a process that has `open_stdin` or a terminal. With `close`, its input ends."""
        request = Request("POST", f"{self._path}/stdin", {"close": close}, content=content)
        await self._link.call(request)

    @operation
    async def kill(self, signal: int = SIGKILL) -> None:
        """Sends a signal, by its number on Linux. The default ends every descendant too."""
        await self._link.call(Request("POST", f"{self._path}/signal", json={"signal": signal}))

    @operation
    async def resize(self, *, cols: int, rows: int) -> None:
        size = {"cols": cols, "rows": rows}
        await self._link.call(Request("POST", f"{self._path}/resize", json=size, repeatable=True))

    async def _events(self, follower: Follower) -> AsyncGenerator[Event, None]:
        try:
            await follower.attach(self._path)
            while (event := await follower.next()) is not None:
                yield event
        finally:
            await follower.close()


Process: TypeAlias = BaseProcess[Blocking]
AsyncProcess: TypeAlias = BaseProcess[Awaiting]


class Processes(Linked[Mode]):
    def __init__(self, link: Link, sandbox: str) -> None:
        super().__init__(link)
        self._sandbox = sandbox

    @operation
    async def get(self, reference: str) -> BaseProcess[Mode]:
        """By its id, a unique prefix of that, or the name of an interpreter's context."""
        request = Request("GET", process_path(self._sandbox, reference))
        return BaseProcess(self._link, await self._link.fetch(ProcessInfo, request))

    @operation
    async def list(self) -> list[ProcessInfo]:
        """Those that run or are remembered, oldest first."""
        request = Request("GET", route("/sandboxes/{}/processes", self._sandbox))
        return await self._link.fetch_all(ProcessInfo, request)
