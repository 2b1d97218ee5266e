"""Brings a folder of this machine to the server."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ._errors import invalid
from ._link.cli import run_cli
from ._link.link import Link
from .types import Upload


async def upload_folder(
    link: Link, folder: str | os.PathLike[str], include: Sequence[str], disk_mib: int | None
) -> Upload:
    disk = None if disk_mib is None else f"{disk_mib}M"
    printed = await run_cli(
        link.runtime, link.settings, "upload", os.fspath(folder), include=include, disk=disk
    )
    return Upload(id=printed.decode().strip())


async def with_upload(link: Link, options: Mapping[str, Any]) -> dict[str, Any]:
    """The same options as the API takes them, with an upload's id for `workspace`."""
    workspace = options.get("workspace")
    if isinstance(workspace, (str, os.PathLike)):
        disk_mib = (options.get("limits") or {}).get("disk_mib")
        workspace = await upload_folder(link, workspace, (), disk_mib)
    return {**options, "workspace": upload_id(workspace)}


def upload_id(upload: object) -> str | None:
    if upload is None:
        return None
    if isinstance(upload, Upload):
        return upload.id
    raise invalid(f"a {type(upload).__name__} is not an upload", "`Client.upload` makes one")
