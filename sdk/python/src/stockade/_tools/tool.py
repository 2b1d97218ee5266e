"""Declares a tool, and checks what a model wrote for it."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._errors import invalid
from .._link.link import Link

BUDGET_BYTES = 16 * 1024
"""About the most that a tool gives a model at once, as for the server's lean results."""

_TYPES = {str: "string", int: "integer", bool: "boolean"}


@dataclass(frozen=True)
class Parameter:
    kind: type
    description: str
    choices: tuple[str, ...] = ()

    def schema(self) -> dict[str, Any]:
        schema = {"type": _TYPES[self.kind], "description": self.description}
        return {**schema, "enum": list(self.choices)} if self.choices else schema


@dataclass(frozen=True)
class Tool:
    run: Callable[[Link, str, dict[str, Any]], Awaitable[object]]
    """Takes the sandbox's route and the arguments. Its name is the tool's."""
    description: str
    required: Mapping[str, Parameter] = field(default_factory=dict)
    optional: Mapping[str, Parameter] = field(default_factory=dict)

    def schema(self) -> dict[str, Any]:
        parameters = {**self.required, **self.optional}
        return {
            "type": "object",
            "properties": {name: parameter.schema() for name, parameter in parameters.items()},
            "required": list(self.required),
            "additionalProperties": False,
        }

    def check(self, arguments: object) -> dict[str, Any]:
        """Only the schema's fields pass, so a model cannot choose a user or any other option."""
        parameters = {**self.required, **self.optional}
        hint = f"give an object with these fields: {', '.join(parameters)}"
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments.strip() or "{}")
            except (ValueError, RecursionError) as error:
                raise invalid(f"the arguments are not JSON: {error}", hint) from None
        if not isinstance(arguments, Mapping):
            raise invalid("the arguments are not an object", hint)
        # Models often write null for what they leave out.
        given = {name: value for name, value in arguments.items() if value is not None}
        for name, value in given.items():
            if (wanted := parameters.get(name)) is None:
                raise invalid(f"there is no argument `{name!s:.100}`", hint)
            if type(value) is not wanted.kind:
                raise invalid(f"`{name}` has a wrong type", f"give a JSON {_TYPES[wanted.kind]}")
            if wanted.choices and value not in wanted.choices:
                raise invalid(f"`{name}` has a wrong value", f"give {' or '.join(wanted.choices)}")
        if missing := [name for name in self.required if name not in given]:
            raise invalid(f"`{missing[0]}` is missing", hint)
        return given
