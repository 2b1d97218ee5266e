import json

import pytest
from stockade import InvalidRequestError, NotFoundError, Tools


@pytest.fixture
def call(sandbox):
    def call(name, **arguments):
        result = Tools(sandbox).call(name, json.dumps(arguments))
        assert not result.is_error, result.content
        assert len(result.content) < 24 * 1024
        return json.loads(result.content)

    return call


def test_each_vendor_gets_its_form(sandbox):
    tools = Tools(sandbox, only=["read_file"])
    (anthropic,) = tools.anthropic()
    schema = anthropic.pop("input_schema")
    assert (anthropic["name"], schema["type"], schema["required"]) == (
        "read_file",
        "object",
        ["path"],
    )
    function = {**anthropic, "parameters": schema}
    assert tools.openai() == [{"type": "function", "function": function}]
    assert tools.openai_responses() == [{"type": "function", "strict": False, **function}]
    assert tools.call("run_command", {"command": "true"}).is_error
    with pytest.raises(InvalidRequestError):
        Tools(sandbox, only=["read"])


def test_long_output_is_cut_and_can_be_read_on(call):
    result = call("run_command", command="seq 100000", cwd=None)
    assert result["truncated"] > 500000
    page = call("read_output", process=result["process"], stdout_offset=18, length=6)
    assert page["stdout"] == "10\n11\n"


def test_a_background_command_is_killed(call):
    process = call("run_command", command="sleep 60", background=True)["process"]
    call("kill_process", process=process)
    assert call("read_output", process=process, wait_s=20)["signal"] == 9


def test_a_picture_is_named_and_not_sent(call):
    code = (
        "class A:\n def _repr_png_(self): return bytes(100000)\nfor _ in range(17): display(A())\n1"
    )
    result = call("run_code", code=code)
    assert (result["value"], result["more_displayed"]) == ("1", 1)
    assert "image/png" in result["displayed"][0]["formats"]


def test_files_are_given_in_parts(call):
    text = "".join(f"line {n} é\n" for n in range(2000))
    call("write_file", path="a/b", content=text)
    first = call("read_file", path="a/b")
    assert (
        first["content"] + call("read_file", path="a/b", line=first["next_line"])["content"] == text
    )
    assert call("search_files", pattern="line")["truncated"]
    assert call("edit_file", path="a/b", old="line 0 ", new="é" * 10000 + "a") == {"replaced": 1}
    assert call("read_file", path="a/b")["line_cut"]
    assert [it["type"] for it in call("list_files", path="a")["items"]] == ["file"]


def test_a_models_mistake_is_a_result_and_a_lost_sandbox_is_not(sandbox):
    tools = Tools(sandbox)
    for name, arguments, said in [
        ("run", {}, "no tool"),
        ("run_command", "{", "not JSON"),
        ("run_command", "[]", "not an object"),
        ("run_command", {}, "missing"),
        ("run_command", {"command": "id", "user": "root"}, "no argument `user`"),
        ("run_command", {"command": "id", "timeout_s": True}, "wrong type"),
        ("run_command", '{"command": "\\ud800"}', "cannot be sent"),
        ("run_code", {"code": "1", "lang": "c"}, "python or javascript"),
        ("read_output", {"process": ".."}, "not a name"),
        ("read_file", {"path": "missing"}, "path_not_found"),
        ("read_file", {"path": "/bin/sh"}, "not_text"),
    ]:
        result = tools.call(name, arguments)
        assert result.is_error
        assert said in result.content
    sandbox.delete()
    with pytest.raises(NotFoundError):
        tools.call("list_files", "")
