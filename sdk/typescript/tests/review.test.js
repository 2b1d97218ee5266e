import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { client, sandboxFor } from "./harness/fixtures.js";
import { folder } from "./harness/scratch.js";

test("a workspace leaves out what git ignores, unless it is included", async () => {
  const workspace = folder({ ".gitignore": ".env\n*.log\n", ".env": "secret", "a.log": "", "a.txt": "" });
  const { stdout } = await client.run("ls -A", { workspace, include: ["*.log"] });
  assert.equal(stdout, ".gitignore\na.log\na.txt\n");
  await assert.rejects(client.upload(join(workspace, "missing")), { code: "cli_failed", message: /missing/ });
});

test("an empty path is not taken for the current folder", async () => {
  await assert.rejects(client.run("true", { workspace: "" }), { name: "StockadeError" });
  await assert.rejects((await client.sandboxes.connect("shared")).files.upload("", "here"), {
    code: "invalid_request",
  });
});

test("an archive is a workspace too", async () => {
  const workspace = await client.upload(execFileSync("tar", ["-c", "-C", folder({ a: "from tar" }), "."]));
  assert.equal((await client.run("cat a", { workspace })).stdout, "from tar");
});

test("only the reviewed changes are promoted, less those held back", async (t) => {
  const workspace = folder({ a: "old\n" });
  const sandbox = await sandboxFor(t, { workspace });
  await sandbox.run("echo new > a; echo 'echo hi' > .envrc");
  const review = await sandbox.diff();
  assert.deepEqual(
    review.changes.map(({ path, held }) => [path, held]),
    [
      [".envrc", "autorun"],
      ["a", undefined],
    ],
  );
  assert.match((await sandbox.patch(review.hash)).toString(), /^-old\n\+new$/m);

  await sandbox.run("echo later > a");
  assert.equal((await sandbox.diff({ review: review.hash })).outdated, true);
  await assert.rejects(sandbox.promote({ paths: [] }), { code: "invalid_request" });
  const promotion = await sandbox.promote({ review: review.hash });
  assert.deepEqual(promotion, { review: review.hash, paths: ["a"], held_back: [".envrc"], branch: null, commit: null });
  assert.deepEqual([readdirSync(workspace), readFileSync(join(workspace, "a"), "utf8")], [["a"], "new\n"]);
});
