import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, NotFoundError, UnreachableError } from "stockade";

import { box, client, sandboxFor } from "./harness/fixtures.js";
import { faults, relayed } from "./harness/relay.js";
import { collect } from "./harness/waiting.js";

test("the audit log is followed and filtered", async (t) => {
  const sandbox = await sandboxFor(t);
  const followed = client.audit({ sandbox: sandbox.id, last: 1, follow: true });
  await followed.next();
  await sandbox.run("exit 3");
  const seen = [];
  for await (const record of followed) if (record.kind === "exec" && seen.push(record) === 2) break;
  const [begun, ended] = seen;
  assert.deepEqual([begun.outcome, ended.outcome, ended.operation], [undefined, "exit 3", begun.operation]);

  const commands = (filters) => collect(client.audit({ sandbox: sandbox.id, kind: "exec", ...filters }));
  assert.deepEqual(await commands({ after: begun.seq }), [ended]);
  assert.deepEqual(await commands({ since: new Date(begun.time) }), seen);
  assert.deepEqual(await commands({ until: "2020-01-01T00:00:00+01:00" }), []);
  await assert.rejects(commands({ since: new Date(NaN) }), { name: "InvalidRequestError" });
});

test("a followed log does not end quietly", async (t) => {
  const relay = await relayed(t, /audit/, faults.answer(200, ""));
  await assert.rejects(collect(relay.client.audit({ follow: true })), UnreachableError);
});

test("receipts outlast the sandbox", async () => {
  const sandbox = await client.sandboxes.create({ task: "attested" });
  await sandbox.delete();
  for (const { payload } of [await sandbox.receipt(), await client.tasks.receipt("attested")]) {
    assert(Buffer.from(payload, "base64").includes(sandbox.id));
  }
  await assert.rejects(client.tasks.receipt("never"), NotFoundError);
});

test("records have the caller's trace", async (t) => {
  const header = (digit) => `00-${digit.repeat(32)}-${"1".repeat(16)}-01`;
  const traceOf = async (traceparent) => {
    await (await new Client({ traceparent }).sandboxes.connect(box.id)).files.write("traced", "");
    const [{ trace_id }] = await collect(client.audit({ sandbox: box.id, kind: "write_file", last: 1 }));
    return /^(.)\1{31}$/.exec(trace_id)?.[1];
  };
  process.env.TRACEPARENT = header("a");
  t.after(() => delete process.env.TRACEPARENT);
  assert.equal(await traceOf(undefined), "a");
  assert.equal(await traceOf(header("b")), "b");
  assert.equal(await traceOf(() => header("c")), "c");
  assert.equal(await traceOf(() => undefined), "a");
  assert.equal(await traceOf(`${header("d")}\nx: y`), undefined);
});
