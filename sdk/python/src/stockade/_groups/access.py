"""Policies, secrets, approvals and keys. Only the administrator may name a `project`."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Literal

from typing_extensions import Unpack

from .._link.request import Request, route
from .._modes import Linked, Mode, operation
from ..types import (
    Approval,
    Explanation,
    IssuedKey,
    Key,
    KeyOptions,
    NamedPolicy,
    PolicyOptions,
    Secret,
)


class Policies(Linked[Mode]):
    @operation
    async def set(self, name: str, policy: str, *, project: str | None = None) -> NamedPolicy:
        """Stores TOML under a name. Sandboxes that follow that name change at once."""
        path = route("/policies/{}", name)
        request = Request("PUT", path, {"project": project}, json={"policy": policy})
        return await self._link.fetch(NamedPolicy, request)

    @operation
    async def get(self, name: str, *, project: str | None = None) -> NamedPolicy:
        request = Request("GET", route("/policies/{}", name), {"project": project})
        return await self._link.fetch(NamedPolicy, request)

    @operation
    async def list(self, *, project: str | None = None) -> builtins.list[NamedPolicy]:
        request = Request("GET", "/policies", {"project": project})
        return await self._link.fetch_all(NamedPolicy, request)

    @operation
    async def delete(self, name: str, *, project: str | None = None) -> None:
        await self._link.call(Request("DELETE", route("/policies/{}", name), {"project": project}))

    @operation
    async def explain(
        self,
        target: str | None = None,
        *,
        method: str | None = None,
        command: str | None = None,
        sandbox: str | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> Explanation:
        """What a policy, or a sandbox's, would decide for a URL, a `HOST[:PORT]` or a command."""
        asked = {"target": target, "method": method, "command": command, "sandbox": sandbox}
        request = Request("POST", "/explain", json={**policy, **asked}, repeatable=True)
        return await self._link.fetch(Explanation, request)


class Secrets(Linked[Mode]):
    @operation
    async def set(
        self,
        name: str,
        value: str,
        *,
        hosts: Sequence[str] | None = None,
        env: str | None = None,
        header: str | None = None,
        query: str | None = None,
        project: str | None = None,
    ) -> Secret:
        """Only `hosts` get the value. With no options, a secret that exists gets a new one."""
        fields = {"value": value, "hosts": hosts, "env": env, "header": header, "query": query}
        request = Request("PUT", route("/secrets/{}", name), {"project": project}, json=fields)
        return await self._link.fetch(Secret, request)

    @operation
    async def list(self, *, project: str | None = None) -> builtins.list[Secret]:
        return await self._link.fetch_all(Secret, Request("GET", "/secrets", {"project": project}))

    @operation
    async def delete(self, name: str, *, project: str | None = None) -> None:
        await self._link.call(Request("DELETE", route("/secrets/{}", name), {"project": project}))


class Approvals(Linked[Mode]):
    @operation
    async def list(self) -> builtins.list[Approval]:
        """Those that wait, without content over 64 KiB."""
        return await self._link.fetch_all(Approval, Request("GET", "/approvals"))

    @operation
    async def get(self, id: str) -> Approval:
        return await self._link.fetch(Approval, Request("GET", route("/approvals/{}", id)))

    @operation
    async def approve(self, id: str, *, scope: Literal["once", "sandbox"] = "once") -> None:
        path = route("/approvals/{}/approve", id)
        await self._link.call(Request("POST", path, json={"scope": scope}))

    @operation
    async def deny(self, id: str) -> None:
        await self._link.call(Request("POST", route("/approvals/{}/deny", id)))


class Keys(Linked[Mode]):
    """For the administrator only."""

    @operation
    async def create(self, **options: Unpack[KeyOptions]) -> IssuedKey:
        return await self._link.fetch(IssuedKey, Request("POST", "/keys", json=options))

    @operation
    async def list(self) -> builtins.list[Key]:
        return await self._link.fetch_all(Key, Request("GET", "/keys"))

    @operation
    async def delete(self, id: str) -> None:
        await self._link.call(Request("DELETE", route("/keys/{}", id)))
