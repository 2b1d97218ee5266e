"""What a call can raise."""

from __future__ import annotations

from typing import Any

from .types import Result


class StockadeError(Exception):
    """What failed, and what to do about it. A `code` keeps its meaning, and new ones may appear."""

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


class InvalidRequestError(StockadeError):
    """An argument or a setting is wrong."""


class NotFoundError(StockadeError):
    """There is no such sandbox, process, file or other thing."""


class PermissionDeniedError(StockadeError):
    """The key, a policy or a file's mode does not allow it."""


class ConflictError(StockadeError):
    """A name is taken, or something is not in the state that the call needs."""


class CapacityError(StockadeError):
    """The server, a quota or a disk is full, or a budget is used up."""


class UnreachableError(StockadeError):
    """The server could not be reached, or its reply was cut. The call may have taken effect."""


class CommandError(StockadeError):
    """A command that was run with `check=True` did not exit with 0."""

    def __init__(self, result: Result) -> None:
        how = "timed out" if result.timed_out else f"exited with {result.exit_code}"
        said = (result.exception.traceback if result.exception else result.stderr).strip()
        message = f"the command {how}: {said[-1000:]}" if said else f"the command {how}"
        super().__init__("command_failed", message, "its output is in `result`")
        self.result = result
        # Pickling calls the class with these.
        self.args = (result,)


_CODES = {
    InvalidRequestError: """
        invalid_json invalid_request unknown_field unknown_template invalid_image unknown_user
        invalid_limit unenforceable_limit unsupported not_a_file not_a_folder ambiguous_id too_large
    """,
    PermissionDeniedError: "unauthenticated forbidden policy_denied permission_denied",
    ConflictError: """
        name_taken idempotency_conflict sandbox_not_running process_limit process_ended stdin_closed
        context_busy path_exists folder_not_empty no_match ambiguous_match volume_in_use
        check_failed conflict
    """,
    CapacityError: """
        server_full quota_exceeded gpu_unavailable too_many_connections disk_full data_disk_full
        budget_exceeded
    """,
    UnreachableError: "unreachable",
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes.split()}


def error_in(body: Any) -> StockadeError | None:
    """The error in a reply or in a line of a stream. Its code sorts it: a line has no status."""
    try:
        code, message, hint = (str(body["error"][key]) for key in ("code", "message", "hint"))
    except (KeyError, TypeError):
        return None
    kind = NotFoundError if code.endswith("not_found") else _KINDS.get(code, StockadeError)
    return kind(code, message, hint)


def invalid(message: str, hint: str) -> InvalidRequestError:
    return InvalidRequestError("invalid_request", message, hint)


def unreachable(message: str, hint: str) -> UnreachableError:
    return UnreachableError("unreachable", message, hint)


def lost(why: object) -> UnreachableError:
    return unreachable(
        f"lost the connection to the server: {str(why) or type(why).__name__}",
        "the request may or may not have taken effect; look at the sandbox before you repeat it",
    )


def unreadable(why: object) -> StockadeError:
    message = f"the server's reply is unreadable: {why}"
    return StockadeError("invalid_reply", message, "check that the URL is a Stockade server's")
