"""Turns what a caller gives as content into chunks of bytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .._errors import invalid

CHUNK_BYTES = 256 * 1024


def in_memory(content: object) -> bytes | None:
    """The bytes of content that can be sent twice."""
    if isinstance(content, str):
        return content.encode(errors="surrogateescape")
    return bytes(content) if isinstance(content, (bytes, bytearray, memoryview)) else None


def as_bytes(chunk: object) -> bytes:
    if (data := in_memory(chunk)) is None:
        raise invalid(f"the content gave a {type(chunk).__name__}", "have it give bytes")
    return data


def chunks_of(content: object) -> Iterator[bytes]:
    if hasattr(content, "read"):
        # Iterating a file would go by lines. `read1` does not wait for a pipe to fill the chunk.
        read = getattr(content, "read1", content.read)
        return iter(lambda: as_bytes(read(CHUNK_BYTES)), b"")
    if isinstance(content, Iterable):
        return map(as_bytes, content)
    hint = "give text, bytes, an open file, or an iterable of bytes"
    raise invalid(f"a {type(content).__name__} cannot be sent as content here", hint)
