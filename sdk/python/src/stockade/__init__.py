"""Self-hosted sandboxes for AI agents. Start with `Sandbox`, or with `AsyncSandbox`."""

from . import types
from ._async import AsyncClient, AsyncSandbox
from ._errors import (
    CapacityError,
    CommandError,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    PermissionDeniedError,
    StockadeError,
    UnreachableError,
)
from ._processes import AsyncProcess, Process
from ._sync import Client, Sandbox
from ._tools.tools import AsyncTools, Tools

__all__ = [
    "AsyncClient",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncTools",
    "CapacityError",
    "Client",
    "CommandError",
    "ConflictError",
    "InvalidRequestError",
    "NotFoundError",
    "PermissionDeniedError",
    "Process",
    "Sandbox",
    "StockadeError",
    "Tools",
    "UnreachableError",
    "types",
]
