"""What only newer SDKs have, the code interpreter, and frameworks that are built on them."""

import json
import os
import signal
from pathlib import Path

import pytest
from e2b import Sandbox, Secret, TimeoutException
from e2b_code_interpreter import Sandbox as Interpreter


def test_forks_metadata_and_a_pause_without_memory(create):
    sandbox, boot = create(), "/proc/sys/kernel/random/boot_id"
    assert sandbox.files.write("a", "x" * 99999, metadata={"k": "v"}, gzip=True).metadata == {
        "k": "v"
    }
    before = sandbox.files.read(boot)
    sandbox.pause(keep_memory=False)
    assert sandbox.connect().files.read(boot) != before
    for fork in sandbox.fork(count=2, timeout=60):
        assert fork.files.get_info("a").metadata == {"k": "v"}
        assert fork._envd_access_token != sandbox._envd_access_token
        assert fork.kill()


def test_a_rule_sets_headers_with_a_secret_that_the_sandbox_never_sees(create, stockade):
    def rule(value, host="a.test"):
        return {"rules": {host: [{"transform": {"headers": {"Authorization": value}}}]}}

    def ask(url):
        seen = sandbox.commands.run(f"curl -sS -H 'Authorization: own' {url}/echo").stdout
        arrived = json.loads(Path("requests.log").read_text().splitlines()[-1])
        assert "the-value" not in seen
        return arrived["headers"]["authorization"]

    Secret.create("token", "the-value-1", metadata={"k": "v"})
    sandbox = create(network=rule("Bearer ${e2b.secrets.token}"))
    assert ask("https://a.test") == "Bearer the-value-1"
    assert ask("http://a.test") == ask("https://b.test") == "own"
    assert Secret.update("token", "the-value-2").version == 2
    assert ask("https://a.test") == "Bearer the-value-2"
    sandbox.update_network(rule("Bearer the-value-3", "b.test"))
    assert ask("https://a.test") == ask("http://b.test") == "own"
    assert ask("https://b.test") == "Bearer the-value-3"
    with pytest.raises(Exception, match="no secret `bound`"):
        create(network=rule("${e2b.secrets.bound}"))
    assert not Secret.destroy("bound") and "bound" in stockade("secret", "ls")
    assert Secret.destroy("token")


def test_code_keeps_state_draws_and_is_interrupted_at_a_timeout(create):
    sandbox = create(kind=Interpreter)
    assert sandbox.run_code("x = 'a'; print(1); x").text == "a"
    assert (
        sandbox.run_code("if x:\n    !echo shell\nprint(1 != 2)").logs.stdout[0].startswith("shell")
    )
    assert sandbox.run_code("1 / 0").error.name == "ZeroDivisionError"
    drawn = sandbox.run_code("import matplotlib.pyplot as plt; plt.plot([1]); plt.show()")
    assert drawn.results[0].png.startswith("iVBOR")
    with pytest.raises(TimeoutException):
        sandbox.run_code("import time; time.sleep(600)", timeout=1)
    assert sandbox.run_code("x").text == "a"
    assert sandbox.run_code("6 * 7", language="js").text == "42"
    assert sandbox.run_code("echo $A", language="bash", envs={"A": "1"}).logs.stdout == ["1\n"]

    context = sandbox.create_code_context(cwd="/tmp")
    assert sandbox.run_code("import os; y = 1; os.getcwd()", context=context).text == "/tmp"
    sandbox.restart_code_context(context)
    assert sandbox.run_code("y", context=context).error.name == "NameError"
    assert context.id in [it.id for it in sandbox.list_code_contexts()]
    sandbox.remove_code_context(context)
    assert context.id not in [it.id for it in sandbox.list_code_contexts()]


def test_langchain(create):
    from langchain_e2b import E2BSandbox

    backend = E2BSandbox(sandbox=create())
    assert backend.upload_files([("/home/user/a", b"up")])[0].error is None
    result = backend.execute("cat /home/user/a | tee /home/user/b; exit 2")
    assert (result.output, result.exit_code) == ("up", 2)
    assert backend.download_files(["/home/user/b"])[0].content == b"up"


def test_smolagents():
    from smolagents import AgentLogger, E2BExecutor, FinalAnswerTool

    executor = E2BExecutor([], AgentLogger())
    executor.send_tools({"final_answer": FinalAnswerTool()})
    executor.send_variables({"n": 6})
    assert "6" in executor("print(n)").logs
    answer = executor("final_answer(n * 7)")
    assert (answer.output, answer.is_final_answer) == (42, True)
    executor.cleanup()


def test_a_sandbox_and_its_commands_outlast_the_server(create, stockade):
    sandbox = create()
    waiting = sandbox.commands.run("sleep 600", background=True, timeout=0)
    waiting.disconnect()
    pid = int(Path("data/run/server.lock").read_text())
    os.kill(pid, signal.SIGTERM)
    while Path(f"/proc/{pid}/exe").exists():
        pass
    stockade("ls")
    assert Sandbox.connect(sandbox.sandbox_id).commands.kill(waiting.pid)


def test_only_its_client_dooms_a_sandbox_that_was_paused_or_forked(create, stockade):
    def expiry(sandbox):
        return json.loads(stockade("inspect", sandbox))["expires_at"]

    sandbox = create(kind=Interpreter)
    fork = stockade("fork", sandbox.sandbox_id).strip()
    assert expiry(sandbox.sandbox_id) and not expiry(fork)
    stockade("rm", fork)
    with pytest.raises(TimeoutException):
        code = "import time; print(flush=True); time.sleep(600)"
        sandbox.run_code(code, on_stdout=lambda _: sandbox.pause(), timeout=3)
    stockade("ls")
    assert sandbox.get_info().state == "paused"
    stockade("exec", sandbox.sandbox_id, "--", "true")
    assert not expiry(sandbox.sandbox_id)
    sandbox.connect()
    assert expiry(sandbox.sandbox_id)

    Path("rules.toml").write_text("[[commands]]\nmatch = 'rm *'\naction = 'deny'")
    key = stockade("key", "create", "--ceiling", "rules.toml").strip()
    with pytest.raises(Exception, match="command rules"):
        Sandbox.connect(sandbox.sandbox_id, api_key=key.replace("stk_", "e2b_"))
