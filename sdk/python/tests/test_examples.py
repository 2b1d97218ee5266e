"""Runs the programs in `examples`, and the code in the manual."""

import json
import os
import re
import subprocess
import sys

import httpx
import pytest
import stockade
from harness import ROOT, python, serving

EXAMPLES = ROOT / "examples"
MANUAL = (ROOT / "docs/python.md").read_text()
PAGES = MANUAL + (ROOT / "sdk/python/README.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)


def run(name, cwd=None, **variables):
    ended = python(EXAMPLES / f"{name}.py", cwd=cwd, env={**os.environ, **variables})
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


def test_coding_loop():
    turns = []

    def model(headers, body):
        """Runs the test, and mends the program if that failed."""
        request = json.loads(body)
        turns.append(last := request["messages"][-1]["content"])
        if last.startswith("Make this pass: "):
            name, arguments = "run_command", {"command": last.partition(": ")[2]}
        elif "AssertionError" in last:
            name, arguments = "edit_file", {"path": "mean.py", "old": "//", "new": "/"}
        else:
            return 200, b'{"choices": [{"message": {"role": "assistant", "content": "Done."}}]}'
        assert name in [tool["function"]["name"] for tool in request["tools"]]
        call = {"id": "1", "function": {"name": name, "arguments": json.dumps(arguments)}}
        message = {"role": "assistant", "tool_calls": [call]}
        return 200, json.dumps({"choices": [{"message": message}]}).encode()

    with serving(model) as url:
        printed = run("coding_loop", OPENAI_BASE_URL=url, OPENAI_API_KEY="none", MODEL="mock")
    assert "sum(xs) / len(xs)" in printed
    assert len(turns) == 3


def test_data_analysis(tmp_path):
    assert run("data_analysis", cwd=tmp_path) == "best region: 'north'\n"
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_web_preview():
    argv = [sys.executable, EXAMPLES / "web_preview.py"]
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as example:
        url = httpx.URL(example.stdout.readline().strip())
        page = httpx.get(url.copy_with(host="127.0.0.1"), headers={"host": url.netloc}, timeout=20)
        example.communicate("\n")
    assert (page.text, example.returncode) == ("<h1>Hello from a sandbox</h1>\n", 0)


def test_best_of_n():
    assert run("best_of_n").startswith("best of 3: xz, with ")


def test_brokered_secret(tls):
    seen = []

    def host(headers, body):
        seen.append(headers["authorization"])
        return 200, b'{"login": "someone"}'

    with serving(host, 443, tls):
        printed = run("brokered_secret", GITHUB_TOKEN="a-made-up-token")
    assert seen == ["Bearer a-made-up-token"]
    assert "someone" in printed
    assert "a-made-up-token" not in printed


def test_every_example_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in EXAMPLES.glob("*.py"))


@pytest.mark.parametrize("block", BLOCKS, ids=range(len(BLOCKS)))
def test_the_manuals_code_runs(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(block, {})


def test_the_manual_lists_every_call(client, sandbox):
    places = {"Sandbox": sandbox, "Client": client, "Process": sandbox.start("true")}
    places |= {f"sandbox.{name}": getattr(sandbox, name) for name in ("files", "processes")}
    places |= {f"client.{name}": it for name, it in vars(client).items() if name[0] != "_"}
    for place, thing in places.items():
        row = re.search(rf"^\| [^|]*`{place}`[^|]*\|(.*)", MANUAL, re.MULTILINE)[1]
        calls = {name for name in dir(thing) if name[0] != "_" and callable(getattr(thing, name))}
        assert set(re.findall(r"`(\w+)`", row)) == calls
    assert all(f"`{name}`" in MANUAL for name in stockade.__all__ if name.endswith("Error"))
