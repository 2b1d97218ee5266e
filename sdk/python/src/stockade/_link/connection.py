"""One connection to the server."""

from __future__ import annotations

import socket
import ssl
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

import httpx

from .._errors import StockadeError, UnreachableError, lost, unreachable
from .runtime import Runtime

CONNECT_TIMEOUT_S = 15
REUSE_WITHIN_S = 30
"""Well inside the time after which a server closes an idle connection."""


class Unsent(Exception):
    """No byte of the request has left, so it is safe to try again."""

    def __init__(self, error: StockadeError) -> None:
        self.error = error


class Connection:
    """An httpx transport that connects once, so that each connection is checked and greeted.

    It reads no proxy variable and follows no redirect, so the key goes only to the server.
    """

    def __init__(self, runtime: Runtime, origin: str, socket_path: str | None = None) -> None:
        self._runtime = runtime
        self._origin = origin
        self._owner = runtime.owner()
        self._has_connected = False
        self.used_at = time.monotonic()
        self._transport = runtime.transport(
            uds=socket_path,
            # Loading the authorities is slow, and a plain connection has no use for them.
            verify=_authorities() if origin.startswith("https:") else False,
            socket_options=None if socket_path else _keepalive(),
            limits=httpx.Limits(max_connections=1, keepalive_expiry=None),
            trust_env=False,
        )

    def is_ours(self) -> bool:
        return self._owner == self._runtime.owner()

    async def exchange(self, request: httpx.Request, timeout_s: float | None) -> httpx.Response:
        """`timeout_s` bounds each silence of the server."""
        timeout = httpx.Timeout(timeout_s, connect=CONNECT_TIMEOUT_S)
        request.extensions["timeout"] = timeout.as_dict()
        try:
            return await self._runtime.exchange(self._transport, request, self._trace)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            message = f"cannot reach {self._origin}: {str(error) or 'no answer'}"
            hint = "check the URL, and that `stockade serve` is running there"
            raise Unsent(unreachable(message, hint)) from error
        except httpx.TransportError as error:
            raise lost(error) from error

    async def greet(self, timeout_s: float) -> bool:
        """A local server may be just ending. Once it has answered on a connection, it stays."""
        has_answered = False
        try:
            request = httpx.Request("GET", f"{self._origin}/healthz")
            response = await self.exchange(request, timeout_s)
            read = self._runtime.reader(response)
            while await read() is not None:
                pass
            has_answered = response.is_success
        except (Unsent, UnreachableError, httpx.TransportError):
            pass
        finally:
            if not has_answered:
                await self.close()
        return has_answered

    async def close(self) -> None:
        await self._runtime.close(self._transport)

    def on_connect(self, connected: socket.socket) -> None:
        """Is called before anything is sent."""

    def _trace(self, event: str, details: Mapping[str, Any]) -> None:
        if not event.startswith("connection.connect_"):
            return
        if event.endswith(".started") and self._has_connected:
            raise Unsent(lost("it was closed while idle"))
        if event.endswith(".complete"):
            self._has_connected = True
            self.on_connect(details["return_value"].get_extra_info("socket"))


@cache
def _authorities() -> ssl.SSLContext:
    """The system's, or those in `SSL_CERT_FILE`."""
    return ssl.create_default_context()


def _keepalive() -> list[tuple[int, int, int]]:
    """A command may be silent for hours, so only probes can tell that its server has gone."""
    probes = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
    known = [(getattr(socket, name), n) for name, n in probes.items() if hasattr(socket, name)]
    tuned = [(int(socket.IPPROTO_TCP), option, n) for option, n in known]
    return [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *tuned]
