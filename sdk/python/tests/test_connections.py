import os
import signal
import socket
import subprocess

import pytest
from harness import Proxy, end_server, eventually, python
from stockade import (
    Client,
    InvalidRequestError,
    PermissionDeniedError,
    StockadeError,
    UnreachableError,
)
from stockade.types import Output


def test_a_server_is_started_and_a_command_outlives_its_crash(tmp_path):
    data_dir = tmp_path / ("too-long-for-the-address-of-a-socket-" * 3)
    data_dir.mkdir(mode=0o700)
    (data_dir / "config.toml").write_text("pool = 0\n")
    with Client(data_dir=data_dir) as client:
        try:
            with client.sandboxes.create() as sandbox:
                events = sandbox.stream("echo ran >>count; sleep .3; cat count")
                next(events)
                end_server(data_dir, signal.SIGKILL)
                assert [it.text for it in events if isinstance(it, Output)] == ["ran\n"]
        finally:
            end_server(data_dir)


def test_a_server_that_was_run_by_hand_is_not_replaced(tmp_path):
    argv = ["stockade", "serve", "--pool", "0", "--data-dir", tmp_path / "d"]
    with subprocess.Popen(argv) as server, Client(data_dir=tmp_path / "d", retries=0) as client:
        try:
            eventually((tmp_path / "d/run/api.sock").exists)
            assert client.sandboxes.list() == []
        finally:
            server.terminate()
        server.wait()
        with pytest.raises(UnreachableError, match="has ended"):
            client.sandboxes.list()


def test_a_server_that_cannot_start_says_why(tmp_path, monkeypatch):
    tmp_path.chmod(0o700)
    (tmp_path / "config.toml").write_text("no_such_key = 1\n")
    with pytest.raises(StockadeError, match="no_such_key"):
        Client(data_dir=tmp_path).sandboxes.list()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(StockadeError, match="not on PATH"):
        Client(data_dir=tmp_path).sandboxes.list()


def test_another_users_socket_is_told_nothing(tmp_path):
    (tmp_path / "run").mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "run/api.sock"))
        try:
            os.seteuid(65534)
        except OSError:
            pytest.skip("there is no other user to be")
        try:
            listener.listen()
        finally:
            os.seteuid(0)
        with pytest.raises(PermissionDeniedError, match="another user"):
            Client(data_dir=tmp_path).sandboxes.list()
        with listener.accept()[0] as connection:
            assert connection.recv(100) == b""


def test_the_environment_names_the_server_and_one_connection_is_reused(proxy, sandbox, monkeypatch):
    monkeypatch.setenv("STOCKADE_URL", f"{proxy.url}/api/v1/")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    with Client() as client:
        remote = client.sandboxes.connect(sandbox.id)
        assert [remote.run(f"echo {n}").stdout for n in range(3)] == ["0\n", "1\n", "2\n"]
    assert proxy.connections == 1


def test_https_needs_a_trusted_certificate(data_dir, scratch, tls):
    proxy = Proxy(data_dir, tls)
    url = f"https://127.0.0.1:{proxy.port}"
    program = f"import stockade; print(stockade.Client('{url}', retries=0).run('echo hi').stdout)"
    trusting = python("-c", program, env={**os.environ, "SSL_CERT_FILE": str(scratch / "ca.pem")})
    assert trusting.stdout == "hi\n\n", trusting.stderr
    with pytest.raises(UnreachableError, match="CERTIFICATE_VERIFY_FAILED"):
        Client(url, retries=0).sandboxes.list()
    proxy.close()


def test_ssh_runs_dial_on_the_host(sandbox, tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text(
        '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done\n'
        '[ "$2" = ssh://me@localhost:22 ] || exit 255\nshift 2\nexec "$@"\n'
    )
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with Client("ssh://me@localhost:22") as client:
        assert client.sandboxes.connect(sandbox.id).run("cat", stdin=b"hi").stdout == "hi"
    with pytest.raises(UnreachableError, match="cannot reach ssh://localhost"):
        Client("ssh://localhost", retries=0).sandboxes.list()


@pytest.mark.parametrize(
    "url",
    [
        "localhost:7700",
        "http://",
        "http://a:b@localhost",
        "http://localhost:x",
        "ssh://-o",
        "ssh://a b",
    ],
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(InvalidRequestError, match="URL"):
        Client(url)
