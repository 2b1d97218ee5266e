"""Reads one process's events, and after a cut goes on from the same byte."""

from __future__ import annotations

import codecs
import time
from base64 import b64decode
from collections import deque
from contextlib import suppress
from typing import Any, Literal

from .._decode import decode
from .._errors import StockadeError, UnreachableError, lost, unreachable
from .._link.link import Link
from .._link.reply import Reply
from .._link.request import Request, route
from ..types import (
    Approval,
    CollectedFile,
    Denial,
    Event,
    Outcome,
    Output,
    Raised,
    RichResult,
    Skipped,
    Started,
)

PATIENCE_S = 30
"""How long a server may take to come back."""
RETRY_S = 0.1

_Stream = Literal["stdout", "stderr"]
_STREAMS: tuple[_Stream, ...] = ("stdout", "stderr")
_PLAIN: dict[str, type[Any]] = {
    "denied": Denial,
    "approval": Approval,
    "result": RichResult,
    "exception": Raised,
}


def process_path(sandbox: str, process: str) -> str:
    return route("/sandboxes/{}/processes/{}", sandbox, process)


class Follower:
    """Its events end only after the server's last line, so no status is ever made up."""

    def __init__(
        self,
        link: Link,
        *,
        can_resume: bool,
        offsets: tuple[int, int] = (0, 0),
        follow: bool = True,
        lossy: bool = False,
    ) -> None:
        self._link = link
        self._can_resume = can_resume and link.settings.retries > 0
        self._follow, self._lossy = follow, lossy
        self._at = dict(zip(_STREAMS, offsets))
        self._decoders = {it: codecs.getincrementaldecoder("utf-8")("replace") for it in _STREAMS}
        self._ready: deque[Event] = deque()
        self._reply: Reply | None = None
        self.path: str | None = None
        """The process's route, once it has started."""
        self.has_ended = False

    async def open(self, request: Request) -> None:
        await self.close()
        self._reply = await self._link.open(request)

    async def attach(self, path: str) -> None:
        query = {f"{stream}_offset": offset for stream, offset in self._at.items()}
        await self.open(Request("GET", f"{path}/stream", {**query, "follow": self._follow}))

    async def next(self) -> Event | None:
        while not self._ready and not self.has_ended:
            try:
                await self._read_line()
            except UnreachableError as cut:
                await self._resume(cut)
        return self._ready.popleft() if self._ready else None

    async def close(self) -> None:
        if self._reply:
            await self._reply.close()

    async def _read_line(self) -> None:
        if not self._reply or (line := await self._reply.line()) is None:
            raise lost("the stream ended before the command did")
        kind = line["type"]
        if kind in _STREAMS:
            self._at[kind] = line["next"]
            self._add_output(kind, b64decode(line["data"]))
        elif kind == "file":
            self._ready.append(CollectedFile(path=line["path"], data=b64decode(line["data"])))
        elif kind in _PLAIN:
            self._ready.append(decode(_PLAIN[kind], line))
        elif kind == "started" and not self.path:
            started = decode(Started, line)
            self.path = process_path(started.sandbox, started.process)
            self._ready.append(started)
        elif kind == "skipped":
            self._skip(decode(Skipped, line))
        elif kind in ("exit", "running"):
            self._end(line)
            # Reading on to the reply's end frees its connection for the next request.
            with suppress(UnreachableError):
                await self._reply.whole()

    def _add_output(self, stream: _Stream, data: bytes, *, is_last: bool = False) -> None:
        text = self._decoders[stream].decode(data, is_last)
        if data or text:
            self._ready.append(Output(stream=stream, data=data, text=text, next=self._at[stream]))

    def _skip(self, skipped: Skipped) -> None:
        if not self._lossy:
            raise StockadeError(
                "output_lost",
                f"the server no longer has {skipped.stdout + skipped.stderr} bytes of the output",
                "write it to a file, or stream the process with `lossy=True`",
            )
        self._at["stdout"] += skipped.stdout
        self._at["stderr"] += skipped.stderr
        self._ready.append(skipped)

    def _end(self, line: dict[str, Any]) -> None:
        self.has_ended = True
        for stream in _STREAMS:
            self._add_output(stream, b"", is_last=True)
        if line["type"] == "exit":
            self._ready.append(decode(Outcome, line))

    async def _resume(self, cut: UnreachableError) -> None:
        if not self.path:
            raise cut
        deadline = time.monotonic() + PATIENCE_S
        while self._can_resume and time.monotonic() < deadline:
            await self._link.runtime.sleep(RETRY_S)
            with suppress(UnreachableError):
                return await self.attach(self.path)
        raise unreachable(
            cut.message, f"it had started, as {self.path}, and may still run"
        ) from cut
