"""What a sandbox can do, in either mode."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

from typing_extensions import Unpack

from ._cleanup import remove
from ._commands.execute import code_fields, execute, program_fields
from ._commands.gather import MAX_OUTPUT_BYTES, gather
from ._decode import decode
from ._errors import invalid
from ._files import Files
from ._handle import Handle
from ._link.cli import run_cli
from ._link.request import Request, route
from ._modes import Mode, operation, streaming
from ._processes import BaseProcess, Processes
from ._tunnel import Tunnel
from .types import (
    CodeOptions,
    Command,
    CommandOptions,
    Content,
    Event,
    IdentityToken,
    PolicyOptions,
    ProcessInfo,
    Promotion,
    Receipt,
    Restored,
    Result,
    Review,
    SandboxInfo,
    SandboxUsage,
    SignedUrl,
    Snapshot,
)

Kind = TypeVar("Kind", bound=Handle[Any])
"""`Sandbox` or `AsyncSandbox`."""


class BaseSandbox(Handle[Mode], Generic[Mode, Kind]):
    @property
    def files(self) -> Files[Mode]:
        return Files(self._link, self.id)

    @property
    def processes(self) -> Processes[Mode]:
        return Processes(self._link, self.id)

    @operation
    async def run(
        self,
        command: Command,
        *,
        stdin: Content | None = None,
        check: bool = False,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Runs a command to its end, and gives all of its output.

        An exit code other than 0 is a result too, unless `check` is set. If the call is interrupted
        or cancelled, the command is killed.
        """
        events = self._execute({**options, **program_fields(command)}, stdin)
        return await gather(events, check, max_output_bytes)

    @streaming
    def stream(
        self, command: Command, *, stdin: Content | None = None, **options: Unpack[CommandOptions]
    ) -> AsyncGenerator[Event, None]:
        """Gives a command's events as they come. It starts with the loop, and leaving kills it."""
        return self._execute({**options, **program_fields(command)}, stdin)

    @operation
    async def start(
        self,
        command: Command | None = None,
        *,
        open_stdin: bool | None = None,
        **options: Unpack[CommandOptions],
    ) -> BaseProcess[Mode]:
        """Starts a command and leaves it running. With only `tty`, that is the user's shell."""
        fields = {**options, **program_fields(command), "open_stdin": open_stdin, "detach": True}
        info = await self._link.fetch(ProcessInfo, self._post("/exec", fields))
        return BaseProcess(self._link, info)

    @operation
    async def run_code(
        self,
        code: str,
        *,
        lang: Literal["python", "javascript"] = "python",
        context: str | None = None,
        check: bool = False,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        **options: Unpack[CodeOptions],
    ) -> Result:
        """Runs code in an interpreter that keeps its state from call to call."""
        events = self._execute({**options, **code_fields(code, lang, options), "context": context})
        return await gather(events, check, max_output_bytes)

    @streaming
    def stream_code(
        self,
        code: str,
        *,
        lang: Literal["python", "javascript"] = "python",
        context: str | None = None,
        **options: Unpack[CodeOptions],
    ) -> AsyncGenerator[Event, None]:
        """As `run_code`, with events as they come. Leaving the loop interrupts the code."""
        return self._execute({**options, **code_fields(code, lang, options), "context": context})

    @operation
    async def url(self, port: int, *, ttl_s: int | None = None) -> SignedUrl:
        """A link to one of its ports, which needs no key until it expires."""
        request = self._post(route("/ports/{}/url", port), {"ttl_s": ttl_s}, repeatable=True)
        return await self._link.fetch(SignedUrl, request)

    @operation
    async def dial(self, port: int) -> Tunnel[Mode]:
        """A TCP connection to one of its ports."""
        headers = {"connection": "upgrade", "upgrade": "tcp"}
        request = Request("GET", self._path + route("/ports/{}/tcp", port), headers=headers)
        return Tunnel(self._link, await self._link.open(request))

    @operation
    async def info(self) -> SandboxInfo:
        """Describes it as it is now, without waking it."""
        return await self._link.fetch(SandboxInfo, Request("GET", self._path))

    @operation
    async def pause(self) -> SandboxInfo:
        """Freezes its processes. Any command wakes it."""
        return await self._link.fetch(SandboxInfo, self._post("/pause", repeatable=True))

    @operation
    async def stop(self) -> SandboxInfo:
        """Ends its processes and keeps its files. Any command wakes it."""
        return await self._link.fetch(SandboxInfo, self._post("/stop", repeatable=True))

    @operation
    async def resume(self) -> SandboxInfo:
        return await self._link.fetch(SandboxInfo, self._post("/resume", repeatable=True))

    @operation
    async def snapshot(self, name: str | None = None) -> Snapshot:
        return await self._link.fetch(Snapshot, self._post("/snapshots", {"name": name}))

    @operation
    async def restore(self, snapshot: Snapshot | str) -> Restored:
        """Replaces its files with those of a snapshot, and ends its processes."""
        reference = snapshot.id if isinstance(snapshot, Snapshot) else snapshot
        return await self._link.fetch(Restored, self._post("/restore", {"snapshot": reference}))

    @operation
    async def fork(
        self,
        count: int = 1,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> list[Kind]:
        """New sandboxes with this one's files. They are cleaned up as created ones are."""
        request = self._post("/fork", {**policy, "count": count, "name": name, "labels": labels})
        forks: list[Any] = [
            self._sibling(it) for it in await self._link.fetch_all(SandboxInfo, request)
        ]
        return forks

    @streaming
    def export(self) -> AsyncGenerator[bytes, None]:
        """An archive for `Client.sandboxes.import_`."""
        return self._link.chunks(Request("GET", f"{self._path}/export"))

    @operation
    async def diff(self, path: str | None = None) -> Review:
        """Makes a review of the changes to the workspace, or to another folder."""
        return await self._link.fetch(Review, self._post("/reviews", {"path": path}))

    @operation
    async def review(self, hash: str = "latest") -> Review:
        """A review that was made earlier."""
        request = Request("GET", self._path + route("/reviews/{}", hash))
        return await self._link.fetch(Review, request)

    @operation
    async def patch(self, review: Review | str) -> bytes:
        """A review as a patch for `git apply`, with what is held back."""
        path = self._path + route("/reviews/{}/patch", _hash(review))
        return await self._link.read(Request("GET", path))

    @operation
    async def promote(
        self,
        review: Review | str,
        *,
        paths: Sequence[str] | None = None,
        to: str | os.PathLike[str] | None = None,
        release: Sequence[str] = (),
        branch: str | None = None,
        from_: str | None = None,
    ) -> Promotion:
        """Writes a review's changes on this machine, as `stockade promote --yes` does."""
        if paths is not None and (not paths or isinstance(paths, str)):
            # To the command, no paths would mean all of them.
            raise invalid("`paths` is not a list of paths", "leave it out to promote every change")
        flags = {"review": _hash(review), "to": to, "release": release, "branch": branch}
        flags = {**flags, "from": from_}
        runtime, settings = self._link.runtime, self._link.settings
        printed = await run_cli(
            runtime, settings, "promote", self.id, *paths or (), yes=True, json=True, **flags
        )
        return decode(Promotion, json.loads(printed))

    @operation
    async def set_policy(self, **policy: Unpack[PolicyOptions]) -> SandboxInfo:
        """Replaces its whole policy, at once."""
        request = Request("PUT", f"{self._path}/policy", json=policy)
        return await self._link.fetch(SandboxInfo, request)

    @operation
    async def suggest_policy(self) -> str:
        """A policy, in TOML, that allows what it has reached so far."""
        suggestion = await self._link.call(Request("GET", f"{self._path}/policy/suggestion"))
        return str(suggestion["policy"])

    @operation
    async def identity(self, audience: str, *, ttl_s: int | None = None) -> IdentityToken:
        """A signed JWT that names it."""
        request = self._post("/identity", {"audience": audience, "ttl_s": ttl_s}, repeatable=True)
        return await self._link.fetch(IdentityToken, request)

    @operation
    async def usage(self) -> SandboxUsage:
        """What it has used so far, and what that costs. It may have been deleted."""
        return await self._link.fetch(SandboxUsage, Request("GET", f"{self._path}/usage"))

    @operation
    async def receipt(self) -> Receipt:
        """A signed account of what it has done so far. It may have been deleted."""
        return await self._link.fetch(Receipt, Request("GET", f"{self._path}/receipt"))

    @operation
    async def delete(self) -> None:
        """Deletes it, with any changes that were not promoted. It may be gone already."""
        await remove(self._link, self.id)
        await self._let_go()

    @operation
    async def close(self) -> None:
        """Deletes it if this object created it, as the end of a `with` block does.

        If its workspace has changes that were not promoted, it is only stopped.
        """
        await self._link.runtime.protect(self._release())

    def _execute(
        self, fields: Mapping[str, object], stdin: Content | None = None
    ) -> AsyncGenerator[Event, None]:
        return execute(self._link, f"{self._path}/exec/stream", fields, stdin)

    def _post(
        self, action: str, fields: Mapping[str, object] | None = None, *, repeatable: bool = False
    ) -> Request:
        return Request("POST", self._path + action, json=fields, repeatable=repeatable)


def _hash(review: Review | str) -> str:
    if isinstance(review, Review):
        return review.hash
    if isinstance(review, str) and review:
        return review
    raise invalid("no review is given", "give what `diff` returned, or its hash")
