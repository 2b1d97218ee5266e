"""Every way in, through a gateway that has not seen the sandbox."""

import asyncio
import hashlib
import json
import os
import random
import urllib.parse

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from pods import BINARY
from services import run, until


def on_each_worker(cluster, *options):
    return [cluster.on(pod, "create", *options) for pod in cluster.of("worker")]


def test_commands_streams_and_large_bodies(cluster, api, other):
    content = random.Random(11).randbytes(12 << 20)
    for number, sandbox in enumerate(on_each_worker(cluster)):
        # Neither gateway knows where it is, and two guesses of three are wrong.
        api("PUT", f"/sandboxes/{sandbox}/files?path=big", content)
        result = other(
            "POST", f"/sandboxes/{sandbox}/exec", {"command": "wc -c", "stdin": "x" * 999_999}
        )
        assert result["stdout"] == "999999\n"
        assert (
            other.sh(sandbox[:7], "sha256sum <big").split()[0]
            == hashlib.sha256(content).hexdigest()
        )
        assert other("GET", f"/sandboxes/{sandbox}/files?path=big") == content
        assert (
            api.cli("exec", "-i", sandbox[:9], "--", "rev", input=f"ab{number}\n")
            == f"{number}ba\n"
        )

    name = api.create(name="named")["name"]
    stream = other.open(
        "POST", f"/api/v1/sandboxes/{name}/exec/stream?text=true", {"command": "echo a; sleep 999"}
    )
    events = [json.loads(stream.readline()) for _ in range(2)]
    assert events[1]["text"] == "a\n"
    api("POST", f"/sandboxes/{name}/processes/{events[0]['process']}/signal", {"signal": 9})
    assert json.loads(stream.readline())["exit_code"] == 137
    for pod in cluster.of("worker"):
        assert cluster.on(pod, "exec", name, "--", "echo", "any") == "any"


def test_a_run_ends_with_its_client(api):
    client = api.spawn("run", "-c", "echo up; sleep 999")
    assert client.stdout.readline() == "up\n"
    client.kill()
    until(lambda: [it["name"] for it in api("GET", "/sandboxes")["items"]] == ["old"])


def test_previews_tcp_and_ssh(cluster, api, other, tmp_path):
    for sandbox in on_each_worker(cluster):
        api.sh(sandbox, f"echo {sandbox} >page")
        api.cli("exec", "--detach", sandbox, "--", "busybox", "httpd", "-f", "-p", "8000")
        url = urllib.parse.urlsplit(api("POST", f"/sandboxes/{sandbox}/ports/8000/url", {})["url"])
        assert url.netloc == f"8000-{sandbox}.localhost:7700"
        headers = {"Host": url.netloc, "Authorization": "none"}
        assert (
            other.open("GET", f"/page?{url.query}", None, headers).read().decode() == f"{sandbox}\n"
        )
        assert other.open("GET", "/page", None, headers).status == 401

    upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
    reply = other.open("GET", f"/api/v1/sandboxes/{sandbox}/ports/8000/tcp", None, upgrade)
    assert reply.status == 101
    os.write(reply.fileno(), b"GET /page HTTP/1.0\r\n\r\n")
    assert reply.fp.read().decode().endswith(f"\r\n\r\n{sandbox}\n")

    (tmp_path / "ssh").write_text(other.cli("ssh-config", "--print"))
    ssh = ["ssh", "-F", tmp_path / "ssh", f"{sandbox}.stockade", "cat page -"]
    assert run(*ssh, env=other.env, input="more\n") == f"{sandbox}\nmore\n"


def test_a_program_cannot_have_its_request_repeated_elsewhere(api):
    sandbox = api.create()["id"]
    reply = r"HTTP/1.1 200 OK\r\nStockade-Cluster-Elsewhere: \r\nContent-Length: 2\r\n\r\nok"
    api.sh(sandbox, f"printf '{reply}' >reply")
    # Once only, and not before the request is there.
    program = (
        "import socket, time; peer = socket.create_server(('', 8000)).accept()[0]; "
        "peer.recv(9999); peer.send(open('reply', 'rb').read()); time.sleep(999)"
    )
    api.cli("exec", "--detach", sandbox, "--", "/usr/bin/python3", "-c", program)
    until(lambda: ":1F40 " in api.sh(sandbox, "cat /proc/net/tcp"))
    answer = api.open("GET", "/", None, {"Stockade-Sandbox": sandbox, "Stockade-Port": "8000"})
    assert (answer.read(), answer.getheader("Stockade-Cluster-Elsewhere")) == (b"ok", None)


def test_e2bs_sdk(cluster, api, other, monkeypatch, tmp_path):
    from e2b import Sandbox, Template, Volume

    def point_at(control, sandboxes):
        monkeypatch.setenv("E2B_API_KEY", control.key)
        monkeypatch.setenv("E2B_API_URL", control.url)
        monkeypatch.setenv("E2B_SANDBOX_URL", sandboxes.url)
        monkeypatch.setenv("E2B_DOMAIN", "localhost")

    point_at(api, other)
    made = [Sandbox.create("host") for _ in range(3)]
    for sandbox in made:
        sandbox.files.write("note", sandbox.sandbox_id * 9999)
        assert sandbox.commands.run("head -c 16 note").stdout == sandbox.sandbox_id
        sandbox.pause()
    point_at(other, api)
    assert len(Sandbox.list().next_items()) == 3
    for sandbox in made:
        assert Sandbox.connect(sandbox.sandbox_id).files.read("note") == sandbox.sandbox_id * 9999
        assert sandbox.kill()

    (tmp_path / "given").write_text("copied")
    Template.build(
        Template(file_context_path=tmp_path).from_template("tiny").copy("given", "/given"), "of-e2b"
    )
    assert api.cli("run", "--template=of-e2b", "--", "cat", "/given") == "copied"
    assert Volume.create("of-e2b").name == "of-e2b"


def test_an_mcp_session_goes_on_through_either_gateway(api, other):
    turns = iter(range(9999))

    async def alternate(request):
        host = urllib.parse.urlsplit([api, other][next(turns) % 2].url).hostname
        request.url = request.url.copy_with(host=host)

    async def session():
        headers, hooks = {"Authorization": f"Bearer {api.key}"}, {"request": [alternate]}
        http = httpx2.AsyncClient(headers=headers, timeout=120, event_hooks=hooks)
        transport = streamable_http_client(f"{api.url}/mcp?name=tools", http_client=http)
        async with mcp.Client(transport, mode="legacy") as client:
            await client.call_tool("write", {"path": "note", "content": "kept"})
            for _ in range(4):
                assert "kept" in (await client.call_tool("read", {"path": "note"})).content[0].text

    for _ in range(2):
        asyncio.run(session())


def test_the_dashboard_signs_in_through_the_other_gateway(api, other):
    link = run(BINARY, "dashboard", "--print", env=api.env).strip()
    ticket = link.rpartition("#")[2].rpartition("=")[2]
    token = json.load(other.open("POST", "/dashboard/session", {"ticket": ticket}))["token"]
    for _ in range(3):
        assert (
            api.open("GET", "/api/v1/usage", None, {"Authorization": f"Bearer {token}"}).status
            == 200
        )
