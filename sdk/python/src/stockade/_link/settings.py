"""Finds the server from arguments and the environment, as the command line does."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from .._errors import invalid
from .trace import TraceSource, current_traceparent

DEFAULT_RETRIES = 3


@dataclass(frozen=True)
class Settings:
    server: str | Path
    """A URL, or the local server's data directory."""
    api_key: str | None = field(repr=False)
    retries: int
    traceparent: TraceSource = field(hash=False)

    def environment(self) -> dict[str, str]:
        """For a `stockade` command that is to reach the same server. To it, empty means unset."""
        variables = {**os.environ, "STOCKADE_API_KEY": self.api_key or ""}
        variables["TRACEPARENT"] = current_traceparent(self.traceparent) or ""
        if isinstance(self.server, str):
            return {**variables, "STOCKADE_URL": self.server}
        return {**variables, "STOCKADE_URL": "", "STOCKADE_DATA_DIR": str(self.server)}


def settle(
    url: str | None = None,
    api_key: str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    retries: int = DEFAULT_RETRIES,
    traceparent: TraceSource = None,
) -> Settings:
    if url and data_dir:
        raise invalid("both `url` and `data_dir` are given", "`data_dir` names a local server")
    if retries < 0:
        raise invalid("`retries` is negative", "give 0 for none")
    key = (os.environ.get("STOCKADE_API_KEY", "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):
        raise invalid("the API key is not a key", "it starts with `stk_`")
    if not data_dir and (url := url or os.environ.get("STOCKADE_URL")):
        return Settings(url.strip(), key or None, retries, traceparent)
    folder = data_dir or os.environ.get("STOCKADE_DATA_DIR") or _default_data_dir()
    return Settings(Path(folder).absolute(), key or None, retries, traceparent)


def _default_data_dir() -> Path:
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        return Path("/var/lib/stockade")
    xdg = Path(os.environ.get("XDG_DATA_HOME", ""))
    return (xdg if xdg.is_absolute() else Path.home() / ".local/share") / "stockade"
