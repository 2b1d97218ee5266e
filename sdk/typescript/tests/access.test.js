import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";

import { Client, PermissionDeniedError } from "stockade";

import { client, remote, sandboxFor } from "./harness/fixtures.js";

const ASK = '[[commands]]\nmatch = "echo *"\naction = "ask"\n';

test("a stored policy is set, explained and deleted", async () => {
  const policy = '[[network]]\nhost = "allowed.test"\n';
  await client.policies.set("web", policy);
  assert.equal((await client.policies.get("web")).policy, policy);
  assert.deepEqual(
    (await client.policies.list()).map(({ name }) => name),
    ["web"],
  );
  const verdict = async (target) => (await client.policies.explain({ policy: "web", target })).action;
  assert.deepEqual([await verdict("https://allowed.test"), await verdict("https://other.test")], ["allow", "deny"]);
  await client.policies.delete("web");
  await assert.rejects(client.policies.get("web"), { name: "NotFoundError", code: "policy_not_found" });
});

test("a result names what the policy refused, and a live policy is replaced", async (t) => {
  const sandbox = await sandboxFor(t, { allow: ["allowed.test"] });
  const { denied } = await sandbox.run("getent hosts other.test");
  assert.equal(denied[0].host, "other.test");
  assert.doesNotMatch(await sandbox.suggestPolicy(), /allowed\.test/);
  await sandbox.setPolicy({ policy: '[[commands]]\nmatch = "rm *"\naction = "deny"\n' });
  await assert.rejects(sandbox.run("rm a"), { name: "PermissionDeniedError", code: "policy_denied" });
});

test("a sandbox gets a secret's placeholder and not its value", async () => {
  const { placeholder } = await client.secrets.set("token", "hunter2", { hosts: ["allowed.test"], env: "TOKEN" });
  assert.equal((await client.run("printf %s $TOKEN", { secrets: ["token"] })).stdout, placeholder);
  assert.deepEqual(
    (await client.secrets.list()).map(({ name }) => name),
    ["token"],
  );
  await client.secrets.delete("token");
  assert.deepEqual(await client.secrets.list(), []);
});

test("a held command is announced, and waits for its answer", async (t) => {
  const sandbox = await sandboxFor(t, { policy: ASK });
  const events = client.events();
  const approved = sandbox.run("echo yes");
  const { data: first } = (await events.next()).value;
  assert.equal((await client.approvals.get(first.id)).subject.command, "echo yes");
  assert.deepEqual(
    (await client.approvals.list()).map(({ id }) => id),
    [first.id],
  );
  await client.approvals.approve(first.id);
  assert.equal((await approved).stdout, "yes\n");

  const refused = assert.rejects(sandbox.run("echo no"), PermissionDeniedError);
  await client.approvals.deny((await events.next()).value.data.id);
  await Promise.all([refused, events.return()]);
});

test("a key has its own rights until it is deleted", async () => {
  const { id, key } = await client.keys.create({ name: "agent" });
  const agent = new Client({ ...remote, apiKey: key });
  assert.equal((await agent.sandboxes.connect("shared")).name, "shared");
  await assert.rejects(agent.keys.list(), { name: "PermissionDeniedError", code: "forbidden" });
  assert((await client.keys.list()).some((listed) => listed.id === id));
  await client.keys.delete(id);
  await assert.rejects(agent.sandboxes.list(), { name: "PermissionDeniedError", code: "unauthenticated" });
});

test("printing a client or a sandbox does not show the key", async () => {
  const admin = new Client(remote);
  const printed = inspect([admin, await admin.sandboxes.connect("shared")], { depth: null });
  assert(!printed.includes(remote.apiKey));
});
