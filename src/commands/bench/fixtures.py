"""Makes a repository and a wheel here, and serves them on loopback until its input ends."""

import http.server
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

MODULES = 20

with zipfile.ZipFile("greeting-1.0-py3-none-any.whl", "w") as wheel:
    info = "greeting-1.0.dist-info"
    wheel.writestr("greeting.py", "def greet(name):\n    return f'hello, {name}'\n")
    wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
    wheel.writestr(
        f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    wheel.writestr(f"{info}/RECORD", "")

PART = "from greeting import greet\n\ndef run():\n    return greet({0})\n"
TEST = """import unittest, part{0}

class Test(unittest.TestCase):
    def test_run(self):
        self.assertEqual(part{0}.run(), "hello, {0}")
"""
Path("app").mkdir()
for number in range(MODULES):
    Path(f"app/part{number}.py").write_text(PART.format(number))
    Path(f"app/test_part{number}.py").write_text(TEST.format(number))
GIT = ["git", "-C", "app", "-c", "user.name=bench", "-c", "user.email=bench@bench.test"]
for step in ["init -q", "add .", "commit -qm first", "gc -q", "update-server-info"]:
    subprocess.run(GIT + step.split(), check=True, stdout=subprocess.DEVNULL)


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024


server = Server(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
