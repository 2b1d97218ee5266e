"""Templates. Only the administrator may name a `project`."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from typing_extensions import Unpack

from .._decode import decode
from .._errors import lost
from .._link.request import Request, route
from .._modes import Linked, Mode, operation
from .._uploads import upload_id
from ..types import (
    BuildLog,
    BuildStep,
    Content,
    Denial,
    Limits,
    PolicyOptions,
    Pruned,
    PullProgress,
    Template,
    TemplateEvent,
    TemplateSettings,
    Upload,
)

Progress: TypeAlias = Callable[[TemplateEvent], object]

_EVENTS: dict[str, type[Any]] = {
    "progress": PullProgress,
    "step": BuildStep,
    "log": BuildLog,
    "denied": Denial,
}


class Templates(Linked[Mode]):
    @operation
    async def list(self, *, project: str | None = None) -> builtins.list[Template]:
        request = Request("GET", "/templates", {"project": project})
        return await self._link.fetch_all(Template, request)

    @operation
    async def import_(self, name: str, archive: Content, *, project: str | None = None) -> Template:
        """From a tar archive of a root filesystem or an OCI layout, or from `docker save`."""
        path = route("/templates/{}", name)
        request = Request("PUT", path, {"project": project}, content=archive)
        return await self._link.fetch(Template, request)

    @operation
    async def pull(
        self,
        image: str,
        *,
        name: str | None = None,
        progress: Progress | None = None,
        project: str | None = None,
    ) -> Template:
        """Without a `name`, the image is only cached."""
        return await self._make("/images/pull", {"image": image, "name": name}, progress, project)

    @operation
    async def build(
        self,
        name: str,
        dockerfile: str,
        *,
        context: Upload | None = None,
        args: Mapping[str, str] | None = None,
        target: str | None = None,
        no_cache: bool = False,
        limits: Limits | None = None,
        settings: TemplateSettings | None = None,
        progress: Progress | None = None,
        project: str | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> Template:
        """From a Dockerfile's text. The policy and the limits are for each step's sandbox."""
        fields = {
            **policy,
            "name": name,
            "dockerfile": dockerfile,
            "context": upload_id(context),
            "args": args,
            "target": target,
            "no_cache": no_cache,
            "limits": limits,
            "settings": settings,
        }
        return await self._make("/images/build", fields, progress, project)

    @operation
    async def set(
        self, name: str, *, project: str | None = None, **settings: Unpack[TemplateSettings]
    ) -> Template:
        """Changes the settings that are given. Empty text removes a command."""
        path = route("/templates/{}", name)
        request = Request("PATCH", path, {"project": project}, json=settings)
        return await self._link.fetch(Template, request)

    @operation
    async def delete(self, name: str, *, project: str | None = None) -> None:
        await self._link.call(Request("DELETE", route("/templates/{}", name), {"project": project}))

    @operation
    async def prune(self, *, project: str | None = None) -> Pruned:
        """Removes cached images and build steps."""
        return await self._link.fetch(
            Pruned, Request("POST", "/images/prune", {"project": project})
        )

    async def _make(
        self,
        path: str,
        fields: Mapping[str, object],
        progress: Progress | None,
        project: str | None,
    ) -> Template:
        request = Request("POST", path, {"project": project}, json=fields)
        async with await self._link.open(request) as reply:
            while (line := await reply.line()) is not None:
                if line["type"] == "done":
                    return decode(Template, line)
                if progress and line["type"] in _EVENTS:
                    progress(decode(_EVENTS[line["type"]], line))
        raise lost("the stream ended before the template was made")
