import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { dirname, join } from "node:path";

export const scratch = process.env.STOCKADE_TEST_SCRATCH;
assert(scratch, "run the tests with scripts/test-typescript");
assert.deepEqual(Object.keys(networkInterfaces()), ["lo"], "the tests need a network namespace of their own");

/** A new folder with these files. */
export function folder(files = {}) {
  const top = mkdtempSync(join(scratch, "folder-"));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(top, name)), { recursive: true });
    writeFileSync(join(top, name), content, { mode: content.toString().startsWith("#!") ? 0o755 : 0o644 });
  }
  return top;
}

/** A data directory with no server yet. `teardown.js` finds it here. */
export function dataDir(config = "") {
  const path = mkdtempSync(join(scratch, "servers/"));
  writeFileSync(join(path, "config.toml"), `pool = 0\nlinger = "10m"\n${config}`);
  return path;
}
