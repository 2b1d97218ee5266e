import assert from "node:assert/strict";
import { test } from "node:test";

import { compiled, complaintsAbout, examples, options, ts } from "./harness/compiler.js";
import "./harness/fixtures.js";
import { program } from "./harness/programs.js";
import { folder } from "./harness/scratch.js";

test("the manuals have examples", () => assert(examples.length > 0));

for (const { title, source, path } of examples) {
  test(`${title} compiles, and prints what its comments say`, async () => {
    assert.equal(complaintsAbout(compiled.getSourceFile(path)), "");
    const script = ts.transpile(source, { target: options.target, module: ts.ModuleKind.ES2022 });
    const { code, stdout, stderr } = await program(script, { cwd: folder({ "README.md": "" }) }).ended;
    assert.deepEqual([stderr, code], ["", 0]);
    const promised = [...source.matchAll(/(?:console\.log|stdout\.write)\(.*; \/\/ (.*)$/gm)].map(([, line]) => line);
    assert.deepEqual(stdout.trimEnd().split(/\n+/), promised);
  });
}
