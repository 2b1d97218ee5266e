"""The three kinds of server: local, behind SSH, and at an HTTP address."""

from __future__ import annotations

import os
import re
import socket
import struct
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

import httpx

from .._errors import PermissionDeniedError, invalid, unreachable
from .bridge import ORIGIN, Bridge
from .cli import run_cli
from .connection import Connection, Unsent
from .runtime import Runtime
from .settings import Settings

PREFIX = "/api/v1"
PATIENCE_S = 120
"""For a server that is starting, or an `ssh` that asks for a password."""
SOCKET = "run/api.sock"
MAX_SOCKET_PATH = 107


class Endpoint(Protocol):
    base: str
    """What a route is appended to."""

    async def connect(self, runtime: Runtime) -> Connection: ...


def endpoint_of(settings: Settings) -> Endpoint:
    if isinstance(settings.server, Path):
        return _Local(settings.server, settings)
    return _Ssh(settings.server) if settings.server.startswith("ssh://") else _Http(settings.server)


class _Http:
    def __init__(self, text: str) -> None:
        hint = "write it like http://127.0.0.1:7700"
        bad = invalid("the server's URL is not an http://, https:// or ssh:// URL", hint)
        try:
            url = httpx.URL(text)
        except httpx.InvalidURL:
            raise bad from None
        is_plain = not (url.userinfo or url.query or url.fragment) and 0 <= (url.port or 0) < 65536
        if url.scheme not in ("http", "https") or not url.host or not is_plain:
            raise bad
        self._origin = f"{url.scheme}://{url.netloc.decode()}"
        self.base = self._origin + url.raw_path.decode().rstrip("/?").removesuffix(PREFIX) + PREFIX

    async def connect(self, runtime: Runtime) -> Connection:
        return Connection(runtime, self._origin)


class _Ssh:
    base = ORIGIN + PREFIX

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        # An SSH configuration may put these parts in a shell command, as `%h` and `%r`.
        parts = self._url.removeprefix("ssh://").split("@")
        if not all(re.fullmatch(r"(?!-)[\w.:\[\]-]+", part, re.ASCII) for part in parts):
            hint = "write it like ssh://user@host:22"
            raise invalid("the server's URL does not name an SSH host", hint)

    async def connect(self, runtime: Runtime) -> Connection:
        # `ssh` must outlast a Ctrl-C, after which it carries the request that kills the command.
        argv = ["/bin/sh", "-c", "trap '' INT QUIT; exec ssh \"$@\"", "stockade", "-T", "-a", "-x"]
        argv += ["-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none"]
        connection = Bridge(runtime, [*argv, "--", self._url, "stockade", "dial"], os.environ)
        if await connection.greet(PATIENCE_S):
            return connection
        hint = f"check that `ssh {self._url} stockade ls` works, and prints nothing else"
        raise Unsent(unreachable(f"cannot reach {self._url}", hint))


class _Local:
    base = ORIGIN + PREFIX

    def __init__(self, data_dir: Path, settings: Settings) -> None:
        if sys.platform != "linux":
            raise invalid("a local server needs Linux", "set STOCKADE_URL")
        self._data_dir, self._settings = data_dir, settings
        self._has_connected = False

    async def connect(self, runtime: Runtime) -> Connection:
        connection = await self._dial(runtime)
        if not connection:
            await self._start(runtime)
            connection = await self._dial(runtime)
        if not connection:
            raise self._gone()
        self._has_connected = True
        return connection

    async def _dial(self, runtime: Runtime) -> Connection | None:
        path = str(self._data_dir / SOCKET)
        if not os.path.exists(path):
            return None
        with ExitStack() as held:
            if len(os.fsencode(path)) > MAX_SOCKET_PATH:
                try:
                    folder = os.open(self._data_dir, os.O_PATH)
                except OSError:
                    return None
                held.callback(os.close, folder)
                path = f"/proc/self/fd/{folder}/{SOCKET}"
            connection = _Peer(runtime, ORIGIN, path)
            return connection if await connection.greet(PATIENCE_S) else None

    async def _start(self, runtime: Runtime) -> None:
        # A server that someone runs by hand may be restarting, and another must not take its place.
        mark = self._data_dir / "run/on-demand"
        if self._has_connected and not (mark.is_file() and mark.stat().st_size):
            raise self._gone()
        await run_cli(runtime, self._settings, "dial")

    def _gone(self) -> Unsent:
        hint = f"see {self._data_dir / 'server.log'}, and run `stockade doctor`"
        return Unsent(unreachable("the local server has ended", hint))


class _Peer(Connection):
    """Files and variables go only to a server of this user's, or of root's."""

    def on_connect(self, connected: socket.socket) -> None:
        credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if struct.unpack("iII", credentials)[1] not in (0, os.geteuid()):
            connected.close()
            message = "the local server belongs to another user"
            hint = "set STOCKADE_DATA_DIR to a folder of your own"
            raise PermissionDeniedError("forbidden", message, hint)
