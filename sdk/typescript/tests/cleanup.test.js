import assert from "node:assert/strict";
import { test } from "node:test";

import { Sandbox } from "stockade";

import { box, stateOf } from "./harness/fixtures.js";
import { program } from "./harness/programs.js";
import { folder } from "./harness/scratch.js";
import { until } from "./harness/waiting.js";

const STAY = "setInterval(() => {}, 1000);";

/** Runs a program that makes a sandbox and then does `rest`, and gives the state in which it leaves that. */
async function after(rest, { options = {}, signal } = {}) {
  const { child, printed, ended } = program(`
    import { Sandbox } from "stockade";
    const sandbox = await Sandbox.create(${JSON.stringify(options)});
    process.stdout.write(sandbox.id);
    ${rest}`);
  if (signal) child.kill(await until("it has its sandbox", () => printed.stdout && signal));
  const outcome = await ended;
  const id = /^[0-9a-z]+/.exec(outcome.stdout)[0];
  return { ...outcome, state: await stateOf(id) };
}

test("a sandbox is deleted however its program ends, and the program's status is kept", async () => {
  const ends = await Promise.all([
    after(""),
    after("process.exit(3);"),
    after("throw new Error('oops');"),
    after(STAY, { signal: "SIGINT" }),
    after(STAY, { signal: "SIGTERM" }),
  ]);
  assert.deepEqual(
    ends.map(({ code, signal }) => code ?? signal),
    [0, 3, 1, "SIGINT", "SIGTERM"],
  );
  assert.deepEqual(
    ends.map(({ state }) => state),
    Array(5).fill("gone"),
  );
});

test("a program that handles a signal still has its sandbox", async () => {
  const handler = `process.on("SIGTERM", async () => process.exit((await sandbox.run("exit 9")).exit_code));`;
  const { code, state } = await after(`${handler} process.kill(process.pid); ${STAY}`);
  assert.deepEqual([code, state], [9, "gone"]);
});

test("a named sandbox outlives its program", async () => {
  assert.equal((await after("", { options: { name: "outlives" } })).state, "running");
});

test("changes that were not promoted are kept, with a warning", async () => {
  const options = { workspace: folder({ a: "" }) };
  const [changed, same] = await Promise.all([
    after("await sandbox.run('echo > b');", { options }),
    after("", { options }),
  ]);
  assert.deepEqual([changed.state, same.state], ["stopped", "gone"]);
  assert.match(changed.stderr, /stockade diff/);
});

test("disposal deletes only what that object created, and leaves no listener", async () => {
  const listeners = () => ["exit", "SIGINT"].map((name) => process.listenerCount(name));
  const before = listeners();
  const all = [
    await Sandbox.create(),
    await Sandbox.connect("shared"),
    await Sandbox.create({ name: "shared", reuse: true }),
  ];
  for (const sandbox of all) await sandbox[Symbol.asyncDispose]();
  assert.deepEqual([await stateOf(all[0].id), await stateOf(box.id)], ["gone", "running"]);
  assert.deepEqual(listeners(), before);
});
