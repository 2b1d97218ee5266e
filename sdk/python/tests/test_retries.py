import threading
from base64 import b64encode

import pytest
from harness import eventually, serving
from stockade import Client, UnreachableError

COUNT = "echo ran >>count"


@pytest.fixture
def remote(proxy, sandbox):
    """The same sandbox, through the proxy."""
    with Client(proxy.url) as client:
        yield client.sandboxes.connect(sandbox.id)


def runs(sandbox):
    eventually(lambda: all(it.state == "exited" for it in sandbox.processes.list()))
    return sandbox.files.read_text("count").count("ran")


@pytest.mark.parametrize("call", ["run", "start"])
def test_a_command_whose_reply_is_lost_raises_and_has_run_once(proxy, sandbox, remote, call):
    proxy.cuts = [b'"process"']
    with pytest.raises(UnreachableError, match="may or may not have taken effect"):
        getattr(remote, call)(COUNT)
    assert (proxy.sent.count(b"/exec"), runs(sandbox)) == (1, 1)


def test_a_command_that_is_cut_twice_is_read_on_and_has_run_once(proxy, sandbox, remote):
    events = remote.stream(
        f"{COUNT}; printf one; until [ -e go ]; do sleep .01; done; printf two; exit 7"
    )
    _, first = next(events), next(events)
    proxy.cuts = [b64encode(b"two")] * 2
    sandbox.files.write("go", "")
    second, outcome = events
    assert (first.text, second.text, outcome.exit_code) == ("one", "two", 7)
    assert proxy.sent.count(b"/stream?stdout_offset=3") == 2
    assert (proxy.sent.count(b"/exec"), runs(sandbox)) == (1, 1)


def test_a_cut_that_may_have_cost_input_gives_no_status(proxy, sandbox, remote):
    events = remote.stream(f"{COUNT}; until [ -e go ]; do sleep .01; done", stdin="input")
    started = next(events)
    proxy.cuts = [b'"exit"']
    sandbox.files.write("go", "")
    with pytest.raises(UnreachableError, match=started.process):
        next(events)
    assert runs(sandbox) == 1


def test_a_create_whose_reply_is_lost_makes_one_sandbox(proxy, client):
    proxy.cuts = [b"201 Created"]
    with Client(proxy.url) as far, far.sandboxes.create(task="once") as sandbox:
        assert proxy.sent.count(b"POST /api/v1/sandboxes ") == 2
        assert [it.id for it in client.sandboxes.list() if it.task == "once"] == [sandbox.id]


def test_a_read_is_repeated_and_an_edit_is_not(proxy, remote):
    remote.files.write("a", "x")
    proxy.cuts = [b"replaced"]
    with pytest.raises(UnreachableError):
        remote.files.edit("a", "x", "xx", all=True)
    proxy.cuts = [b"200 OK"]
    assert (remote.files.read_text("a"), proxy.cuts) == ("xx", [])


def test_a_create_waits_for_room(client, proxy):
    issued = client.keys.create(project="small", allow_host_template=True, quotas={"sandboxes": 1})
    with Client(api_key=issued.key) as near, Client(proxy.url, api_key=issued.key) as far:
        first = near.sandboxes.create()

        def make_room():
            eventually(lambda: proxy.refusals)
            first.delete()

        threading.Thread(target=make_room).start()
        with far.sandboxes.create() as second:
            assert [it.id for it in near.sandboxes.list()] == [second.id]
        assert proxy.refusals >= 1


def test_a_gateways_error_repeats_only_reads():
    bodies = []
    with serving(lambda _, body: bodies.append(body) or (502, b"<html>")) as url:
        client = Client(url, retries=1)
        with pytest.raises(UnreachableError, match="502"):
            client.run("true")
        with pytest.raises(UnreachableError, match="502"):
            client.sandboxes.list()
    assert [bool(body) for body in bodies] == [True, False, False]
