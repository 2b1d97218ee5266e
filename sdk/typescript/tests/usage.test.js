import assert from "node:assert/strict";
import { test } from "node:test";

import { Tools } from "stockade";

import { client, sandboxFor } from "./harness/fixtures.js";
import { relayed } from "./harness/relay.js";

test("a task is metered and priced", async () => {
  const task = "priced";
  const sandbox = await client.sandboxes.create({ task });
  await sandbox.run("true");
  await sandbox.delete();
  const { state, usage, cost_usd, created_at } = await sandbox.usage();
  assert.deepEqual([state, usage.commands, cost_usd], ["deleted", 1, null]);
  assert.equal((await client.tasks.finish(task, "pass", { outside_usd: 2 })).outcome, "pass");
  const { groups } = await client.cost({ by: "task", task, since: new Date(created_at) });
  assert.deepEqual(
    groups.map((group) => [group.key, group.per_completed_task_usd]),
    [[task, 2]],
  );
  await assert.rejects(client.tasks.finish("never", "fail"), { name: "NotFoundError", code: "task_not_found" });
});

test("a budget refuses at once until it is deleted", async (t) => {
  const task = "bounded";
  const relay = await relayed(t, /exec/, undefined, { times: 0 });
  const sandbox = await relay.client.sandboxes.connect((await sandboxFor(t, { task })).id);
  await assert.rejects(client.budgets.set("task", task, { spend_usd: 1 }), { code: "unenforceable_limit" });
  assert.equal((await client.budgets.set("task", task, { commands: 1, project: "default" })).limits.commands, 1);
  await sandbox.run("true");
  const refusal = { name: "CapacityError", code: "budget_exceeded", status: 402 };
  await assert.rejects(sandbox.run("true"), refusal);
  assert.equal(relay.matched.length, 2);
  await assert.rejects(new Tools(sandbox).call("run_command", { command: "true" }), refusal);
  assert.equal((await client.budgets.list()).find(({ name }) => name === task).used.commands, 1);

  await client.budgets.delete("task", task);
  assert.equal((await sandbox.run("echo again")).stdout, "again\n");
  await assert.rejects(client.budgets.delete("task", task), { name: "NotFoundError", code: "not_found" });
});
