"""Makes one result of a command's events."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing

from .._errors import CommandError, InvalidRequestError, lost
from ..types import CollectedFile, Denial, Event, Outcome, Output, Raised, Result, RichResult

MAX_OUTPUT_BYTES = 256 << 20


async def gather(events: AsyncGenerator[Event, None], check: bool, max_bytes: int) -> Result:
    chunks: dict[str, list[bytes]] = {"stdout": [], "stderr": []}
    others: list[Event] = []
    size = 0
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Output):
                chunks[event.stream].append(event.data)
                size += len(event.data)
            else:
                others.append(event)
                size += (
                    sum(map(len, event.formats.values())) if isinstance(event, RichResult) else 0
                )
            if size > max_bytes:
                hint = "raise `max_output_bytes`, or use `stream`, which has no limit"
                message = f"the output is over {max_bytes} bytes"
                raise InvalidRequestError("too_large", message, hint)
    result = _assemble(b"".join(chunks["stdout"]), b"".join(chunks["stderr"]), others)
    if check and result.exit_code != 0:
        raise CommandError(result)
    return result


def _assemble(stdout: bytes, stderr: bytes, events: list[Event]) -> Result:
    if not events or not isinstance(outcome := events[-1], Outcome):
        raise lost("the stream had no exit status")
    (out, is_out_exact), (err, is_err_exact) = _text(stdout), _text(stderr)
    rich = [event for event in events if isinstance(event, RichResult)]
    return Result(
        **vars(outcome),
        stdout=out,
        stderr=err,
        stdout_bytes=stdout,
        stderr_bytes=stderr,
        binary=not (is_out_exact and is_err_exact),
        denied=[event for event in events if isinstance(event, Denial)],
        value=next((it.formats.get("text/plain") for it in rich if it.main), None),
        results=[it for it in rich if not it.main or len(it.formats) > 1],
        exception=next((event for event in events if isinstance(event, Raised)), None),
        files={event.path: event.data for event in events if isinstance(event, CollectedFile)},
    )


def _text(data: bytes) -> tuple[str, bool]:
    try:
        return data.decode(), True
    except UnicodeDecodeError:
        return data.decode(errors="replace"), False
