import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { createReadStream, symlinkSync } from "node:fs";
import { test } from "node:test";

import { Client, CommandError } from "stockade";

import { box, client } from "./harness/fixtures.js";
import { dataDir } from "./harness/scratch.js";
import { collect, until } from "./harness/waiting.js";

const endOf = async (id) => (await box.processes.get(id)).info({ wait_s: 60 });

test("a result has both outputs and the exit code, and nothing that does not apply", async () => {
  const { duration_ms, ...result } = await box.run("echo out; echo err >&2; exit 3");
  assert.deepEqual(result, { exit_code: 3, stdout: "out\n", stderr: "err\n" });
  assert.equal(typeof duration_ms, "number");
});

test("arguments pass without a shell, with the folder and variables given", async () => {
  const argv = ["sh", "-c", 'echo "$1 $PWD $A"', "sh", "$HOME;"];
  assert.equal((await box.run(argv, { cwd: "/tmp", env: { A: "é" } })).stdout, "$HOME; /tmp é\n");
});

test("output is exact and whole", async () => {
  const { stdout } = await box.run(String.raw`printf '\033[1mx\r'; yes é | head -n 100000`);
  assert.equal(stdout, `\x1b[1mx\r${"é\n".repeat(100_000)}`);
});

test("large binary input comes back as the same bytes", async () => {
  const stdin = randomBytes(1 << 20);
  const result = await box.run("cat", { stdin });
  assert(result.stdout_bytes.equals(stdin));
  assert.equal(result.binary, true);
});

test("input that a command does not read is no error", async () => {
  assert.equal((await box.run("head -c 2", { stdin: "x".repeat(4 << 20) })).stdout, "xx");
});

test("input that cannot be read fails the call", async () => {
  await assert.rejects(box.run("cat", { stdin: createReadStream("/no/such/file") }), { code: "ENOENT" });
});

test("output past the limit is an error, and is never cut in silence", async () => {
  await assert.rejects(box.run("yes", { max_output_bytes: 1000 }), { code: "too_large" });
  await until("it is killed", async () => (await box.processes.list()).find((it) => it.command === "yes").signal === 9);
});

test("a stream has no limit, and keeps a split character whole", async () => {
  const hash = createHash("sha256");
  for await (const event of box.stream("head -c 8388608 /dev/zero")) if (event.data) hash.update(event.data);
  assert.equal(
    hash.digest("hex"),
    createHash("sha256")
      .update(Buffer.alloc(8 << 20))
      .digest("hex"),
  );

  const texts = [];
  const command = String.raw`printf 'a\303'; until [ -e split ]; do sleep 0.01; done; printf '\251'`;
  for await (const event of box.stream(command)) {
    if (event.type === "stdout" && texts.push(event.text) === 1) await box.files.write("split", "");
  }
  assert.deepEqual(texts, ["a", "é"]);
});

test("check throws an error that has the result", async () => {
  const error = await box.run("echo why >&2; exit 2", { check: true }).catch((error) => error);
  assert(error instanceof CommandError);
  assert.deepEqual([error.message, error.result.exit_code], ["the command exited with 2: why", 2]);
});

test("a timeout keeps the output so far", async () => {
  const { exit_code, timed_out, stdout } = await box.run("echo a; sleep 60", { timeout_s: 0.5 });
  assert.deepEqual([exit_code, timed_out, stdout], [124, true, "a\n"]);
});

test("leaving the loop kills the command", async () => {
  let id;
  for await (const event of box.stream("sleep 600")) if ((id = event.process)) break;
  assert.equal((await endOf(id)).signal, 9);
});

test("an abort kills the command and throws its reason", async () => {
  const controller = new AbortController();
  const running = box.run("sleep 601", { signal: controller.signal });
  const { process } = await until("it runs", async () =>
    (await box.processes.list()).find((it) => /601/.test(it.command)),
  );
  controller.abort(new Error("enough"));
  await assert.rejects(running, { message: "enough" });
  assert.equal((await endOf(process)).signal, 9);
});

test("a call that is aborted already starts nothing", async () => {
  await assert.rejects(box.run("touch aborted", { signal: AbortSignal.abort() }), { name: "AbortError" });
  await assert.rejects(box.files.stat("aborted"), { code: "path_not_found" });
});

test("many commands at once each get their own output", async () => {
  const numbers = Array.from({ length: 20 }, (_, index) => String(index));
  const results = await Promise.all(numbers.map((number) => box.run(["printf", number])));
  assert.deepEqual(
    results.map(({ stdout }) => stdout),
    numbers,
  );
});

