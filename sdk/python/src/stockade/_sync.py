"""The blocking classes."""

from __future__ import annotations

from typing_extensions import Self, Unpack

from ._client import BaseClient
from ._link.blocking import BlockingRuntime
from ._link.link import Link
from ._link.settings import settle
from ._modes import Blocking, finish
from ._sandbox import BaseSandbox
from .types import SandboxOptions


class Sandbox(BaseSandbox[Blocking, "Sandbox"]):
    """A Linux computer, on the server that the environment names, or else on the local one."""

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        """Creates it. Use `Client.sandboxes` for another server."""
        super().__init__(Link(BlockingRuntime(), settle()), owns_link=True)
        finish(self._create(options))

    @classmethod
    def connect(cls, reference: str) -> Self:
        """By its name, its id, or a unique prefix of that. It is never deleted for you."""
        blank = cls._blank(Link(BlockingRuntime(), settle()), owns_link=True)
        return finish(blank._connect(reference))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client(BaseClient[Blocking, Sandbox]):
    """One server. Threads may share it."""

    _runtime = BlockingRuntime()
    _kind = Sandbox

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
