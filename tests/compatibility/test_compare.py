"""Each kind of break is named, and each kind of addition passes."""

from __future__ import annotations

import json
import unittest

from compare import BASELINE, breaks, compact
from schemas import Json

TEXT, NUMBER = {"type": "string"}, {"type": "integer", "format": "int32", "maximum": 9}
REMOVED = object()


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def body(name: str) -> Json:
    return {"content": {"application/json": {"schema": ref(name)}}}


def record(*required: str, **fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": list(required)}


def event(kind: str, **fields: Json) -> Json:
    return record("type", *fields, type={**TEXT, "enum": [kind]}, **fields)


def parameter(place: str, name: str, required: bool = False) -> Json:
    return {"in": place, "name": name, "required": required, "schema": TEXT}


POST = {
    "operationId": "make",
    "parameters": [parameter("path", "id", True), parameter("query", "q")],
    "requestBody": body("Request"),
    "responses": {"200": body("Reply"), "default": body("Error")},
}
GET = {"responses": {"200": body("Event")}}
DOCUMENT = {
    "paths": {"/a/{id}": {"post": POST}, "/b": {"get": GET, "put": GET}},
    "components": {
        "schemas": {
            "Request": record(
                "name",
                name=TEXT,
                size=NUMBER,
                tier={"oneOf": [ref("Tier"), {"type": "null"}]},
                env={"type": "object", "additionalProperties": TEXT},
            ),
            "Tier": {**TEXT, "enum": ["a", "b"]},
            "Reply": {
                "allOf": [ref("Base"), record(more={"type": "array", "items": ref("Reply")})]
            },
            "Base": record(
                "id",
                id=TEXT,
                code=NUMBER,
                description={"type": ["string", "null"]},
                state={**TEXT, "enum": ["on", "off"]},
            ),
            "Event": {"oneOf": [event("out", text=TEXT), event("err", text=TEXT)]},
            "Error": record("message", message=TEXT),
        }
    },
}
OPERATION, SCHEMAS = "paths /a/{id} post", "components schemas"
REQUEST, BASE = f"{SCHEMAS} Request properties", f"{SCHEMAS} Base properties"

# Where to put what, and the report.
BREAKS: list[tuple[str, Json, str]] = [
    ("paths /a/{id}", REMOVED, "POST /a/{id} was removed"),
    ("paths /b put", REMOVED, "PUT /b was removed"),
    ("security", [{"key": []}], "needs other credentials"),
    (f"{OPERATION} operationId", "other", "is no longer named make"),
    (f"{OPERATION} parameters 1", REMOVED, "query parameter q: was removed"),
    (f"{OPERATION} parameters 1 required", True, "query parameter q: is now required"),
    (f"{OPERATION} parameters 2", parameter("header", "h", True), "parameter h: is now required"),
    (f"{OPERATION} parameters 0 schema", NUMBER, "path parameter id: can no longer be string"),
    (f"{OPERATION} requestBody required", True, "request: is now required"),
    (f"{OPERATION} requestBody", REMOVED, "request: can no longer be application/json"),
    (f"{OPERATION} responses 200", REMOVED, "reply 200: was removed"),
    (f"{REQUEST} size", REMOVED, "request.size: was removed"),
    (f"{REQUEST} size type", "string", "request.size: can no longer be integer"),
    (f"{REQUEST} size maximum", 8, "request.size: maximum changed from 9 to 8"),
    (f"{REQUEST} size minimum", 1, "request.size: minimum changed from null to 1"),
    (f"{REQUEST} name pattern", "^a", "request.name: pattern changed"),
    (f"{REQUEST} name enum", ["a"], "request.name: now takes only"),
    (f"{REQUEST} tier", ref("Tier"), "request.tier: can no longer be null"),
    (f"{REQUEST} env additionalProperties", NUMBER, "request.env.*: can no longer be string"),
    (f"{SCHEMAS} Request required 1", "size", "request.size: is now required"),
    (f"{SCHEMAS} Request additionalProperties", False, "request: additionalProperties changed"),
    (f"{SCHEMAS} Tier enum 1", REMOVED, 'request.tier: the value "b" was removed'),
    (f"{BASE} description", REMOVED, "reply 200.description: was removed"),
    (f"{BASE} id type", "integer", "reply 200.id: can now be integer"),
    (f"{BASE} id type", ["string", "null"], "reply 200.id: can now be null"),
    (f"{BASE} code format", "int64", "reply 200.code: format changed"),
    (f"{BASE} state enum 0", "up", 'reply 200.state: the value "on" was removed'),
    (f"{SCHEMAS} Base required", [], "reply 200.id: is now optional"),
    (f"{SCHEMAS} Reply allOf 0", {"oneOf": [ref("Base"), {"type": "null"}]}, ".id: was removed"),
    (f"{SCHEMAS} Reply allOf 1 properties more items", TEXT, ".more[]: can no longer be object"),
    (f"{SCHEMAS} Event oneOf 1", REMOVED, 'can no longer be object with type "err"'),
    (f"{SCHEMAS} Event oneOf 1", event("err"), "GET /b reply 200.text: was removed"),
    (f"{SCHEMAS} Error", record(), "reply default.message: was removed"),
]
ADDITIONS: list[tuple[str, Json]] = [
    ("paths /c", {"get": GET}),
    ("paths /b delete", GET),
    (f"{OPERATION} parameters 2", parameter("query", "r")),
    (f"{OPERATION} responses 201", body("Reply")),
    (f"{REQUEST} extra", TEXT),
    (f"{REQUEST} name type", ["string", "null"]),
    (f"{REQUEST} size", {"type": "number", "maximum": 10}),
    (f"{SCHEMAS} Request required", []),
    (f"{SCHEMAS} Tier enum 2", "c"),
    (f"{BASE} extra", TEXT),
    (f"{BASE} description type", "string"),
    (f"{BASE} state enum 2", "paused"),
    (f"{SCHEMAS} Base required 1", "code"),
    (f"{SCHEMAS} Event oneOf 2", event("exit", code=NUMBER)),
    (f"{SCHEMAS} Event oneOf 0", {"allOf": [record("text", text=TEXT), event("out")]}),
]


def breaks_with(place: str, value: Json) -> list[str]:
    changed = node = json.loads(json.dumps(DOCUMENT))
    *above, last = [int(key) if len(key) == 1 and key.isdigit() else key for key in place.split()]
    for key in above:
        node = node[key]
    if value is REMOVED:
        del node[last]
    elif last == len(node):
        node.append(value)
    else:
        node[last] = value
    return breaks(json.loads(compact(DOCUMENT)), json.loads(compact(changed)))


class CompareTest(unittest.TestCase):
    def test_each_kind_of_break_is_named(self) -> None:
        for place, value, report in BREAKS:
            with self.subTest(report):
                self.assertIn(report, "\n".join(breaks_with(place, value)))

    def test_additions_pass(self) -> None:
        for place, value in ADDITIONS:
            with self.subTest(place):
                self.assertEqual(breaks_with(place, value), [])

    def test_names_that_no_client_sends_may_change(self) -> None:
        text = json.dumps(DOCUMENT).replace("Tier", "Kind").replace("{id}", "{key}")
        renamed = json.loads(text.replace('"name": "id"', '"name": "key"'))
        self.assertEqual(breaks(DOCUMENT, renamed), [])

    def test_a_field_of_the_real_api_is_followed_to_its_route(self) -> None:
        old, new = json.loads(BASELINE.read_text()), json.loads(BASELINE.read_text())
        del new["components"]["schemas"]["Outcome"]["properties"]["exit_code"]
        self.assertIn("POST /api/v1/run reply 200.exit_code: was removed", breaks(old, new))
