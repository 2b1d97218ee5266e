"""Ends the sandboxes that a program made: when it is done with them, or when it exits."""

from __future__ import annotations

import atexit
import logging
import os
import signal
from contextlib import suppress
from dataclasses import replace
from types import FrameType

from ._errors import NotFoundError, StockadeError, UnreachableError
from ._link.blocking import BlockingRuntime
from ._link.link import Link
from ._link.request import Request, route
from ._link.settings import Settings
from ._modes import finish
from .types import SandboxInfo

EXIT_TIMEOUT_S = 30
SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_log = logging.getLogger("stockade")
_leftovers: dict[str, tuple[Settings, SandboxInfo]] = {}


async def remove(link: Link, id: str, timeout_s: float | None = None) -> None:
    request = Request("DELETE", route("/sandboxes/{}", id), repeatable=True, timeout_s=timeout_s)
    with suppress(NotFoundError):
        await link.call(request)
    _leftovers.pop(id, None)


async def release(link: Link, info: SandboxInfo, timeout_s: float | None = None) -> None:
    """Deletes a sandbox, or only stops it if that would lose changes that nobody has reviewed."""
    get = Request("GET", route("/sandboxes/{}", info.id), repeatable=True, timeout_s=timeout_s)
    with suppress(NotFoundError):
        if info.workspace and (await link.fetch(SandboxInfo, get)).awaits_review:
            await link.call(replace(get, method="POST", path=f"{get.path}/stop"))
            _leftovers.pop(info.id, None)
            _log.warning(
                "sandbox %s was stopped and kept, since its workspace has changes that were not "
                "promoted. `stockade diff` shows them; call delete() to discard such changes",
                info.id,
            )
            return
    await remove(link, info.id, timeout_s)


def release_at_exit(settings: Settings, info: SandboxInfo) -> None:
    _leftovers[info.id] = (settings, info)
    # These end Python without its exit handlers. A program that handles one keeps its own way.
    for number in SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:
            # Only the main thread may.
            with suppress(ValueError):
                signal.signal(number, _on_signal)


def _on_signal(number: int, frame: FrameType | None) -> None:
    # A handler that has taken this one's place may pass the signal on. The program then lives.
    if signal.getsignal(number) is not _on_signal:
        return
    signal.signal(number, signal.SIG_DFL)
    try:
        _sweep()
    finally:
        os.kill(os.getpid(), number)
        # The first process of a container is not ended by that.
        os._exit(128 + number)


def _sweep() -> None:
    links: dict[Settings, Link] = {}
    away: set[Settings] = set()
    for settings, info in list(_leftovers.values()):
        if settings in away:
            continue
        # By now, a function of the program's may fail, and would leave the sandboxes behind.
        trace = None if callable(settings.traceparent) else settings.traceparent
        last = replace(settings, retries=0, traceparent=trace)
        link = links.setdefault(settings, Link(BlockingRuntime(), last))
        try:
            finish(release(link, info, EXIT_TIMEOUT_S))
        except StockadeError as error:
            _log.warning("sandbox %s is left until it is idle: %s", info.id, error)
            if isinstance(error, UnreachableError):
                away.add(settings)
    for link in links.values():
        finish(link.close())


atexit.register(_sweep)
if hasattr(os, "register_at_fork"):
    # They are the parent's.
    os.register_at_fork(after_in_child=_leftovers.clear)