test("a named shell keeps its state", async () => {
  await box.run("cd /tmp; kept=yes", { shell_name: "dev" });
  assert.equal((await box.run('echo "$PWD $kept"', { shell_name: "dev" })).stdout, "/tmp yes\n");
});

test("a started process takes input, and is read from any offset", async () => {
  const cat = await box.start("cat", { open_stdin: true });
  await cat.write("one\n");
  await until("it has answered", async () => (await cat.output()).stdout === "one\n");
  assert.equal((await collect(cat.stream({ follow: false }))).at(-1).type, "running");
  await cat.write("two\n", { close: true });
  assert.equal((await cat.wait()).stdout, "one\ntwo\n");
  const events = await collect((await box.processes.get(cat.id)).stream({ stdout_offset: 4 }));
  assert.deepEqual(
    events.flatMap(({ text }) => text ?? []),
    ["two\n"],
  );
  await assert.rejects(cat.kill(), { name: "ConflictError", code: "process_ended" });
});

test("output that the server no longer has is an error, unless the stream may be lossy", async (t) => {
  const sandbox = await new Client({ dataDir: dataDir('max_process_output = "1M"') }).sandboxes.create();
  t.after(() => sandbox.delete());
  const writer = await sandbox.start("head -c 4000000 /dev/zero");
  await writer.info({ wait_s: 60 });
  await assert.rejects(writer.wait(), { code: "output_lost" });
  const sizes = (await collect(writer.stream({ lossy: true }))).map((event) => event.data?.length ?? event.stdout ?? 0);
  assert.equal(
    sizes.reduce((sum, size) => sum + size),
    4_000_000,
  );
});

test("a process gets the signal that is named", async () => {
  const sleeper = await box.start(["sleep", "600"]);
  await sleeper.kill(15);
  assert.equal((await sleeper.wait()).exit_code, 143);
});

test("a terminal is resized", async () => {
  const shell = await box.start(null, { tty: { cols: 80, rows: 24 } });
  await shell.resize({ cols: 100, rows: 31 });
  await shell.write("stty size; exit\n");
  assert.match((await shell.wait()).stdout, /31 100/);
});

test("code keeps its state, and gives values, displays and exceptions", async () => {
  await box.runCode("x = 6");
  const { stdout, value } = await box.runCode("print('hi'); x * 7");
  assert.deepEqual([stdout, value], ["hi\n", "42"]);
  const { results } = await box.runCode("class B:\n  def _repr_html_(self): return '<b>'\ndisplay(B())");
  assert.equal(results[0].formats["text/html"], "<b>");
  const { exit_code, exception } = await box.runCode("1 / 0");
  assert.deepEqual([exit_code, exception.name], [1, "ZeroDivisionError"]);
  assert.equal((await box.runCode("[6 * 7]", { lang: "javascript" })).value, "[ 42 ]");
});

const tiers = process.env.STOCKADE_TEST_TIERS;
const skip = !tiers && "STOCKADE_TEST_TIERS names no data directory with the isolate tier";

test("code takes and gives files, in an isolate and in a sandbox", { skip }, async () => {
  symlinkSync(`${tiers}/tiers`, `${process.env.STOCKADE_DATA_DIR}/tiers`);
  const code = "import sys, pathlib; p = pathlib.Path; p('c').write_bytes(p('a').read_bytes() * 2); sys.platform";
  const options = { files: { a: Buffer.of(255) }, collect: ["c", "none"] };
  for (const [runner, platform] of [[client, "'wasi'"], [box, "'linux'"]]) {
    const { value, files } = await runner.runCode(code, options);
    assert.deepEqual([value, files], [platform, { c: Buffer.of(255, 255) }]);
  }
});

test("an abort interrupts code and keeps its state", async () => {
  const controller = new AbortController();
  const code = "import time; kept = 5; open('sleeping', 'w').close(); time.sleep(600)";
  const running = box.runCode(code, { signal: controller.signal });
  await until("it runs", () => box.files.stat("sleeping").catch(() => false));
  controller.abort();
  await assert.rejects(running, { name: "AbortError" });
  assert.equal((await box.runCode("kept", { timeout_s: 60 })).value, "5");
});

test("a one-shot run takes input and leaves no sandbox", async () => {
  const { stdout } = await client.run("cat; echo $A", { task: "one-shot", env: { A: "b" }, stdin: Buffer.from("a") });
  assert.equal(stdout, "ab\n");
  assert.deepEqual(
    (await client.sandboxes.list()).filter(({ task }) => task === "one-shot"),
    [],
  );
});
