"""A connection whose far end is a program's standard input and output."""

from __future__ import annotations

import os
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from .connection import Connection
from .runtime import Runtime

ORIGIN = "http://localhost"


class Bridge(Connection):
    """httpx connects only to addresses, so a private socket exists until it has done that."""

    def __init__(self, runtime: Runtime, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self._argv, self._env = argv, env
        self._child: subprocess.Popen[bytes] | None = None
        # A socket's path has at most 103 bytes on some systems, and TMPDIR may be long.
        short = None if len(os.fsencode(tempfile.gettempdir())) < 70 else "/tmp"
        self._folder = tempfile.TemporaryDirectory(prefix="stockade-", dir=short)
        path = os.path.join(self._folder.name, "socket")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(path)
        self._listener.listen()
        super().__init__(runtime, ORIGIN, path)

    def on_connect(self, connected: socket.socket) -> None:
        with self._listener.accept()[0] as far:
            far.setblocking(True)
            ends = far.fileno()
            self._child = subprocess.Popen(self._argv, env=self._env, stdin=ends, stdout=ends)
        self._stop_listening()

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self._stop_listening()
            if self._child:
                self._child.terminate()
                self._child.wait()

    def _stop_listening(self) -> None:
        self._listener.close()
        self._folder.cleanup()
