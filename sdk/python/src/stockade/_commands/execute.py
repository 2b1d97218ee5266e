"""Starts a command or code through a streaming route, and ends it if its caller leaves."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress

from .._errors import StockadeError, UnreachableError
from .._link.link import Link
from .._link.request import Request
from ..types import CodeOptions, Command, Content, Event, Outcome, Started
from .follow import Follower

SIGINT, SIGKILL = 2, 9
ONE_SHOT = "/run/stream"
MAX_INLINE_INPUT = 64 * 1024
"""Longer input is sent by itself, since a JSON body is bounded."""
SIGNAL_TIMEOUT_S = 5


def program_fields(command: Command | None) -> dict[str, object]:
    return {"command" if isinstance(command, str) else "argv": command}


def code_fields(code: str, lang: str, options: CodeOptions) -> dict[str, object]:
    files = [
        {"path": path, "data": b64encode(it.encode() if isinstance(it, str) else it).decode()}
        for path, it in (options.get("files") or {}).items()
    ]
    return {"code": code, "lang": lang, "files": files or None}


async def execute(
    link: Link, path: str, fields: Mapping[str, object], stdin: Content | None = None
) -> AsyncGenerator[Event, None]:
    """The request is never sent twice: after a cut, only the reading goes on."""
    is_code, is_one_shot = "code" in fields, path == ONE_SHOT
    is_inline = stdin is None or _fits_in_json(stdin)
    body = {**fields, **({"stdin": stdin} if is_inline else {"open_stdin": True})}
    # A cut closes a command's input, ends a one-shot run, and loses an interpreter's results.
    follower = Follower(link, can_resume=stdin is None and not is_code and not is_one_shot)
    feeder = _Feeder(link)
    is_left_alone = is_one_shot

    async def begin() -> Event | None:
        await follower.open(Request("POST", path, json=body))
        return await follower.next()

    async def leave() -> None:
        try:
            if follower.path and not follower.has_ended and not is_left_alone:
                await _signal(link, follower.path, SIGINT if is_code else SIGKILL)
        finally:
            feeder.abandon()
            await follower.close()

    try:
        # Code that waits for its turn does not run if its client leaves. A command would, so a
        # cancellation first learns which process to end.
        event = await (begin() if is_code else link.runtime.protect(begin()))
        while event is not None:
            if isinstance(event, Started) and follower.path and stdin is not None and not is_inline:
                feeder.start(follower.path, stdin)
            if isinstance(event, Outcome) and feeder.failure:
                raise feeder.failure
            yield event
            event = await follower.next()
    except UnreachableError:
        is_left_alone = True
        raise
    finally:
        await link.runtime.protect(leave())


def _fits_in_json(stdin: Content) -> bool:
    if not isinstance(stdin, str) or len(stdin) > MAX_INLINE_INPUT:
        return False
    # Text that stands for bytes which are not UTF-8 does not.
    return stdin.encode(errors="replace").decode() == stdin


async def _signal(link: Link, path: str, number: int) -> None:
    request = Request("POST", f"{path}/signal", json={"signal": number}, timeout_s=SIGNAL_TIMEOUT_S)
    # What ended the call matters more than a failure here, most often that the command has ended.
    with suppress(StockadeError):
        await link.call(request)


class _Feeder:
    """Writes input while the caller reads, or a command that echoes it would block both."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.failure: Exception | None = None
        self.abandon: Callable[[], object] = lambda: None

    def start(self, path: str, content: Content) -> None:
        self.abandon = self._link.runtime.spawn(self._feed(path, content))

    async def _feed(self, path: str, content: Content) -> None:
        try:
            await self._link.call(
                Request("POST", f"{path}/stdin", {"close": True}, content=content)
            )
        except Exception as error:
            unwanted = ("process_ended", "stdin_closed", "sandbox_not_found")
            if not (isinstance(error, StockadeError) and error.code in unwanted):
                # A command must not take a part of its input for all of it.
                self.failure = error
                await _signal(self._link, path, SIGKILL)
