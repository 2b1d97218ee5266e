"""Finds where a JSON Schema has changed in a way that breaks a client."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from enum import Enum
from functools import reduce
from itertools import product
from typing import Any, Iterator

Json = Any

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
NOTES = ("description", "title", "default", "example", "examples", "deprecated")
COMBINERS = ("$ref", "allOf", "anyOf", "oneOf")
NESTED = {"items": "[]", "additionalProperties": ".*", "propertyNames": ".(name)"}
WIDER = {"integer": "number", "int32": "int64", "float": "double"}


class Way(Enum):
    REQUEST = "request"
    REPLY = "reply"


@dataclass
class Shape:
    """One alternative of a schema, with no reference or combination left at its top."""

    type: str | None = None
    values: list[Json] | None = None
    fields: dict[str, Json] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    keywords: dict[str, Json] = field(default_factory=dict)

    def joined(self, other: Shape) -> Shape:
        # The server describes fields that come all together or not at all as an object or null.
        if {self.type, other.type} == {"object", "null"}:
            return self if self.type == "object" else other
        return Shape(
            other.type or self.type,
            self.values if other.values is None else other.values,
            {**self.fields, **other.fields},
            self.required | other.required,
            {**self.keywords, **other.keywords},
        )


def resolve(document: Json, node: Json) -> Json:
    while "$ref" in node:
        node = reduce(lambda parent, key: parent[key], node["$ref"].split("/")[1:], document)
    return node


def shapes(document: Json, schema: Json) -> list[Shape]:
    if isinstance(schema, bool):
        return [Shape()] if schema else []
    rest = {key: value for key, value in schema.items() if key not in NOTES + COMBINERS}
    types = rest.pop("type", None)
    values = [rest.pop("const")] if "const" in rest else rest.pop("enum", None)
    fields, required = rest.pop("properties", {}), frozenset(rest.pop("required", ()))
    names = types if isinstance(types, list) else [types]
    parts = [[Shape(name, values, fields, required, rest) for name in names]]
    if "$ref" in schema:
        parts.append(shapes(document, resolve(document, schema)))
    parts += [shapes(document, part) for part in schema.get("allOf", ())]
    for choices in (schema[key] for key in ("anyOf", "oneOf") if key in schema):
        parts.append([shape for choice in choices for shape in shapes(document, choice)])
    return [reduce(Shape.joined, chosen) for chosen in product(*parts)]


class Comparison:
    """Compares schemas of two documents. Each break is a path below the schema, and a cause."""

    def __init__(self, old: Json, new: Json, way: Way) -> None:
        self.old, self.new, self.way = old, new, way
        self.known: dict[str, list[str]] = {}

    def breaks(self, old: Json, new: Json) -> list[str]:
        key = json.dumps([old, new])
        if key not in self.known:
            # A schema may contain itself.
            self.known[key] = []
            found = self.of_alternatives(shapes(self.old, old), shapes(self.new, new))
            self.known[key] = list(dict.fromkeys(found))
        return self.known[key]

    def of_alternatives(self, olds: list[Shape], news: list[Shape]) -> Iterator[str]:
        for old in olds:
            heirs = [new for new in news if self.corresponds(old, new)]
            if heirs:
                yield from min((list(self.of_shape(old, new)) for new in heirs), key=len)
            elif self.way is Way.REQUEST or old.type != "null":
                yield f": can no longer be {self.describe(old)}"
        if self.way is Way.REQUEST:
            return
        for new in news:
            origins = [old for old in olds if self.corresponds(old, new)]
            if origins:
                yield from min((list(self.of_shape(old, new)) for old in origins), key=len)
            # Clients are told to skip the kinds of event that they do not know.
            elif not any(old.type == new.type and self.tags(old) for old in olds):
                yield f": can now be {new.type or 'anything'}"

    def tags(self, old: Shape) -> dict[str, Json]:
        """The fields with one possible value, which tell alternatives apart."""
        found = {}
        for name in sorted(old.required & old.fields.keys()):
            forms = shapes(self.old, old.fields[name])
            if len(forms) == 1 and forms[0].values and len(forms[0].values) == 1:
                found[name] = forms[0].values[0]
        return found

    def describe(self, old: Shape) -> str:
        tags = [f"with {name} {json.dumps(value)}" for name, value in self.tags(old).items()]
        return " ".join([old.type or "anything", *tags])

    def corresponds(self, old: Shape, new: Shape) -> bool:
        def admits(name: str, value: Json) -> bool:
            forms = shapes(self.new, new.fields.get(name, True))
            return any(form.values is None or value in form.values for form in forms)

        return self.fits(old.type, new.type) and all(admits(*tag) for tag in self.tags(old).items())

    def fits(self, old: str | None, new: str | None) -> bool:
        """Whether the reader takes what the writer gives, by their types or formats."""
        written, read = (old, new) if self.way is Way.REQUEST else (new, old)
        return read is None or read in (written, WIDER.get(written or ""))

    def of_shape(self, old: Shape, new: Shape) -> Iterator[str]:
        if old.type == "null":
            return
        if new.values is not None and old.values is not None:
            gone = [value for value in old.values if value not in new.values]
            yield from (f": the value {json.dumps(value)} was removed" for value in gone)
        elif new.values is not None and self.way is Way.REQUEST:
            yield f": now takes only {json.dumps(new.values)}"
        yield from self.of_fields(old, new)
        for keyword in sorted({*old.keywords, *new.keywords}):
            yield from self.of_keyword(
                keyword, old.keywords.get(keyword), new.keywords.get(keyword)
            )

    def of_fields(self, old: Shape, new: Shape) -> Iterator[str]:
        for name, schema in old.fields.items():
            if name in new.fields:
                yield from (f".{name}{it}" for it in self.breaks(schema, new.fields[name]))
            elif self.way is Way.REPLY or new.type is not None:
                yield f".{name}: was removed"
        if self.way is Way.REQUEST:
            yield from (f".{name}: is now required" for name in sorted(new.required - old.required))
        else:
            loosened = (old.required - new.required) & new.fields.keys()
            yield from (f".{name}: is now optional" for name in sorted(loosened))

    def of_keyword(self, keyword: str, old: Json, new: Json) -> Iterator[str]:
        is_request = self.way is Way.REQUEST
        if keyword in NESTED and old is not False and new is not False:
            inner = self.breaks(*(True if it is None else it for it in (old, new)))
            yield from (NESTED[keyword] + it for it in inner)
            return
        if keyword in NESTED:
            is_safe = old is False or (old is None and not is_request)
        elif keyword == "format":
            is_safe = self.fits(old, new)
        elif keyword in LOWER_BOUNDS + UPPER_BOUNDS:
            sign = 1 if keyword in UPPER_BOUNDS else -1
            is_safe = not is_request or new is None or (old is not None and sign * (new - old) >= 0)
        else:
            # Of a pattern, or a keyword that is not known here, only its presence can be judged.
            is_safe = old == new or (new if is_request else old) is None
        if not is_safe:
            yield f": {keyword} changed from {json.dumps(old)} to {json.dumps(new)}"
