"""Servers that the tests start, and a proxy that breaks connections."""

import io
import os
import select
import signal
import socket
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).parents[3]
PINNED_HOST = "api.github.com"
"""The test server resolves it to loopback."""


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.01)
    return value


def python(*arguments, **options):
    """Runs a program that uses the SDK."""
    argv = [sys.executable, *arguments]
    return subprocess.run(argv, capture_output=True, text=True, timeout=60, **options)


def tar_of(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def end_server(data_dir, number=signal.SIGTERM):
    pid = int((data_dir / "run/server.lock").read_text())
    assert os.fsencode(data_dir) in Path(f"/proc/{pid}/cmdline").read_bytes()
    os.kill(pid, number)
    eventually(lambda: not is_running(pid))


@contextmanager
def serving(answer, port=0, tls=None):
    """`answer` takes a request's headers and body, and gives the reply's status and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, reply = answer(self.headers, body)
            self.send_response(status)
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Proxy:
    """Passes TCP on to the local socket, and notes what clients send."""

    def __init__(self, data_dir, tls=None):
        self._target, self._tls = str(data_dir / "run/api.sock"), tls
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.sent = b""
        self.connections = self.refusals = 0
        self.cuts = []
        """In turn, each cuts the connection in place of passing on a reply that has these bytes."""
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._relay, args=(near,), daemon=True).start()

    def _relay(self, near):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as far:
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._tls.wrap_socket(near, server_side=True) if self._tls else near as near:
                far.connect(self._target)
                while True:
                    source = select.select([near, far], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return
                    if source is near:
                        self.sent += data
                    elif self.cuts and self.cuts[0] in data:
                        self.cuts.pop(0)
                        return
                    self.refusals += data.startswith(b"HTTP/1.1 429")
                    (far if source is near else near).sendall(data)
