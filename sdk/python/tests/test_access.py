import pytest
from harness import PINNED_HOST
from stockade import CapacityError, Client, NotFoundError, PermissionDeniedError
from stockade.types import Approval, Outcome

ASK = '[[commands]]\nmatch = "echo *"\naction = "ask"\n'


def test_a_denial_says_how_to_allow_it(client, sandbox):
    denial = sandbox.run(f"curl -s http://{PINNED_HOST}").denied[0]
    assert denial.host == PINNED_HOST
    assert PINNED_HOST in sandbox.suggest_policy()
    assert client.policies.explain(PINNED_HOST, sandbox=sandbox.id).action == "deny"
    sandbox.set_policy(allow=[denial.allow])
    assert client.policies.explain(f"http://{PINNED_HOST}", sandbox=sandbox.id).action == "allow"


def test_a_held_command_waits_for_its_answer(client):
    stored = client.policies.set("careful", ASK)
    assert [client.policies.get("careful")] == client.policies.list() == [stored]
    with client.sandboxes.create(policy="careful") as sandbox:
        events = sandbox.stream("echo yes")
        approval = next(events)
        assert approval.subject["command"] == "echo yes"
        assert client.approvals.list() == [client.approvals.get(approval.id)] == [approval]
        assert next(it for it in client.events() if isinstance(it, Approval)) == approval
        client.approvals.approve(approval.id)
        *_, outcome = events
        assert isinstance(outcome, Outcome)

        events = sandbox.stream("echo no")
        client.approvals.deny(next(events).id)
        with pytest.raises(PermissionDeniedError):
            next(events)
    client.policies.delete("careful")
    with pytest.raises(NotFoundError):
        client.policies.get("careful")


def test_a_secret_is_rotated_and_revoked(client):
    first = client.secrets.set("token", "one", hosts=[PINNED_HOST], env="TOKEN")
    rotated = client.secrets.set("token", "two")
    assert (rotated.hosts, rotated.env) == (first.hosts, "TOKEN")
    assert client.secrets.list() == [rotated]
    client.secrets.delete("token")
    assert client.secrets.list() == []


def test_a_key_is_held_to_its_project_and_quota(client, sandbox):
    issued = client.keys.create(project="evals", allow_host_template=True, quotas={"sandboxes": 0})
    assert issued.key not in repr(issued)
    assert issued.id in [key.id for key in client.keys.list()]
    with Client(api_key=issued.key, retries=0) as tenant:
        assert tenant.sandboxes.list() == []
        with pytest.raises(CapacityError):
            tenant.sandboxes.create()
        client.keys.delete(issued.id)
        with pytest.raises(PermissionDeniedError):
            tenant.sandboxes.list()
