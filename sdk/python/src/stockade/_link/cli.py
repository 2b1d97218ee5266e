"""Runs the `stockade` command, which has the rules for starting, uploading and promoting."""

from __future__ import annotations

import csv
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from .._errors import StockadeError, invalid
from .runtime import Runtime
from .settings import Settings


def program() -> str:
    if found := _carried() or shutil.which("stockade"):
        return found
    raise StockadeError(
        "cli_not_installed",
        "this needs the `stockade` command, which is not on PATH",
        "install it, or the wheel that carries it; to use a server elsewhere, set STOCKADE_URL",
    )


def _carried() -> str | None:
    """The binary that came in this package's wheel. The installer recorded where it put that."""
    site = Path(__file__).parents[2]
    for record in site.glob("stockade-*.dist-info/RECORD"):
        for row in csv.reader(record.read_text(encoding="utf-8").splitlines()):
            if row and Path(row[0]).name == "stockade":
                # `pip install --target` moves scripts to the first, without changing the record.
                for place in (site / "bin/stockade", site / row[0]):
                    if place.is_file():
                        return str(place.resolve())
    return None


async def run_cli(
    runtime: Runtime, settings: Settings, command: str, *operands: str, **flags: object
) -> bytes:
    """Gives what it printed. A flag is left out if None, bare if True, and repeated for a list."""
    argv = [program(), command]
    for name, value in flags.items():
        if value is True:
            argv.append(f"--{name}")
        elif isinstance(value, (str, os.PathLike)):
            argv.append(f"--{name}={os.fspath(value)}")
        elif isinstance(value, Collection) and all(isinstance(one, str) for one in value):
            argv += [f"--{name}={one}" for one in value]
        elif value is not None:
            raise invalid(f"`{name}` has a wrong type", "give text, or a list of that")
    argv += ["--", *operands]
    if any("\0" in argument for argument in argv):
        raise invalid("an argument has a NUL character", "check the paths")
    ended = await runtime.run(argv, settings.environment())
    if ended.returncode == 0:
        return ended.stdout
    said = ended.stderr.decode(errors="replace")
    if told := re.search(r"(?:.*\n)?stockade: (.*)\n  hint: (.*)\n$", said, re.DOTALL):
        raise StockadeError("cli_failed", told[1], told[2])
    message = said.strip() or f"`stockade {command}` exited with {ended.returncode}"
    raise StockadeError("cli_failed", message, "run `stockade doctor`")
