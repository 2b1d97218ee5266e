import signal

import pytest
from harness import python
from stockade import NotFoundError, Sandbox


def names(client, task):
    return [it.name for it in client.sandboxes.list() if it.task == task]


def test_a_block_deletes_only_what_it_created(client):
    with Sandbox(name="mine", task="block"):
        with Sandbox.connect("mine"), Sandbox(name="mine", reuse=True):
            pass
        assert names(client, "block") == ["mine"]
    with pytest.raises(NotFoundError):
        Sandbox.connect("mine")


def test_unreviewed_changes_are_stopped_and_not_lost(tmp_path, caplog):
    with Sandbox(workspace=tmp_path) as sandbox:
        sandbox.files.write("work", "a day's")
    assert sandbox.info().state == "stopped"
    assert sandbox.id in caplog.text
    sandbox.delete()


@pytest.mark.parametrize(
    ("ending", "status"),
    [("1 / 0", 1), ("os.kill(os.getpid(), 15); time.sleep(60)", -signal.SIGTERM)],
)
def test_a_program_that_ends_leaves_only_named_sandboxes(client, ending, status):
    program = f"""
import asyncio, os, sys, time
from stockade import AsyncSandbox, Sandbox
async def create(): await AsyncSandbox(task="exit")
asyncio.run(create())
Sandbox(task="exit", name="kept")
sandbox = Sandbox(task="exit")
if os.fork() == 0:
    sandbox.run("true")
    sys.exit()
os.wait()
print(sandbox.run("echo outlived the child").stdout, end="", flush=True)
{ending}
"""
    ended = python("-c", program)
    assert (ended.returncode, ended.stdout) == (status, "outlived the child\n"), ended.stderr
    assert names(client, "exit") == ["kept"]
    Sandbox.connect("kept").delete()
