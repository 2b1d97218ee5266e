import os
import ssl
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest
from harness import PINNED_HOST, Proxy, end_server
from stockade import Client

KEPT_VARIABLES = ("PATH", "TMPDIR", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "STOCKADE_TEST_BINARY")


def pytest_configure():
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        raise pytest.UsageError("run scripts/test-python, which leaves the tests only loopback")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.name == "test_every_operation_was_called")


@pytest.fixture(scope="session")
def scratch():
    return Path(tempfile.mkdtemp())


@pytest.fixture(scope="session")
def tls(scratch):
    """For a server with the pinned name or a loopback address. `ca.pem` vouches for it."""
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    authority = "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign"
    leaf = "-subj /CN=leaf -keyout leaf.key -out leaf.pem -CA ca.pem -CAkey ca.key"
    leaf += (
        f" -addext basicConstraints=CA:false -addext subjectAltName=DNS:{PINNED_HOST},IP:127.0.0.1"
    )
    for rest in (authority, leaf):
        subprocess.run(f"{make} {rest}".split(), cwd=scratch, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(scratch / "leaf.pem", scratch / "leaf.key")
    return context


@pytest.fixture(scope="session", autouse=True)
def data_dir(scratch, tls):
    """The SDK starts this server by itself. It and its clients get none of the host's settings."""
    folder = scratch / "data"
    folder.mkdir(mode=0o700)
    (folder / "config.toml").write_text(
        f'resolve = ["{PINNED_HOST}=127.0.0.1"]\nupstream_ca = "{scratch}/ca.pem"\n'
        'max_process_output = "4M"\n[rates]\ncpu_active_hour = 0.04\n'
    )
    (scratch / "stockade").symlink_to(os.environ["STOCKADE_TEST_BINARY"])
    kept = {name: os.environ[name] for name in KEPT_VARIABLES}
    kept["STOCKADE_TEST_TIERS"] = os.environ.get("STOCKADE_TEST_TIERS", "")
    os.environ.clear()
    os.environ.update(kept, STOCKADE_DATA_DIR=str(folder), HOME=str(scratch))
    os.environ["PATH"] = f"{scratch}:{kept['PATH']}"
    with Client() as client:
        assert client.sandboxes.list() == []
        yield folder
        try:
            for info in client.sandboxes.list():
                client.sandboxes.connect(info.id).delete()
        finally:
            end_server(folder)


@pytest.fixture(scope="session", autouse=True)
def answered():
    """The method and path of each request of this process that succeeded."""
    seen = set()
    send = httpx.HTTPTransport.handle_request

    def noting(transport, request):
        response = send(transport, request)
        if response.status_code < 300:
            seen.add((request.method, request.url.raw_path.decode().partition("?")[0]))
        return response

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(httpx.HTTPTransport, "handle_request", noting)
        yield seen


@pytest.fixture(scope="session")
def client(data_dir):
    with Client() as client:
        yield client


@pytest.fixture
def sandbox(client):
    with client.sandboxes.create() as sandbox:
        yield sandbox


@pytest.fixture
def proxy(data_dir):
    proxy = Proxy(data_dir)
    yield proxy
    proxy.close()
