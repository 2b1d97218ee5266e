"""The tools for files. Each gives about `BUDGET_BYTES` at most."""

from __future__ import annotations

import codecs
import json
from contextlib import suppress
from itertools import accumulate
from typing import Any

from .._errors import StockadeError, invalid
from .._link.link import Link
from .._link.request import Request
from .tool import BUDGET_BYTES, Parameter, Tool

MAX_ITEMS = 200


async def read_file(link: Link, sandbox: str, given: dict[str, Any]) -> object:
    data = b""
    async with await link.open(Request("GET", f"{sandbox}/files", given)) as reply:
        while len(data) <= BUDGET_BYTES and (chunk := await reply.chunk()) is not None:
            data += chunk
    if len(data) <= BUDGET_BYTES:
        return {"content": _text(data, is_whole=True)}
    first = given.get("line", 1)
    if lines := data[: data.rfind(b"\n", 0, BUDGET_BYTES) + 1]:
        return {"content": _text(lines, is_whole=True), "next_line": first + lines.count(b"\n")}
    content = _text(data[:BUDGET_BYTES], is_whole=False)
    return {"content": content, "line_cut": True, "next_line": first + 1}


async def write_file(link: Link, sandbox: str, given: dict[str, Any]) -> object:
    try:
        content = given.pop("content").encode()
    except UnicodeError:
        raise invalid("`content` has half of a surrogate pair", "give whole characters") from None
    await link.call(Request("PUT", f"{sandbox}/files", given, content=content))
    return {"written_bytes": len(content)}


async def edit_file(link: Link, sandbox: str, given: dict[str, Any]) -> object:
    query = {"path": given.pop("path")}
    return await link.call(Request("POST", f"{sandbox}/files/edit", query, json=given))


async def list_files(link: Link, sandbox: str, given: dict[str, Any]) -> object:
    query = {"path": ".", **given, "limit": MAX_ITEMS}
    page = await link.call(Request("GET", f"{sandbox}/files/list", query))
    entries = [{key: entry[key] for key in ("path", "type", "size")} for entry in page["items"]]
    return _within_budget(entries, has_more=bool(page.get("next")))


async def search_files(link: Link, sandbox: str, given: dict[str, Any]) -> object:
    query = {"path": ".", **given, "limit": MAX_ITEMS}
    found = await link.call(Request("GET", f"{sandbox}/files/search", query))
    return _within_budget(found["items"], has_more=bool(found.get("truncated")))


def _text(data: bytes, *, is_whole: bool) -> str:
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return codecs.getincrementaldecoder("utf-8")().decode(data, is_whole)
    hint = "look at it with a command, such as `od -c`"
    raise StockadeError("not_text", "the file is not UTF-8 text", hint)


def _within_budget(items: list[Any], *, has_more: bool) -> object:
    sizes = accumulate(len(json.dumps(item)) for item in items)
    kept = [item for item, size in zip(items, sizes) if size <= BUDGET_BYTES]
    is_cut = has_more or len(kept) < len(items)
    return {"items": kept, "truncated": True} if is_cut else {"items": kept}


_FILE = Parameter(str, "The file. A relative path starts where commands do.")
_FOLDER = Parameter(str, "The folder. By default the one where commands start.")

TOOLS = [
    Tool(
        read_file,
        "Read a text file in the sandbox. If it is long, `next_line` says where to go on.",
        {"path": _FILE},
        {
            "line": Parameter(int, "The first line to read, counting from 1."),
            "lines": Parameter(int, "The most lines to read."),
        },
    ),
    Tool(
        write_file,
        "Create or replace a text file in the sandbox. Missing folders are made.",
        {"path": _FILE, "content": Parameter(str, "All of its text.")},
    ),
    Tool(
        edit_file,
        "Replace a piece of text in a file in the sandbox.",
        {
            "path": _FILE,
            "old": Parameter(str, "The exact text to replace. It must be in the file once only."),
            "new": Parameter(str, "What takes its place."),
        },
        {"all": Parameter(bool, "Replace it wherever it is.")},
    ),
    Tool(
        list_files,
        "List a folder in the sandbox, or find files below it by name.",
        {},
        {"path": _FOLDER, "glob": Parameter(str, "A pattern, such as **/*.py.")},
    ),
    Tool(
        search_files,
        "Find the lines that match a regular expression in the sandbox's files, less those that "
        "git ignores.",
        {"pattern": Parameter(str, "A regular expression, for one line at a time.")},
        {
            "path": _FOLDER,
            "glob": Parameter(str, "Search only files that match this, such as *.py."),
            "ignore_case": Parameter(bool, "Match upper and lower case alike."),
        },
    ),
]
