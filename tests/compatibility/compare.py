"""Compares an OpenAPI document with the baseline. scripts/check-api runs it."""

from __future__ import annotations

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Iterator

from schemas import Comparison, Json, Way, resolve

BASELINE = Path(__file__).with_name("openapi.json")
METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
VARIABLE = re.compile(r"\{([^}]*)\}")


class Operation:
    def __init__(self, document: Json, path: str, method: str) -> None:
        item = document["paths"][path]
        own = item[method]
        self.name = f"{method.upper()} {path}"
        self.id = own.get("operationId")
        self.security = own.get("security", document.get("security")) or [{}]
        self.body = resolve(document, own.get("requestBody", {}))
        self.replies = {status: resolve(document, it) for status, it in own["responses"].items()}
        self.parameters: dict[tuple[str, str | int], Json] = {}
        for parameter in [*item.get("parameters", ()), *own.get("parameters", ())]:
            parameter = resolve(document, parameter)
            place, name = parameter["in"], parameter["name"]
            # A client never sends the name of a part of the path.
            key = VARIABLE.findall(path).index(name) if place == "path" else name
            self.parameters[place, name.lower() if place == "header" else key] = parameter


def operations(document: Json) -> dict[tuple[str, str], Operation]:
    return {
        (VARIABLE.sub("{}", path), method): Operation(document, path, method)
        for path, item in document["paths"].items()
        for method in METHODS
        if method in item
    }


def breaks(old: Json, new: Json) -> list[str]:
    """One line for each way in which a client of `old` could fail with `new`."""
    requests, replies = Comparison(old, new, Way.REQUEST), Comparison(old, new, Way.REPLY)
    current, found = operations(new), []
    for key, before in operations(old).items():
        causes = ["was removed"]
        if after := current.get(key):
            causes = [*of_request(before, after, requests), *of_replies(before, after, replies)]
        found += [f"{before.name} {cause}" for cause in causes]
    return found


def of_request(old: Operation, new: Operation, schemas: Comparison) -> Iterator[str]:
    if old.id not in (None, new.id):
        yield f"is no longer named {old.id}"
    if {} not in new.security and any(choice not in new.security for choice in old.security):
        yield "needs other credentials"
    for key, parameter in {**new.parameters, **old.parameters}.items():
        before, after = old.parameters.get(key, {}), new.parameters.get(key, {})
        name = f"{parameter['in']} parameter {parameter['name']}"
        if not after:
            yield f"{name}: was removed"
        elif after.get("required") and not before.get("required"):
            yield f"{name}: is now required"
        if before and after:
            yield from (name + it for it in schemas.breaks(before["schema"], after["schema"]))
    if new.body.get("required") and not old.body.get("required"):
        yield "request: is now required"
    yield from (f"request{it}" for it in of_content(old.body, new.body, schemas))


def of_replies(old: Operation, new: Operation, schemas: Comparison) -> Iterator[str]:
    for status, reply in old.replies.items():
        if status in new.replies:
            causes = of_content(reply, new.replies[status], schemas)
            yield from (f"reply {status}{it}" for it in causes)
        elif status[0] not in "45":
            yield f"reply {status}: was removed"


def of_content(old: Json, new: Json, schemas: Comparison) -> Iterator[str]:
    for kind, before in old.get("content", {}).items():
        after = new.get("content", {}).get(kind)
        if after is None:
            yield f": can no longer be {kind}"
        else:
            yield from schemas.breaks(before.get("schema", True), after.get("schema", True))


def without_prose(node: Json, is_of_names: bool = False) -> Json:
    if isinstance(node, list):
        return [without_prose(it) for it in node]
    if not isinstance(node, dict):
        return node
    return {
        key: without_prose(value, key == "properties" and not is_of_names)
        for key, value in node.items()
        if is_of_names or key not in ("description", "summary", "tags")
    }


def compact(document: Json) -> str:
    """With a line for each path and each schema, so that a diff shows what has changed."""

    def write(node: Json, depth: int) -> str:
        if depth == 0 or not isinstance(node, dict):
            return json.dumps(node, separators=(",", ":"), sort_keys=True)
        depths = {key: 2 if key == "components" else depth - 1 for key in sorted(node)}
        lines = [f"{json.dumps(key)}:{write(node[key], it)}" for key, it in depths.items()]
        return "{\n" + ",\n".join(lines) + "\n}"

    return (
        write(without_prose({key: it for key, it in document.items() if key != "info"}), 2) + "\n"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("document", type=Path)
    parser.add_argument("--update", action="store_true", help="make the document the baseline")
    arguments = parser.parse_args()
    current, baseline = compact(json.loads(arguments.document.read_text())), BASELINE.read_text()
    found = breaks(json.loads(baseline), json.loads(current))
    for line in found:
        print(line)
    if arguments.update:
        BASELINE.write_text(current)
    elif found:
        print("These changes break clients. If they are meant, run scripts/check-api --update.")
        return 1
    elif current != baseline:
        print("The API has compatible changes. To guard them too, run scripts/check-api --update.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
