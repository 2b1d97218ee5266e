"""What a server can do, in either mode."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Sequence
from datetime import datetime
from typing import ClassVar, Generic, Literal

from typing_extensions import Unpack

from ._commands.execute import ONE_SHOT, code_fields, execute, program_fields
from ._commands.gather import MAX_OUTPUT_BYTES, gather
from ._decode import decode
from ._errors import lost
from ._groups.access import Approvals, Keys, Policies, Secrets
from ._groups.sandboxes import Sandboxes, Snapshots, Volumes
from ._groups.templates import Templates
from ._groups.usage import Budgets, Tasks
from ._link.link import Link
from ._link.request import Request
from ._link.runtime import Runtime
from ._link.settings import DEFAULT_RETRIES, settle
from ._link.trace import TraceSource
from ._modes import Linked, Mode, operation, streaming
from ._sandbox import Kind
from ._uploads import upload_folder, upload_id, with_upload
from .types import (
    Approval,
    AuditRecord,
    Command,
    Content,
    CostReport,
    Expiring,
    Result,
    RunCodeOptions,
    RunOptions,
    SandboxInfo,
    Upload,
)


class BaseClient(Linked[Mode], Generic[Mode, Kind]):
    _runtime: ClassVar[Runtime]
    _kind: type[Kind]

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        retries: int = DEFAULT_RETRIES,
        traceparent: TraceSource = None,
    ) -> None:
        """What is not given comes from the environment. Nothing connects before the first call."""
        link = Link(self._runtime, settle(url, api_key, data_dir, retries, traceparent))
        super().__init__(link)
        self.sandboxes: Sandboxes[Mode, Kind] = Sandboxes(link, self._kind)
        self.templates: Templates[Mode] = Templates(link)
        self.snapshots: Snapshots[Mode] = Snapshots(link)
        self.volumes: Volumes[Mode] = Volumes(link)
        self.policies: Policies[Mode] = Policies(link)
        self.secrets: Secrets[Mode] = Secrets(link)
        self.approvals: Approvals[Mode] = Approvals(link)
        self.keys: Keys[Mode] = Keys(link)
        self.tasks: Tasks[Mode] = Tasks(link)
        self.budgets: Budgets[Mode] = Budgets(link)

    @operation
    async def run(
        self,
        command: Command,
        *,
        stdin: Content | None = None,
        check: bool = False,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Runs a command in a sandbox of its own, which is then deleted with all its changes."""
        fields = {**await with_upload(self._link, options), **program_fields(command)}
        return await gather(execute(self._link, ONE_SHOT, fields, stdin), check, max_output_bytes)

    @operation
    async def run_code(
        self,
        code: str,
        *,
        lang: Literal["python", "javascript"] = "python",
        check: bool = False,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        **options: Unpack[RunCodeOptions],
    ) -> Result:
        """Runs code in a new isolate. With a `tier`, template or workspace, in a new sandbox."""
        fields = {**await with_upload(self._link, options), **code_fields(code, lang, options)}
        return await gather(execute(self._link, ONE_SHOT, fields), check, max_output_bytes)

    @operation
    async def upload(
        self,
        folder: str | os.PathLike[str],
        *,
        include: Sequence[str] = (),
        disk_mib: int | None = None,
    ) -> Upload:
        """Uploads a folder without what git ignores, unless a pattern of `include` matches that."""
        return await upload_folder(self._link, folder, include, disk_mib)

    @operation
    async def upload_archive(
        self,
        archive: Content,
        *,
        base: Upload | None = None,
        disk_mib: int | None = None,
        project: str | None = None,
    ) -> Upload:
        """Uploads all of a tar archive. With `base`, that has only the changes since."""
        query = {"base": upload_id(base), "disk_mib": disk_mib, "project": project}
        return await self._link.fetch(
            Upload, Request("POST", "/workspaces", query, content=archive)
        )

    @streaming
    async def events(self) -> AsyncGenerator[Approval | Expiring, None]:
        """Approvals that wait and sandboxes about to expire: those there are, then each new one."""
        async with await self._link.open(Request("GET", "/events")) as reply:
            while (line := await reply.line()) is not None:
                if line["type"] == "approval.requested":
                    yield decode(Approval, line["data"])
                elif line["type"] == "sandbox.expiring":
                    yield Expiring(sandbox=decode(SandboxInfo, line["data"]))
        raise lost("the server ended the stream of events")

    @streaming
    async def audit(
        self,
        *,
        sandbox: str | None = None,
        task: str | None = None,
        project: str | None = None,
        kind: str | None = None,
        actor: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: int | None = None,
        last: int | None = None,
        follow: bool = False,
    ) -> AsyncGenerator[AuditRecord, None]:
        """The audit log's records that match, oldest first. With `follow`, then each new one.

        `kind` may be several, with commas between them. `after` is a record's `seq`, and `last`
        keeps only so many of the newest.
        """
        which = dict(sandbox=sandbox, task=task, project=project, kind=kind, actor=actor)
        when = dict(since=since, until=until, after=after, last=last, follow=follow)
        async with await self._link.open(Request("GET", "/audit", {**which, **when})) as reply:
            while (line := await reply.line("seq")) is not None:
                yield decode(AuditRecord, line)
        if follow:
            raise lost("the server ended the stream of records")

    @operation
    async def cost(
        self,
        *,
        by: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        task: str | None = None,
        project: str | None = None,
        compare: bool = False,
    ) -> CostReport:
        """What usage has cost, by `project`, `task`, `sandbox`, `label:KEY`, `day` or `hour`.

        `since` and `until` are widened to whole hours. `compare` prices it on hosted services too.
        """
        query = dict(by=by, since=since, until=until, task=task, project=project, compare=compare)
        return await self._link.fetch(CostReport, Request("GET", "/cost", query))

    @operation
    async def close(self) -> None:
        """Closes its idle connections. Its sandboxes are not touched."""
        await self._link.close()
