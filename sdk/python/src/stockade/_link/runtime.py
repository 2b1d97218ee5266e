"""The few things that differ between blocking and asyncio code. See `_modes`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from subprocess import CompletedProcess
from typing import Any, TypeAlias, TypeVar

import httpx

from ..types import Content

T = TypeVar("T")

Steps: TypeAlias = Coroutine[Any, Any, T]
Tracer: TypeAlias = Callable[[str, Mapping[str, Any]], None]


class Runtime(ABC):
    blocks: bool

    @abstractmethod
    def owner(self) -> object:
        """What a connection is tied to. One that was made under another owner is not reused."""

    @abstractmethod
    def transport(self, **options: Any) -> Any:
        """An httpx transport."""

    @abstractmethod
    def body(self, content: Content) -> Any:
        """Content that is not in memory, as that transport takes it."""

    @abstractmethod
    async def exchange(self, transport: Any, request: httpx.Request, on: Tracer) -> httpx.Response:
        """Gives the reply once its headers have come."""

    @abstractmethod
    def reader(self, response: httpx.Response) -> Callable[[], Awaitable[bytes | None]]:
        """A function that gives the body's next chunk, or None at its end."""

    @abstractmethod
    async def settle(self, value: Any) -> Any:
        """The outcome of a call to a method of httpx's network stream."""

    @abstractmethod
    async def close(self, thing: Any) -> None:
        """Closes a transport or a response."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def run(self, argv: Sequence[str], env: Mapping[str, str]) -> CompletedProcess[bytes]:
        """Runs a program on this machine."""

    @abstractmethod
    def spawn(self, steps: Steps[None]) -> Callable[[], object]:
        """Runs steps beside the caller, and gives a function that abandons them."""

    @abstractmethod
    async def protect(self, steps: Steps[T], undo: Callable[[T], Steps[None]] | None = None) -> T:
        """Lets steps end although their caller is cancelled, and then undoes them."""
