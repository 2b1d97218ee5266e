import asyncio
import io
import os
from contextlib import aclosing

import pytest
from harness import eventually
from stockade import AsyncClient, AsyncSandbox, NotFoundError, Tools, UnreachableError


def is_idle(sandbox):
    return all(it.state == "exited" for it in sandbox.processes.list())


def test_calls_overlap(tmp_path):
    async def main():
        async with AsyncSandbox(workspace=tmp_path) as box:
            waiting = box.run("until [ -e /tmp/go ]; do sleep .01; done; echo went")
            result, _ = await asyncio.gather(waiting, box.files.write("/tmp/go", ""))
            assert result.stdout == "went\n"
            assert (
                '"hi\\n"' in (await Tools(box).call("run_command", {"command": "echo hi"})).content
            )
        with pytest.raises(NotFoundError):
            await box.info()

    asyncio.run(main())


def test_content_is_streamed_both_ways(sandbox):
    data = os.urandom(2 << 20)

    async def main():
        async with await AsyncSandbox.connect(sandbox.id) as box:
            await box.files.write("a", io.BytesIO(data))
            return await box.run("cat", stdin=box.files.read_stream("a"))

    assert asyncio.run(main()).stdout_bytes == data


def test_leaving_a_stream_kills_the_command(sandbox):
    async def main():
        async with await AsyncSandbox.connect(sandbox.id) as box:
            async with aclosing(box.stream("sleep 60")) as events:
                async for _ in events:
                    break
            assert (
                await (await box.processes.get((await box.processes.list())[0].process)).wait()
            ).signal == 9

    asyncio.run(main())


def test_cancelling_at_any_moment_leaves_nothing_running(client, sandbox):
    async def cancel(steps, after_s):
        task = asyncio.ensure_future(steps)
        await asyncio.sleep(after_s)
        task.cancel()
        return (await asyncio.gather(task, return_exceptions=True))[0]

    async def main():
        async with AsyncClient() as far:
            box = await far.sandboxes.connect(sandbox.id)
            for after_s in (0, 0.001, 0.003, 0.01, 0.05):
                assert isinstance(
                    await cancel(box.run("sleep 60"), after_s), asyncio.CancelledError
                )
            ended = await cancel(far.sandboxes.create(task="cancelled"), 0)
            assert isinstance(ended, asyncio.CancelledError)

    asyncio.run(main())
    assert len(sandbox.processes.list()) == 5
    eventually(lambda: is_idle(sandbox))
    assert not [it for it in client.sandboxes.list() if it.task == "cancelled"]


def test_a_cut_does_not_repeat_a_command(proxy, sandbox):
    async def main():
        async with AsyncClient(proxy.url) as far:
            box = await far.sandboxes.connect(sandbox.id)
            proxy.cuts = [b'"process"']
            with pytest.raises(UnreachableError):
                await box.run("echo ran >>count")

    asyncio.run(main())
    eventually(lambda: is_idle(sandbox))
    assert sandbox.files.read_text("count") == "ran\n"


def test_a_port_is_dialled(sandbox):
    serve = "import socket; c = socket.create_server(('', 7000)).accept()[0]; c.send(c.recv(9))"
    sandbox.start(["python3", "-S", "-c", serve])

    async def main():
        async with await AsyncSandbox.connect(sandbox.id) as box, await box.dial(7000) as tunnel:
            await tunnel.write(b"hi")
            return await tunnel.read(), await tunnel.read()

    assert asyncio.run(main()) == (b"hi", b"")


def test_blocking_calls_work_inside_an_event_loop(sandbox):
    async def as_in_a_notebook():
        return [event for event in sandbox.stream("exit 4")][-1].exit_code

    assert asyncio.run(as_in_a_notebook()) == 4


def test_a_sandbox_that_was_not_awaited_says_so():
    with pytest.raises(RuntimeError, match="await"):
        asyncio.run(AsyncSandbox().run("true"))
