import assert from "node:assert/strict";
import { test } from "node:test";

import { Tools } from "stockade";

import { box, sandboxFor } from "./harness/fixtures.js";
import { until } from "./harness/waiting.js";

const tools = new Tools(box);

async function ok(name, input) {
  const { content, is_error } = await tools.call(name, input);
  assert.equal(is_error, false, content);
  assert(content.length < 40_000);
  return JSON.parse(content);
}

async function refused(name, input, by = tools) {
  const { content, is_error } = await by.call(name, input);
  assert.equal(is_error, true, content);
  return JSON.parse(content).error;
}

test("each API gets the same tools in its own form", () => {
  const plain = tools.anthropic().map(({ input_schema, ...rest }) => ({ ...rest, parameters: input_schema }));
  assert.deepEqual(
    tools.openai(),
    plain.map((tool) => ({ type: "function", function: tool })),
  );
  assert.deepEqual(
    tools.openaiResponses(),
    plain.map((tool) => ({ type: "function", strict: false, ...tool })),
  );
  for (const { name, description, parameters } of plain) {
    assert.match(name, /^\w{1,64}$/);
    assert(description.length <= 1024 && parameters.type === "object");
    assert(parameters.required.every((field) => parameters.properties[field].description));
  }
});

test("a command's output is lean, and the rest can be read", async () => {
  const { stdout, exit_code } = await ok("run_command", '{"command": "printf \'\\\\033[1mhi\'; exit 1", "cwd": null}');
  assert.deepEqual([stdout, exit_code], ["hi", 1]);
  const { truncated, process } = await ok("run_command", { command: "seq 100000" });
  assert(truncated > 500_000);
  assert.equal((await ok("read_output", { process, stdout_offset: 2, length: 4 })).stdout, "2\n3\n");
});

test("a background command is read and killed", async () => {
  const { process } = await ok("run_command", { command: "echo up; sleep 600", background: true });
  await until("it is up", async () => (await ok("read_output", { process })).stdout === "up\n");
  await ok("kill_process", { process });
  assert.equal((await ok("read_output", { process, wait_s: 60 })).exit_code, 137);
});

test("code gives its value, and no picture's bytes", async () => {
  const code = "class P:\n  def _repr_png_(self): return bytes(100000)\ndisplay(P())\n6 * 7";
  const { value, displayed } = await ok("run_code", { code });
  assert.equal(value, "42");
  assert(displayed[0].formats.includes("image/png"));
});

test("files are written, edited, found and read", async () => {
  await ok("write_file", { path: "tool/a.py", content: "x = 1\n" });
  await ok("edit_file", { path: "tool/a.py", old: "1", new: "2" });
  assert.deepEqual(await ok("read_file", { path: "tool/a.py" }), { content: "x = 2\n" });
  assert.match((await ok("list_files", { glob: "tool/*.py" })).items[0].path, /tool\/a\.py$/);
  assert.equal((await ok("search_files", { pattern: "x = \\d", path: "tool" })).items[0].text, "x = 2");
  assert.equal((await ok("list_files", { path: "/usr/bin" })).truncated, true);
});

test("a long file is read in pages that lose nothing", async () => {
  const text = Array.from({ length: 5000 }, (_, index) => `é ${index}\n`).join("");
  await box.files.write("paged", text);
  const pages = [];
  for (let line = 1; line; line = pages.at(-1).next_line) pages.push(await ok("read_file", { path: "paged", line }));
  assert(pages.length > 1);
  assert.equal(pages.map(({ content }) => content).join(""), text);

  await box.files.write("wide", `a${"é".repeat(50_000)}\nb\n`);
  const { content, ...rest } = await ok("read_file", { path: "wide" });
  assert.match(content, /^aé+$/);
  assert.deepEqual(rest, { line_cut: true, next_line: 2 });
});

test("a model's mistakes come back to it with a hint", async () => {
  const mistakes = [
    ["constructor", {}, /no tool/],
    ["run_command", "{", /not JSON/],
    ["run_command", [], /not an object/],
    ["run_command", {}, /`command` is missing/],
    ["run_command", { command: ["id"] }, /`command` has a wrong value/],
    ["run_command", { command: "id", user: "root" }, /no argument `user`/],
    ["run_code", { code: "1", lang: "cobol" }, /`lang` has a wrong value/],
    ["read_file", { path: "/no/such" }, /\/no\/such/],
    ["read_file", { path: "/usr/bin/env" }, /not UTF-8/],
    ["read_output", { process: "../../.." }, /process/],
  ];
  for (const [name, input, expected] of mistakes) {
    const { message, hint } = await refused(name, input);
    assert.match(message, expected);
    assert(hint);
  }
});

test("tools that are left out are neither defined nor run", async () => {
  const reader = new Tools(box, { only: ["read_file"] });
  assert.deepEqual(
    reader.anthropic().map(({ name }) => name),
    ["read_file"],
  );
  assert.match((await refused("run_command", { command: "true" }, reader)).message, /no tool/);
  assert.throws(() => new Tools(box, { only: ["nothing"] }), { code: "invalid_request" });
});

test("a sandbox that is gone is the program's problem, not the model's", async (t) => {
  const sandbox = await sandboxFor(t);
  await sandbox.delete();
  await assert.rejects(new Tools(sandbox).call("run_command", { command: "true" }), { code: "sandbox_not_found" });
});
