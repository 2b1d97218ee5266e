import io
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually
from stockade import CommandError, InvalidRequestError, StockadeError
from stockade.types import Outcome, Output, Raised, Skipped, Started


def running(sandbox):
    return [it for it in sandbox.processes.list() if it.state == "running"]


def test_a_result_is_exact_and_whole(sandbox):
    result = sandbox.run(r"seq 200000; printf '\033[1mé\377\303' >&2; exit 3")
    assert result.stdout == "".join(f"{n}\n" for n in range(1, 200001))
    assert result.stderr_bytes == b"\033[1m\xc3\xa9\xff\xc3"
    assert (result.stderr, result.binary, result.exit_code) == ("\033[1mé\ufffd\ufffd", True, 3)


def test_options_reach_the_command(sandbox):
    result = sandbox.run(("sh", "-c", "echo $A $PWD $0", "a b"), env={"A": "1"}, cwd="/tmp")
    assert (result.stdout, result.binary) == ("1 /tmp a b\n", False)
    sandbox.run("B=2", shell_name="dev")
    assert sandbox.run("echo $B", shell_name="dev").stdout == "2\n"


def test_check_raises_with_the_result(sandbox):
    with pytest.raises(CommandError, match="exited with 2: why") as raised:
        sandbox.run("echo why >&2; exit 2", check=True)
    assert pickle.loads(pickle.dumps(raised.value)).result == raised.value.result


@pytest.mark.parametrize("form", [bytes, io.BytesIO, lambda data: [data[:5], b"", data[5:]]])
def test_large_input_is_written_while_output_is_read(sandbox, form):
    data = os.urandom(2 << 20)
    assert sandbox.run("cat", stdin=form(data)).stdout_bytes == data


def test_input_that_is_not_read_is_no_error(sandbox):
    assert sandbox.run("head -c 1", stdin=b"x" * (4 << 20)).stdout == "x"


def test_a_failing_source_of_input_kills_the_command_and_is_raised(sandbox):
    def source():
        yield b"a part"
        raise OSError("the source broke")

    with pytest.raises(OSError, match="the source broke"):
        sandbox.run("cat; touch finished", stdin=source())
    assert sandbox.files.list(glob="finished") == []


def test_a_stream_gives_output_before_the_end_and_never_splits_a_character(sandbox):
    events = sandbox.stream(r"printf 'a\303'; until [ -e go ]; do sleep .01; done; printf '\251'")
    assert isinstance(next(events), Started)
    assert next(events) == Output(stream="stdout", data=b"a\xc3", text="a", next=2)
    sandbox.files.write("go", "")
    rest, outcome = events
    assert (rest.text, outcome.exit_code) == ("é", 0)


def test_leaving_a_stream_kills_the_command(sandbox):
    for _ in sandbox.stream("sleep 60"):
        assert len(running(sandbox)) == 1
        break
    eventually(lambda: not running(sandbox))


def test_ctrl_c_kills_the_command(sandbox):
    def interrupt():
        eventually(lambda: sandbox.files.list(glob="ready"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        # It gets past that much output only once this client is reading.
        sandbox.run("head -c 8M /dev/zero; touch ready; sleep 60")
    signal.signal(signal.SIGINT, before)
    eventually(lambda: not running(sandbox))


def test_endless_output_raises_and_is_killed(sandbox):
    with pytest.raises(StockadeError) as raised:
        sandbox.run("yes", max_output_bytes=1000)
    assert raised.value.code == "too_large"
    eventually(lambda: not running(sandbox))


def test_output_that_was_not_kept_raises_unless_the_stream_is_lossy(sandbox):
    process = sandbox.start("head -c 6M /dev/zero")
    assert process.info(wait_s=20).outcome.exit_code == 0
    with pytest.raises(StockadeError) as raised:
        process.wait()
    assert raised.value.code == "output_lost"
    events = list(process.stream(lossy=True))
    kept = sum(len(it.data) for it in events if isinstance(it, Output))
    assert kept + sum(it.stdout for it in events if isinstance(it, Skipped)) == 6 << 20


def test_a_process_takes_input_and_is_read_from_any_offset(sandbox):
    process = sandbox.processes.get(sandbox.start("cat", open_stdin=True).id[:8])
    process.write("one two")
    eventually(lambda: process.output().stdout == "one two")
    _, output = process.stream(stdout_offset=4, follow=False)
    assert (output.text, process.info().outcome) == ("two", None)
    process.kill(signal.SIGTERM)
    assert process.wait().signal == 15


def test_a_terminal_is_resized(sandbox):
    process = sandbox.start("read; stty size", tty={})
    process.resize(cols=100, rows=30)
    process.write("\n")
    assert process.wait().stdout.endswith("30 100\r\n")


def test_code_keeps_its_state_through_an_exception_and_an_interrupt(sandbox):
    failed = sandbox.run_code("x = 1; display('shown'); 1 / 0")
    assert (failed.exit_code, failed.exception.name) == (1, "ZeroDivisionError")
    assert [it.main for it in failed.results] == [False]
    for event in sandbox.stream_code("import time; print(flush=True); time.sleep(60)"):
        if isinstance(event, Output):
            break
    result = sandbox.run_code("x + 1", timeout_s=10)
    assert (result.value, result.results, result.restarted) == ("2", [], False)
    kinds = [type(event) for event in sandbox.stream_code("y")]
    assert kinds == [Started, Raised, Outcome]


def test_code_takes_and_gives_files_in_an_isolate_and_in_a_sandbox(client, sandbox, data_dir):
    if not (tiers := os.environ.get("STOCKADE_TEST_TIERS")):
        pytest.skip("STOCKADE_TEST_TIERS names no data directory with the isolate tier")
    (data_dir / "tiers").symlink_to(f"{tiers}/tiers")
    code = "import sys, pathlib; p = pathlib.Path; p('c').write_bytes(p('a').read_bytes() * 2)"
    for run_code, platform in [(client.run_code, "'wasi'"), (sandbox.run_code, "'linux'")]:
        result = run_code(f"{code}; sys.platform", files={"a": b"\xff"}, collect=["c", "none"])
        assert (result.value, result.files) == (platform, {"c": b"\xff\xff"})


def test_threads_share_a_sandbox(sandbox):
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda n: sandbox.run(f"echo {n}").stdout, range(24)))
    assert outputs == [f"{n}\n" for n in range(24)]


def test_a_one_shot_run_leaves_no_sandbox(client):
    result = client.run("cat; echo $A", stdin=b"in ", env={"A": "1"}, labels={"one": "shot"})
    assert result.stdout == "in 1\n"
    assert not [it for it in client.sandboxes.list() if "one" in it.labels]


def test_bad_arguments_are_named(sandbox):
    for call, said in [
        (lambda: sandbox.run("true", timeout=1), "timeout_s"),
        (lambda: sandbox.run(b"true"), "bytes"),
        (lambda: sandbox.run("true", timeout_s=float("nan")), "cannot be sent"),
        (lambda: sandbox.run("cat", stdin=7), "int"),
        (lambda: sandbox.processes.get(".."), "not a name"),
        (lambda: sandbox.files.write("a", None), "None"),
        (lambda: sandbox.files.read("a" * 70000), "cannot be sent"),
    ]:
        with pytest.raises(InvalidRequestError, match=said):
            call()
