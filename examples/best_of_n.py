"""Prepares one sandbox, tries several candidates at once in forks of it, and keeps the best."""

from __future__ import annotations

import asyncio

from stockade import AsyncSandbox

CANDIDATES = ["gzip -1", "gzip -9", "xz"]


async def attempt(fork: AsyncSandbox, candidate: str) -> tuple[int, str]:
    async with fork:
        # Each fork has files of its own, so they can all write to the same path.
        await fork.run(f"{candidate} <numbers >packed", check=True, timeout_s=60)
        return (await fork.files.stat("packed")).size, candidate


async def main() -> None:
    async with AsyncSandbox() as base:
        await base.run("seq 50000 >numbers", check=True)
        forks = await base.fork(len(CANDIDATES))
        scores = await asyncio.gather(*map(attempt, forks, CANDIDATES))
    size, candidate = min(scores)
    print(f"best of {len(scores)}: {candidate}, with {size} bytes")


asyncio.run(main())
