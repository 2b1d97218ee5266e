"""Holds the SDK to the server's OpenAPI document."""

import dataclasses
import inspect
import re
from pathlib import Path

import httpx
import pytest
from stockade import StockadeError, types
from stockade._errors import error_in

NOT_CALLED = {
    "run": "`Client.run` uses the streamed form, whose output is whole",
    "promote_review": "`Sandbox.promote` leaves it to the command line",
    "mark_promoted": "`Sandbox.promote` leaves it to the command line",
    "e2b_address": "it is for `stockade env`",
    "answer_signed": "it is for a webhook's receiver, which has no key; a client has `approve`",
    "export_audit": "it is for operators",
    "audit_key": "it is for operators",
    "rotate_audit": "it is for operators",
    "list_usage": "it is for operators; a client has `Sandbox.usage` and `Client.cost`",
    "dashboard_link": "it is for operators",
    "back_up": "it is for operators",
    "rotate_key": "it is for operators",
    "rotate_server_key": "it is for operators",
}

REPLIES = {"Sandbox": "SandboxInfo", "Process": "ProcessInfo", "Exception": "Raised"}
"""Schemas whose class has another name."""


@pytest.fixture(scope="module")
def document(data_dir):
    transport = httpx.HTTPTransport(uds=str(data_dir / "run/api.sock"), verify=False)
    with httpx.Client(transport=transport) as plain:
        return plain.get("http://localhost/openapi.json").json()


def properties(document, schema):
    if "$ref" in schema:
        return properties(
            document, document["components"]["schemas"][schema["$ref"].split("/")[-1]]
        )
    parts = schema.get("allOf", []) + schema.get("oneOf", [])
    return set(schema.get("properties", ())).union(*(properties(document, it) for it in parts))


def test_every_operation_was_called(request, document, answered):
    """It runs last, and sees what the other tests have done through the SDK."""
    files = {item.path for item in request.session.items}
    if request.config.option.keyword or files != set(Path(__file__).parent.glob("test_*.py")):
        pytest.skip("it needs all the other tests")
    missing = set()
    for path, methods in document["paths"].items():
        pattern = "(/api/v1)?" + re.sub(r"\{\w+\}", "[^/]+", path)
        for method, operation in methods.items():
            if not any(method.upper() == how and re.fullmatch(pattern, at) for how, at in answered):
                missing.add(operation["operationId"])
    assert missing == set(NOT_CALLED)


def test_replies_have_every_field(document):
    compared = 0
    for name, schema in document["components"]["schemas"].items():
        if dataclasses.is_dataclass(kind := getattr(types, REPLIES.get(name, name), None)):
            fields = {field.name.rstrip("_") for field in dataclasses.fields(kind)}
            if kind in (types.ProcessInfo, types.ProcessOutput):
                fields ^= {"outcome", *(field.name for field in dataclasses.fields(types.Outcome))}
            assert fields == properties(document, schema) - {"raw_path"}, name
            compared += 1
    assert compared > 20


def test_requests_can_have_every_field(document, client, sandbox):
    def keywords(*methods):
        return {name for it in methods for name in inspect.signature(it).parameters}

    command = {*types.CommandOptions.__annotations__, "argv", "detach", "raw", "sftp"}
    command |= set(types.CodeOptions.__annotations__)
    policy = set(types.PolicyOptions.__annotations__)
    for name, offered in {
        "CreateSandbox": set(types.SandboxOptions.__annotations__),
        "ExecRequest": command | keywords(sandbox.run, sandbox.start, sandbox.run_code),
        "CreateKey": set(types.KeyOptions.__annotations__),
        "TemplateSettings": set(types.TemplateSettings.__annotations__),
        "ForkRequest": policy | keywords(sandbox.fork),
        "BuildRequest": policy | keywords(client.templates.build),
        "ExplainRequest": policy | keywords(client.policies.explain),
        "SetSecret": keywords(client.secrets.set),
        "PruneRequest": keywords(client.sandboxes.prune),
        "FinishTask": keywords(client.tasks.finish),
        "BudgetLimits": keywords(client.budgets.set),
    }.items():
        assert properties(document, {"$ref": name}) <= offered, name


def test_only_failures_of_the_server_have_no_subclass(document):
    codes = document["components"]["schemas"]["Code"]["enum"]
    errors = [error_in({"error": {"code": code, "message": "", "hint": ""}}) for code in codes]
    assert {error.code for error in errors if type(error) is StockadeError} == {
        *("internal", "bad_gateway", "pull_failed", "build_failed", "not_ready", "port_not_open"),
        *("host_unsupported", "data_dir_in_use", "method_not_allowed", "audit_unavailable"),
        "unavailable",
    }
