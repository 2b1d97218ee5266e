"""Starts a real driver and speaks its protocol, checking every frame on the way."""

import contextlib
import json
import os
import re
import selectors
import signal
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "crates/worker/src/interpreter"
# DRIVER_PYTHON and DRIVER_NODE select other versions to test.
COMMANDS = {
    "py": [
        os.environ.get("DRIVER_PYTHON", sys.executable),
        "-u",
        "-c",
        "import os; exec(os.environ.pop('STOCKADE_DRIVER'))",
    ],
    "js": [
        os.environ.get("DRIVER_NODE", "node"),
        "--no-force-async-hooks-checks",
        "-e",
        "eval(process.env.STOCKADE_DRIVER)",
    ],
}
FRAME = re.compile(rb"\x1b_([0-9a-f]{32})([+.])([^\x1b]*)\x1b\\")
PATIENCE = 60  # Seconds until a wait counts as a hang.


@dataclass
class Stream:
    unread: bytes = b""
    pieces: list = field(default_factory=list)
    events: list = field(default_factory=list)  # Output as bytes, messages as (id, message).

    def feed(self, data):
        self.unread += data
        position = 0
        for frame in FRAME.finditer(self.unread):
            self.events.append(self.unread[position : frame.start()])
            position = frame.end()
            assert len(frame[0]) <= 4096
            assert frame[3].isascii() and b"\n" not in frame[3]
            self.pieces.append(frame[3])
            if frame[2] == b".":
                text, self.pieces = b"".join(self.pieces), []
                assert len(text) < 16 << 20
                message = json.loads(text)
                json.dumps(message, ensure_ascii=False).encode()  # Fails on a lone surrogate.
                self.events.append((frame[1].decode(), message))
        text, escape, rest = self.unread[position:].partition(b"\x1b")
        self.events.append(text)
        self.unread = escape + rest

    def text(self):
        return b"".join(event for event in self.events if isinstance(event, bytes)).decode()

    def find(self, call, kind):
        for index, event in enumerate(self.events):
            if isinstance(event, tuple) and event[0] == call and event[1]["type"] == kind:
                return index
        return None

    def take(self, call):
        """Removes everything up to the end of `call`, and returns its text and messages."""
        end = self.find(call, "end") + 1
        taken = Stream(events=self.events[self.find(call, "begin") : end])
        del self.events[:end]
        messages = [event for event in taken.events if isinstance(event, tuple)]
        assert {owner for owner, _ in messages} == {call}
        return taken.text(), [message for _, message in messages[1:]]


class Reply:
    def __init__(self, out, err):
        self.stdout, messages = out
        self.stderr, others = err
        assert others == messages[-1:]
        self.interrupted = messages.pop()["interrupted"]
        self.error = messages.pop() if messages and messages[-1]["type"] == "exception" else None
        assert all(m["type"] == "result" and "text/plain" in m["formats"] for m in messages)
        self.displayed = [m["formats"] for m in messages if not m["main"]]
        (self.main,) = [m["formats"] for m in messages if m["main"]] or [None]

    @property
    def value(self):
        assert self.error is None, self.error["traceback"]
        return self.main and self.main["text/plain"]


class Driver:
    def __init__(self, language, folder):
        self.language = language
        source = (SOURCES / f"driver.{language}").read_text()
        self.process = subprocess.Popen(
            COMMANDS[language],
            cwd=folder,
            env={"PATH": os.environ["PATH"], "HOME": str(folder), "STOCKADE_DRIVER": source}
            | {key: os.environ[key] for key in ["MPLCONFIGDIR"] if key in os.environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.out, self.err = Stream(), Stream()
        self.selector = selectors.DefaultSelector()
        self.selector.register(self.process.stdout, selectors.EVENT_READ, self.out)
        self.selector.register(self.process.stderr, selectors.EVENT_READ, self.err)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.selector.close()
        self.process.__exit__(None, None, None)

    def pick(self, py, js):
        return py if self.language == "py" else js

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"no progress: {self.err.text()}"
            assert self.selector.get_map(), f"the driver ended: {self.err.text()}"
            for key, _ in self.selector.select(0.01):
                if data := os.read(key.fd, 1 << 16):
                    key.data.feed(data)
                else:
                    self.selector.unregister(key.fileobj)

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def submit(self, code, env=None, cwd=None):
        request = {"id": uuid.uuid4().hex, "code": code, "env": env or {}, "cwd": cwd}
        self.write(json.dumps(request, ensure_ascii=False).encode() + b"\n")
        return request["id"]

    def reply(self, call):
        self.until(lambda: all(s.find(call, "end") is not None for s in (self.out, self.err)))
        return Reply(self.out.take(call), self.err.take(call))

    def run(self, code, **options):
        return self.reply(self.submit(code, **options))

    def sigint(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def interrupt(self, code):
        """Runs code that prints "ready", and sends SIGINT when it has."""
        call = self.submit(code)
        self.until(lambda: "ready\n" in self.out.text())
        self.sigint()
        return self.reply(call)

    def at_rest(self):
        """Whether every thread sleeps with no signal pending."""
        tasks = Path(f"/proc/{self.process.pid}/task")
        states = [path.read_text() for path in [*tasks.glob("*/status")] * 3]
        return all("State:\tS" in s and not re.search(r"Pnd:\t0*[1-9a-f]", s) for s in states)
