"""Tasks and budgets. Only the administrator may name a `project`."""

from __future__ import annotations

import builtins
from typing import Literal

from .._link.request import Request, route
from .._modes import Linked, Mode, operation
from ..types import Budget, BudgetScope, FinishedTask, Receipt


class Tasks(Linked[Mode]):
    """A task is all the sandboxes that were created with its name as `task`."""

    @operation
    async def finish(
        self, name: str, outcome: Literal["pass", "fail"], *, outside_usd: float | None = None
    ) -> FinishedTask:
        """Says how it ended, and what it cost beside its sandboxes. A later call replaces that."""
        fields = {"outcome": outcome, "outside_usd": outside_usd}
        request = Request("POST", route("/tasks/{}/finish", name), json=fields)
        return await self._link.fetch(FinishedTask, request)

    @operation
    async def receipt(self, name: str) -> Receipt:
        """A signed account of what its sandboxes did, deleted ones too."""
        return await self._link.fetch(Receipt, Request("GET", route("/tasks/{}/receipt", name)))


class Budgets(Linked[Mode]):
    @operation
    async def set(
        self,
        scope: BudgetScope,
        name: str,
        *,
        spend_usd: float | None = None,
        tokens: int | None = None,
        commands: int | None = None,
        sandboxes: int | None = None,
        project: str | None = None,
    ) -> Budget:
        """A limit that is left out does not apply. `spend_usd` needs a server with a rate card."""
        fields = dict(spend_usd=spend_usd, tokens=tokens, commands=commands, sandboxes=sandboxes)
        path = route("/budgets/{}/{}", scope, name)
        request = Request("PUT", path, {"project": project}, json=fields)
        return await self._link.fetch(Budget, request)

    @operation
    async def list(self) -> builtins.list[Budget]:
        return await self._link.fetch_all(Budget, Request("GET", "/budgets"))

    @operation
    async def delete(self, scope: BudgetScope, name: str, *, project: str | None = None) -> None:
        path = route("/budgets/{}/{}", scope, name)
        await self._link.call(Request("DELETE", path, {"project": project}))
