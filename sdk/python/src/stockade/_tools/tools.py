"""Gives the tools' definitions in each vendor's form, and runs a model's calls."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from typing_extensions import TypeVar

from .._errors import StockadeError, invalid
from .._handle import Handle
from .._modes import Awaiting, Blocking, Linked, operation
from ..types import ToolResult
from . import commands, files
from .tool import Tool

Mode = TypeVar("Mode", default=Blocking)

_ALL = {tool.run.__name__: tool for tool in commands.TOOLS + files.TOOLS}
_FATAL = (
    "unreachable",
    "unauthenticated",
    "sandbox_not_found",
    "budget_exceeded",
    "cli_not_installed",
    "cli_failed",
)
"""No other call that a model could make would get past these."""


class Tools(Linked[Mode]):
    """Lets a model use one sandbox. For an `AsyncSandbox`, `call` is awaited.

    Definitions are typed as `Any`, so that they fit the vendors' own types.
    """

    def __init__(self, sandbox: Handle[Mode], *, only: Sequence[str] | None = None) -> None:
        """With `only`, the other tools are neither defined nor run."""
        super().__init__(sandbox._link)
        self._sandbox = sandbox
        self._tools = _ALL if only is None else {name: _find(_ALL, name) for name in only}

    def openai(self) -> list[Any]:
        """For `tools` in OpenAI's Chat Completions API."""
        return [{"type": "function", "function": it} for it in self._definitions("parameters")]

    def openai_responses(self) -> list[Any]:
        """For `tools` in OpenAI's Responses API."""
        definitions = self._definitions("parameters")
        return [{"type": "function", "strict": False, **it} for it in definitions]

    def anthropic(self) -> list[Any]:
        """For `tools` in Anthropic's Messages API."""
        return self._definitions("input_schema")

    @operation
    async def call(self, name: str, arguments: object) -> ToolResult:
        """Runs a model's call, given a dict or its JSON. A mistake of the model's is a result."""
        try:
            tool = _find(self._tools, name)
            result = await tool.run(self._link, self._sandbox._path, tool.check(arguments))
        except StockadeError as error:
            if error.code in _FATAL:
                raise
            refusal = {"code": error.code, "message": error.message, "hint": error.hint}
            return ToolResult(content=json.dumps({"error": refusal}), is_error=True)
        content = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
        return ToolResult(content=content, is_error=False)

    def _definitions(self, key: str) -> list[dict[str, Any]]:
        return [
            {"name": name, "description": tool.description, key: tool.schema()}
            for name, tool in self._tools.items()
        ]


AsyncTools: TypeAlias = Tools[Awaiting]


def _find(tools: Mapping[str, Tool], name: str) -> Tool:
    if name not in tools:
        raise invalid(f"there is no tool `{name!s:.100}`", f"use one of {', '.join(tools)}")
    return tools[name]
