from dataclasses import asdict

import pytest
from stockade import CapacityError, Client, NotFoundError, Tools
from stockade._decode import decode
from stockade.types import BudgetLimits, Tokens, Usage


def test_a_task_is_metered_and_priced(client):
    with client.sandboxes.create(task="priced") as sandbox:
        sandbox.run("true")
    used = sandbox.usage()
    assert (used.state, used.task, used.usage.commands) == ("deleted", "priced", 1)
    assert client.tasks.finish("priced", "pass", outside_usd=2).outcome == "pass"
    (group,) = client.cost(by="task", task="priced", since=used.created_at, compare=True).groups
    assert (group.key, group.completed_tasks, group.outside_usd) == ("priced", 1, 2)
    assert group.total_usd == pytest.approx(used.cost_usd + 2, abs=1e-4)
    assert group.elsewhere_usd
    with pytest.raises(NotFoundError) as refusal:
        client.tasks.finish("never", "fail")
    assert refusal.value.code == "task_not_found"

    tokens = Tokens(input=1, cache_read=2, cache_write=3, output=4, estimated_replies=0)
    with_tokens = {**asdict(used.usage), "tokens": {"mock": asdict(tokens)}}
    assert decode(Usage, with_tokens).tokens == {"mock": tokens}


def test_a_budget_refuses_at_once_until_it_is_deleted(proxy):
    with Client(proxy.url) as client, client.sandboxes.create(task="bounded") as sandbox:
        budget = client.budgets.set("task", "bounded", commands=1, spend_usd=5)
        assert budget.limits == BudgetLimits(commands=1, spend_usd=5)
        sandbox.run("true")
        with pytest.raises(CapacityError) as refusal:
            sandbox.run("true")
        assert (refusal.value.code, proxy.sent.count(b"/exec")) == ("budget_exceeded", 2)
        with pytest.raises(CapacityError):
            Tools(sandbox).call("run_command", {"command": "true"})
        (listed,) = [it for it in client.budgets.list() if it.name == "bounded"]
        assert (listed.used.commands, bool(listed.reached)) == (1, True)

        client.budgets.delete("task", "bounded")
        assert sandbox.run("echo again").stdout == "again\n"
        with pytest.raises(NotFoundError):
            client.budgets.delete("task", "bounded")
