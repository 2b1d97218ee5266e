// E2B's JavaScript SDKs, unchanged.
"use strict";
const assert = require("node:assert/strict");
const { Sandbox } = require("@e2b/code-interpreter");

async function main() {
  assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);
  const sandbox = await Sandbox.create({ envs: { A: "1" } });
  assert.equal((await sandbox.commands.run("echo $A")).stdout, "1\n");
  await assert.rejects(sandbox.commands.run("exit 3"), { exitCode: 3 });

  let changed;
  const change = new Promise((resolve) => (changed = resolve));
  const watch = await sandbox.files.watchDir(".", changed);
  await sandbox.files.write([{ path: "a", data: "one" }]);
  assert.equal((await change).name, "a");
  await watch.stop();
  assert.equal(await (await fetch(await sandbox.downloadUrl("a"))).text(), "one");

  let shown = "";
  const terminal = await sandbox.pty.create({ cols: 99, rows: 30, onData: (data) => void (shown += Buffer.from(data)) });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(shown, /30 99/);

  await sandbox.runCode("x = 6");
  await sandbox.pause();
  assert.equal(await sandbox.isRunning(), false);
  await sandbox.connect();
  assert.equal((await sandbox.runCode("x * 7")).text, "42");
  await sandbox.kill();
  console.log("done");
}

main();
