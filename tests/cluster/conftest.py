"""One cluster serves all tests. It begins as a single server's data directory."""

import os
import signal
import ssl
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cluster import Cluster
from pods import BINARY
from services import HOST, certificate, run

GRACE_S = 8
CONFIG = f"""
pool = 1
resolve = ["site.test={HOST}"]
upstream_ca = "FOLDER/site-ca.crt"
[audit]
rotate_at = "256K"
"""


class Single:
    """The server that moves."""

    def __init__(self, cluster):
        self.data, self.image = cluster.folder / "single", cluster.folder / "image"
        self.env = {"STOCKADE_DATA_DIR": str(self.data), "PATH": os.environ["PATH"]}
        self.moving = {**self.env, **cluster.aws, "STOCKADE_DATABASE_URL": cluster.database.url}
        self.moving.update(
            AWS_ACCESS_KEY_ID=cluster.storage.key, AWS_SECRET_ACCESS_KEY=cluster.storage.secret
        )
        self.migrate = [BINARY, "migrate", "--storage=s3://bucket/stockade"]
        self.migrate += [f"--database-ca={cluster.database.authority}"]

    def cli(self, *arguments, **options):
        return run(BINARY, *arguments, env=self.env, **options).strip()

    def try_to_move(self, **more):
        return subprocess.run(
            self.migrate, env={**self.moving, **more}, capture_output=True, text=True
        )

    def fill(self):
        (self.image / "bin").mkdir(parents=True)
        (self.image / "etc").mkdir()
        (self.image / "etc/passwd").write_text(
            "root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n"
        )
        (self.image / "etc/group").write_text("root:x:0:\nuser:x:1000:\n")
        run("cp", "/bin/busybox", self.image / "bin")
        run(self.image / "bin/busybox", "--install", self.image / "bin")
        self.key = self.cli("key", "create", "--allow-host-template")
        self.cli("secret", "set", "old", "--host=site.test:8099", "--env=OLD", input="from before")
        self.cli("template", "import", "tiny", self.image)
        self.cli("volume", "create", "old")
        self.cli("create", "--name=old", "--template=tiny", "--volume=old:/shared", "--task=old")
        self.cli("exec", "old", "-c", "echo first >/note; echo ours >/shared/note")
        self.cli("snapshot", "create", "old", "--name=earlier")
        self.cli("exec", "old", "-c", "echo second >/note")
        self.audit_key = self.cli("audit", "key")
        os.kill(int((self.data / "run/server.lock").read_text()), signal.SIGTERM)
        run("flock", self.data / "run/server.lock", "true")


@pytest.fixture(scope="session")
def whole():
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    cluster = Cluster(folder)
    try:
        single = cluster.single = Single(cluster)
        single.fill()
        single.with_wrong_secret = single.try_to_move(AWS_SECRET_ACCESS_KEY="wrong")
        single.moved = single.try_to_move()
        assert single.moved.returncode == 0, single.moved.stderr
        cluster.sealing_key = (single.data / "sealing.key").read_text()
        cluster.site = certificate(folder, "site", "DNS:site.test")
        config = CONFIG.replace("FOLDER", str(folder))
        cluster.install(grace=f"{GRACE_S}s", drain="3s", config=config)
        yield cluster
    finally:
        cluster.end()


@pytest.fixture
def cluster(whole):
    whole.fill()
    starts = {pod: len(pod.log()) for pod in whole.pods}
    yield whole
    for pod in whole.pods:
        lines = pod.log()[starts.get(pod, 0) :].splitlines()
        print(pod.name, *[it for it in lines if '"level":"INFO"' not in it][-15:], sep="\n")
        assert "panicked" not in pod.log() and "the database failed" not in pod.log()
    for pod in whole.of("worker")[3:]:
        whole.remove(pod)
    api = whole.gateways[0]
    for sandbox in api("GET", "/sandboxes")["items"]:
        if sandbox["name"] != "old":
            api("DELETE", f"/sandboxes/{sandbox['id']}")


@pytest.fixture
def api(cluster):
    return cluster.gateways[0]


@pytest.fixture
def other(cluster):
    """The second gateway."""
    return cluster.gateways[1]


@pytest.fixture
def site(whole):
    """The Authorization of each request to site.test:8099."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 8099), Handler) as server:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*whole.site)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield seen
        server.shutdown()
