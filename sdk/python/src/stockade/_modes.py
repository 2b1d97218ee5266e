"""Gives one body of logic both a blocking and an asyncio face.

All logic is written as coroutines that wait only through their link's runtime. The blocking
runtime never suspends, so such a coroutine runs to its end in one step, on the caller's thread and
with no event loop. `operation` and `streaming` take that step for an object in the blocking mode,
and their overloads tell a type checker which face an object has.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import update_wrapper, wraps
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

if TYPE_CHECKING:
    from ._link.link import Link

P = ParamSpec("P")
T = TypeVar("T")


class Blocking:
    """Marks an object whose methods return once they are done."""


class Awaiting:
    """Marks an object whose methods are awaited."""


Mode = TypeVar("Mode")


class Linked(Generic[Mode]):
    """Something on a server."""

    def __init__(self, link: Link) -> None:
        self._link = link


def finish(steps: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only through the blocking runtime."""
    try:
        steps.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    steps.close()
    raise RuntimeError("a blocking call tried to wait for an event loop")


class operation(Generic[P, T]):
    """Marks a method that gives one value."""

    def __init__(self, logic: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        @wraps(logic)
        def blocking(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return finish(logic(owner, *args, **kwargs))

        self._logic, self._blocking = logic, blocking
        update_wrapper(cast(Any, self), logic)

    @overload
    def __get__(self, owner: None, kind: type) -> operation[P, T]: ...
    @overload
    def __get__(self, owner: Linked[Blocking], kind: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, owner: Linked[Awaiting], kind: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, owner: Linked[Any] | None, kind: type) -> Any:
        if owner is None:
            return self
        return MethodType(self._blocking if owner._link.runtime.blocks else self._logic, owner)


class streaming(Generic[P, T]):
    """Marks a method that gives values as they come."""

    def __init__(self, logic: Callable[Concatenate[Any, P], AsyncGenerator[T, None]]) -> None:
        @wraps(logic)
        def blocking(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
            return _iterate(logic(owner, *args, **kwargs))

        self._logic, self._blocking = logic, blocking
        update_wrapper(cast(Any, self), logic)

    @overload
    def __get__(self, owner: None, kind: type) -> streaming[P, T]: ...
    @overload
    def __get__(
        self, owner: Linked[Blocking], kind: type
    ) -> Callable[P, Generator[T, None, None]]: ...
    @overload
    def __get__(
        self, owner: Linked[Awaiting], kind: type
    ) -> Callable[P, AsyncGenerator[T, None]]: ...
    def __get__(self, owner: Linked[Any] | None, kind: type) -> Any:
        if owner is None:
            return self
        return MethodType(self._blocking if owner._link.runtime.blocks else self._logic, owner)


def _iterate(values: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            try:
                value = finish(values.__anext__())
            except StopAsyncIteration:
                return
            yield value
    finally:
        finish(values.aclose())
