import asyncio
import base64
import json
import sys
from contextlib import aclosing
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from harness import eventually, serving
from stockade import AsyncClient, Client, NotFoundError, UnreachableError


def traceparent(number):
    return f"00-{number:032x}-{1:016x}-01"


def test_records_are_filtered(client, sandbox):
    sandbox.files.write("a", "")

    def writes(**filters):
        return list(client.audit(sandbox=sandbox.id, kind="write_file", **filters))

    begun, ended = eventually(lambda: len(found := writes()) == 2 and found)
    assert (begun.outcome, ended.outcome, ended.operation) == (None, "ok", begun.operation)
    assert writes(after=begun.seq) == writes(last=1) == [ended]
    assert writes(since=begun.time - timedelta(seconds=1)) == [begun, ended]
    assert writes(until=datetime(2020, 1, 1)) == []


def test_the_log_is_followed(sandbox):
    async def main():
        async with AsyncClient() as client:
            records = client.audit(sandbox=sandbox.id, last=1, follow=True)
            async with aclosing(records):
                await records.__anext__()
                sandbox.run("exit 3")
                async for record in records:
                    if record.kind == "exec" and record.outcome:
                        return record

    assert asyncio.run(asyncio.wait_for(main(), 20)).outcome == "exit 3"


def test_a_followed_log_does_not_end_quietly():
    with serving(lambda *_: (200, b"")) as url, Client(url) as client:
        assert list(client.audit()) == []
        with pytest.raises(UnreachableError):
            list(client.audit(follow=True))


def test_receipts_outlast_the_sandbox(client):
    with client.sandboxes.create(task="attested") as sandbox:
        sandbox.run("true")
    for receipt in (sandbox.receipt(), client.tasks.receipt("attested")):
        assert json.loads(json.dumps(receipt)).keys() == {"payloadType", "payload", "signatures"}
        assert sandbox.id in base64.b64decode(receipt["payload"]).decode()
    with pytest.raises(NotFoundError):
        client.tasks.receipt("never")


def test_records_have_the_callers_trace(client, sandbox, monkeypatch):
    def trace_of(**options):
        with Client(**options) as traced:
            traced.sandboxes.connect(sandbox.id).files.write("a", "")
        (record,) = client.audit(sandbox=sandbox.id, kind="write_file", last=1)
        return record.trace_id and int(record.trace_id, 16)

    monkeypatch.setenv("TRACEPARENT", traceparent(1))
    span = SimpleNamespace(is_valid=False, trace_id=2, span_id=1, trace_flags=1)
    current = SimpleNamespace(get_span_context=lambda: span)
    module = SimpleNamespace(get_current_span=lambda: current)
    monkeypatch.setitem(sys.modules, "opentelemetry.trace", module)
    assert trace_of() == 1
    span.is_valid = True
    assert trace_of() == trace_of(traceparent=lambda: None) == 2
    assert trace_of(traceparent=traceparent(3)) == 3
    assert trace_of(traceparent=lambda: traceparent(4)) == 4
    assert trace_of(traceparent=f"{traceparent(5)}\nx: y") not in (1, 2, 4, 5)
