import assert from "node:assert/strict";
import { test } from "node:test";

import { CapacityError, Client, UnreachableError } from "stockade";

import { box, client, stateOf } from "./harness/fixtures.js";
import { faults, relayed } from "./harness/relay.js";
import { endServer, serve } from "./harness/servers.js";

const EXEC = /^POST .*\/exec/;
const FULL = JSON.stringify({ error: { code: "server_full", message: "full", hint: "wait" } });

const base64 = (text) => Buffer.from(text).toString("base64");

async function sharedBoxThrough(...fault) {
  const { client, matched } = await relayed(...fault);
  return { sandbox: await client.sandboxes.connect(box.id), matched };
}

test("a command whose reply is lost runs once, and the call fails", async (t) => {
  const calls = {
    run: (sandbox) => sandbox.run("echo ran >> lost-run"),
    code: (sandbox) => sandbox.runCode("with open('lost-code', 'a') as file: file.write('ran\\n')"),
    start: (sandbox) => sandbox.start("echo ran >> lost-start"),
  };
  for (const [name, call] of Object.entries(calls)) {
    const { sandbox, matched } = await sharedBoxThrough(t, EXEC, faults.loseReply);
    await assert.rejects(call(sandbox), UnreachableError);
    assert.equal(matched.length, 1);
    const { stdout } = await box.run(`until [ -s lost-${name} ]; do sleep 0.01; done; cat lost-${name}`);
    assert.equal(stdout, "ran\n");
  }
});

test("a command whose stream is cut runs once, and its output goes on at the same byte", async (t) => {
  const { sandbox, matched } = await sharedBoxThrough(t, /\/stream/, faults.cutAfter(base64("one\n")));
  const command = "echo ran >> cut; echo one; until [ -e cut-go ]; do sleep 0.01; done; echo two; exit 7";
  const seen = [];
  for await (const event of sandbox.stream(command)) {
    seen.push(event.text ?? event.exit_code ?? event.type);
    if (event.text === "one\n") await box.files.write("cut-go", "");
  }
  assert.deepEqual(seen, ["started", "one\n", "two\n", 7]);
  assert.equal(matched.length, 2);
  assert.match(matched[1], /^GET .*stdout_offset=4&/);
  assert.equal(await box.files.readText("cut"), "ran\n");
});

test("a cut stream that cannot be resumed gives no exit code", async (t) => {
  const cut = faults.cutAfter(base64("one\n"));
  for (const [clientOptions, runOptions] of [[{ retries: 0 }], [{}, { stdin: "input" }]]) {
    const { sandbox, matched } = await sharedBoxThrough(t, /\/stream/, cut, clientOptions);
    await assert.rejects(sandbox.run("echo one; sleep 5", runOptions), UnreachableError);
    assert.equal(matched.length, 1);
  }
});

test("a stream that ends cleanly before its command does gives no exit code", async (t) => {
  const { sandbox } = await sharedBoxThrough(t, EXEC, faults.answer(200, ""));
  await assert.rejects(sandbox.run("true"), UnreachableError);
});

test("a command is not repeated after a gateway's error", async (t) => {
  for (const status of [429, 502, 503]) {
    const { sandbox, matched } = await sharedBoxThrough(t, EXEC, faults.answer(status, "<h1>Sorry</h1>"));
    await assert.rejects(sandbox.run("true"), { name: "UnreachableError", status });
    assert.equal(matched.length, 1);
  }
});

test("a command that a full server turned away is sent again", async (t) => {
  const { sandbox, matched } = await sharedBoxThrough(t, EXEC, faults.answer(429, FULL));
  assert.equal((await sandbox.run("echo ran >> full; cat full")).stdout, "ran\n");
  assert.equal(matched.length, 2);
});

test("retries end at their limit", async (t) => {
  const { sandbox, matched } = await sharedBoxThrough(t, EXEC, faults.answer(429, FULL), { times: 9, retries: 1 });
  await assert.rejects(sandbox.run("true"), CapacityError);
  assert.equal(matched.length, 2);
});

test("a create whose reply is lost is repeated, and makes one sandbox", async (t) => {
  const relay = await relayed(t, /^POST .*\/sandboxes$/, faults.loseReply);
  const sandbox = await relay.client.sandboxes.create({ task: "lost-create" });
  const made = (await client.sandboxes.list()).filter(({ task }) => task === "lost-create");
  await sandbox.delete();
  assert.equal(relay.matched.length, 2);
  assert.deepEqual(
    made.map(({ id }) => id),
    [sandbox.id],
  );
  assert.equal(await stateOf(sandbox.id), "gone");
});

test("a read is repeated, and an edit is not", async (t) => {
  await box.files.write("twice", "a");
  const editing = await sharedBoxThrough(t, /\/edit/, faults.loseReply);
  await assert.rejects(editing.sandbox.files.edit("twice", { old: "a", new: "aa", all: true }), UnreachableError);
  const reading = await sharedBoxThrough(t, /\/files/, faults.loseReply);
  assert.equal(await reading.sandbox.files.readText("twice"), "aa");
  assert.deepEqual([editing.matched.length, reading.matched.length], [1, 2]);
});

test("a command outlasts a crash of the server", async () => {
  const server = await serve();
  const sandbox = await new Client(server).sandboxes.create();
  let output = "";
  for await (const event of sandbox.stream("echo one; until [ -e go ]; do sleep 0.01; done; echo two")) {
    output += event.text ?? "";
    if (event.text !== "one\n") continue;
    await endServer(server.dataDir, "SIGKILL");
    await serve({ data: server.dataDir, port: new URL(server.url).port });
    await sandbox.files.write("go", "");
  }
  await sandbox.delete();
  assert.equal(output, "one\ntwo\n");
});
