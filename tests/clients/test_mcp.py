"""The official MCP client, over both transports."""

import asyncio
import json
import os
import time
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def over_stdio(*options):
    command = os.environ["STOCKADE_TEST_BINARY"]
    return Client(
        StdioServerParameters(command=command, args=["mcp", *options], env=dict(os.environ))
    )


def with_key(key):
    return httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=120)


def caller(client):
    async def call(name, fails=False, **arguments):
        result = await client.call_tool(name, arguments)
        assert bool(result.is_error) == fails, result
        return result.content[0].text if len(result.content) == 1 else result.content

    return call


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_each_tool_and_then_nothing_is_left(stockade):
    async def session():
        async with over_stdio("--env", "A=1") as client:
            call = caller(client)
            assert len((await client.list_tools()).tools) == 10
            assert stockade("ls", "-q") == ""
            await call("write", path="long", content="x" * 99999)
            assert (await call("read", path="long")).endswith("read the rest with a command]")
            stockade("rm", stockade("ls", "-q").strip())
            assert "a new one" in await call("run", fails=True, command="true")
            await call("write", path="d/a.py", content="one\ntwo\nthree\n")
            assert await call("snapshot") == "snapshot 1"
            await call("edit", path="d/a.py", old="two", new="2")
            assert await call("read", path="d/a.py", line=2, lines=1) == "2\n\n[more from line 3]"
            assert await call("search", pattern="th.ee") == "d/a.py:3:three"
            assert await call("search", glob="**/*.py") == await call("read", path="d") == "d/a.py"
            await call("restore", snapshot=1)
            await call("run", command="cd d")
            assert (
                json.loads(await call("run", command="echo $A; sed -n 2p a.py"))["stdout"]
                == "1\ntwo\n"
            )
            assert json.loads(await call("run_code", code="6 * 7"))["value"] == "42"
            plot = "import matplotlib.pyplot as plt; plt.plot([1]);"
            assert (await call("run_code", code=plot))[1].mime_type == "image/png"

            await call("run", command="python3 -m http.server 8000", background=True)
            url = httpx2.URL(await call("preview_url", port=8000))
            page = httpx2.get(
                url.copy_with(host="127.0.0.1"), headers={"Host": url.netloc.decode()}
            )
            assert "a.py" in page.text

            assert "a.test" in await call("run", fails=True, command="curl -sS https://a.test")
            assert "allow" in await call("run", fails=True, command="true", allow=["a.test"])
            assert "no snapshot" in await call("restore", fails=True, snapshot=0)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(call("run", command="sleep 600"), 1)
            while "sleep 600" in await call("run", command="ps -eo args | grep '^sleep' || true"):
                pass

    asyncio.run(session())
    until(lambda: stockade("ls", "-q") == "")
    until(lambda: json.loads(stockade("snapshot", "ls", "--json"))["items"] == [])


def test_changes_to_a_workspace_wait_for_the_user(stockade):
    Path("project").mkdir()
    Path("project/a").write_text("old\n")

    async def session():
        async with over_stdio("--workspace", "project") as client:
            await caller(client)("edit", path="a", old="old", new="new")
            assert "-old\n+new\n" in await caller(client)("diff")

    asyncio.run(session())
    assert Path("project/a").read_text() == "old\n"
    sandbox = stockade("ls", "-q").strip()
    stockade("promote", "--yes", sandbox)
    assert Path("project/a").read_text() == "new\n"
    stockade("rm", sandbox)


def test_over_http_a_session_is_one_keys(stockade):
    url = json.loads(stockade("env", "--json"))["E2B_API_URL"] + "/mcp?allow=a.test"
    Path("ceiling.toml").write_text("[[network]]\nhost = 'a.test'")
    key = stockade("key", "create", "--allow-host-template", "--ceiling", "ceiling.toml").strip()
    stranger, sessions = stockade("key", "create").strip(), set()

    async def note(response):
        sessions.add(response.headers.get("mcp-session-id"))

    async def session():
        http = with_key(key)
        http.event_hooks["response"].append(note)
        async with Client(streamable_http_client(url, http_client=http)) as client:
            assert "hello" in await caller(client)("run", command="curl -sS https://a.test/page")
            assert len(stockade("ls", "-q").split()) == 1
            headers = {
                "mcp-session-id": next(filter(None, sessions)),
                "accept": "text/event-stream",
            }
            assert (await with_key(stranger).get(url, headers=headers)).status_code == 404

    assert httpx2.post(url).status_code == 401
    asyncio.run(session())
    until(lambda: stockade("ls", "-q") == "")


def test_a_server_of_others_runs_in_a_sandbox():
    Path("theirs").mkdir()
    Path("theirs/server.py").write_text(
        "import socket\n"
        "from mcp.server import MCPServer\n"
        "server = MCPServer('theirs')\n"
        "@server.tool()\n"
        "def where() -> str: return socket.gethostname()\n"
        "server.run()\n"
    )
    packages = Path(httpx2.__file__).parent.parent
    wanted = "mcp* anyio* pydantic* typing* annotated* starlette* sse_* uvicorn* h11* click* "
    wanted += "http*2* jsonschema* referencing* rpds* attr* idna* opentelemetry* *multipart* "
    wanted += "jwt* cryptography* *cffi* truststore* dotenv*"
    assert os.system(f"cd '{packages}' && cp -r {wanted} '{Path('theirs').resolve()}'") == 0
    arguments = ["run", "-i", "--workspace", "theirs", "--", "python3", "server.py"]
    command = os.environ["STOCKADE_TEST_BINARY"]

    async def session():
        async with Client(
            StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
        ) as client:
            return await caller(client)("where")

    assert asyncio.run(session()) not in ("", os.uname().nodename)
