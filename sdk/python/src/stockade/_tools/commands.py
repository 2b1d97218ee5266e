"""The tools that run things. They use the routes whose output the server shortens for a model."""

from __future__ import annotations

from typing import Any

from .._commands.execute import SIGKILL
from .._link.link import Link
from .._link.request import Request, route
from .tool import BUDGET_BYTES, Parameter, Tool

TIMEOUT_S = 120
"""A model that starts something endless gets its turn back."""
MAX_DISPLAYED = 16


async def run_command(link: Link, sandbox: str, given: dict[str, Any]) -> object:
    if not given.pop("background", False):
        return await _exec(link, sandbox, {"timeout_s": TIMEOUT_S, **given})
    return {"process": (await _exec(link, sandbox, {**given, "detach": True}))["process"]}


async def read_output(link: Link, sandbox: str, given: dict[str, Any]) -> object:
    path = sandbox + route("/processes/{}/output", given.pop("process"))
    return await link.call(Request("GET", path, given))


async def kill_process(link: Link, sandbox: str, given: dict[str, Any]) -> object:
    path = sandbox + route("/processes/{}/signal", given["process"])
    await link.call(Request("POST", path, json={"signal": SIGKILL}))
    return {"killed": given["process"]}


async def run_code(link: Link, sandbox: str, given: dict[str, Any]) -> object:
    result = await _exec(link, sandbox, {"timeout_s": TIMEOUT_S, **given})
    # A picture in base64 would fill the context window, and tell the model nothing.
    if shown := [it["formats"] for it in result.pop("results", ())]:
        share = BUDGET_BYTES // MAX_DISPLAYED
        result["displayed"] = [
            {"text": formats.get("text/plain", "")[:share], "formats": list(formats)}
            for formats in shown[:MAX_DISPLAYED]
        ]
    if len(shown) > MAX_DISPLAYED:
        result["more_displayed"] = len(shown) - MAX_DISPLAYED
    return result


async def _exec(link: Link, sandbox: str, fields: dict[str, Any]) -> Any:
    return await link.call(Request("POST", f"{sandbox}/exec", json=fields))


_TIMEOUT = Parameter(int, f"Seconds until it is ended. By default {TIMEOUT_S}.")
_PROCESS = Parameter(str, "The `process` of an earlier result.")

TOOLS = [
    Tool(
        run_command,
        "Run a shell command in a Linux sandbox, and get its exit code and output. Files stay from "
        "call to call; the working folder and variables do not. Long output is cut in the middle, "
        "and read_output has the rest.",
        {"command": Parameter(str, "Shell text.")},
        {
            "cwd": Parameter(str, "The folder to run it in."),
            "timeout_s": _TIMEOUT,
            "background": Parameter(
                bool,
                "Return its `process` at once and leave it running, with no default timeout. "
                "Use it for servers.",
            ),
        },
    ),
    Tool(
        read_output,
        "Get the state and output of a background command, or more of an output that was cut.",
        {"process": _PROCESS},
        {
            "stdout_offset": Parameter(
                int, "The byte to start at. `next` has the one to go on from."
            ),
            "stderr_offset": Parameter(int, "The same for standard error."),
            "length": Parameter(int, "The most bytes to read of each. Up to 8000 come uncut."),
            "wait_s": Parameter(int, "First wait up to this many seconds for the command to end."),
        },
    ),
    Tool(
        kill_process, "End a background command, with all that it started.", {"process": _PROCESS}
    ),
    Tool(
        run_code,
        "Run Python or JavaScript in the sandbox, and get its output and the value of its last "
        "expression. Variables and imports stay from call to call.",
        {"code": Parameter(str, "Source text.")},
        {
            "lang": Parameter(str, "By default python.", ("python", "javascript")),
            "timeout_s": _TIMEOUT,
        },
    ),
]
