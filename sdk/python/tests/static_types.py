"""Only mypy reads this. An `ignore` that is not needed fails the check too."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator

from stockade import AsyncClient, AsyncProcess, AsyncSandbox, Client, Process, Sandbox, Tools
from stockade.types import AuditRecord, Event, FileEntry, Result, ToolResult
from typing_extensions import assert_type


def blocking() -> None:
    with Sandbox(limits={"cpus": 1}) as sandbox:
        assert_type(sandbox.run("true", timeout_s=1), Result)
        assert_type(sandbox.stream(["true"]), Generator[Event, None, None])
        assert_type(sandbox.start("true"), Process)
        assert_type(sandbox.files.list(), list[FileEntry])
        assert_type(sandbox.fork(2), list[Sandbox])
        assert_type(Tools(sandbox).call("list_files", {}), ToolResult)
        with sandbox.dial(80) as tunnel:
            assert_type(tunnel.read(), bytes)
        sandbox.run("true", timeout=1)  # type: ignore[call-arg]
        sandbox.run("true", cwd=1)  # type: ignore[arg-type]
    assert_type(Client().sandboxes.create(name="box"), Sandbox)
    assert_type(Client().audit(), Generator[AuditRecord, None, None])


async def awaiting() -> None:
    async with AsyncSandbox() as sandbox:
        assert_type(await sandbox.run("true"), Result)
        assert_type(sandbox.stream("true"), AsyncGenerator[Event, None])
        assert_type(await sandbox.processes.get("python"), AsyncProcess)
        assert_type(await sandbox.fork(), list[AsyncSandbox])
        assert_type(await Tools(sandbox).call("list_files", {}), ToolResult)
        sandbox.files.mkdir("a")  # type: ignore[unused-coroutine]
    assert_type(await AsyncSandbox(), AsyncSandbox)
    assert_type(await AsyncClient().sandboxes.connect("box"), AsyncSandbox)
    assert_type(AsyncClient().audit(), AsyncGenerator[AuditRecord, None])
