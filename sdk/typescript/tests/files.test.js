import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";

import { box } from "./harness/fixtures.js";
import { folder } from "./harness/scratch.js";

const { files } = box;

test("text is written, edited and read by range", async () => {
  await files.write("text/a", "one\ntwo\nthree\n", { mode: "755" });
  assert.deepEqual(await files.edit("text/a", { old: "two", new: "2" }), { replaced: 1 });
  assert.equal(await files.readText("text/a", { line: 2, lines: 1 }), "2\n");
  assert.equal(await files.readText("text/a", { offset: 1, length: 2 }), "ne");
  const { type, size, mode } = await files.stat("text/a");
  assert.deepEqual([type, size, parseInt(mode, 8)], ["file", 12, 0o755]);
  const { items } = await files.search("text", "T.REE", { ignore_case: true });
  assert.deepEqual(
    items.map(({ line, text }) => [line, text]),
    [[3, "three"]],
  );
});

test("bytes stream in and out, and are not taken for text", async () => {
  const chunks = [Buffer.from([0xff]), randomBytes(2 << 20), randomBytes(1000)];
  await files.write(
    "bytes",
    (async function* () {
      yield* chunks;
    })(),
  );
  assert((await buffer(await files.readStream("bytes"))).equals(Buffer.concat(chunks)));
  await assert.rejects(files.readText("bytes"), { code: "not_text" });
});

test("a source that fails halfway leaves the old file whole", async () => {
  await files.write("whole", "old");
  async function* failing() {
    yield "new";
    throw new Error("the source broke");
  }
  await assert.rejects(files.write("whole", failing()), { message: "the source broke" });
  assert.equal(await files.readText("whole"), "old");
});

test("a write that is refused while it is sent gives the server's error", async () => {
  await assert.rejects(files.write("/tmp", Buffer.alloc(8 << 20)), { code: "not_a_file" });
});

test("any name works, also one that is not UTF-8", async () => {
  const names = [Buffer.from("odd/a b+c%20&d=#?é\n"), Buffer.from("odd/\xff+ %", "latin1")];
  for (const name of names) await files.write(name, name);
  const entries = await files.list("odd");
  assert.deepEqual(await Promise.all(entries.map((entry) => files.read(entry))), names);
});

test("a listing has every page", async () => {
  await box.run("mkdir many && cd many && seq -f 'a+ %g' 1100 | xargs -d '\\n' touch", { check: true });
  const paths = (await files.list("many")).map(({ path }) => path);
  assert.deepEqual([paths.length, new Set(paths).size], [1100, 1100]);
});

test("folders are made, moved and removed", async () => {
  await files.mkdir("tree/a/b");
  await files.move("tree/a", "tree/c");
  assert.equal((await files.stat("tree/c/b")).type, "folder");
  await assert.rejects(files.remove("tree"), { code: "folder_not_empty" });
  await files.remove("tree", { recursive: true });
  await assert.rejects(files.stat("tree"), { code: "path_not_found" });
});

test("a watch sees a change that is made before it is read", async () => {
  await files.mkdir("watched");
  const changes = await files.watch("watched");
  await files.mkdir("watched/new");
  const { value } = await changes.next();
  await changes.return();
  assert.equal(value.type, "create");
  assert.match(value.path, /watched\/new$/);
});

test("a folder goes in, through an archive, and out", async () => {
  await files.upload(folder({ "sub/a": "content" }), "uploaded");
  await files.unpack("unpacked", await files.pack("uploaded"));
  const destination = join(folder(), "a:b");
  await files.download("unpacked", destination);
  assert.equal(readFileSync(join(destination, "sub/a"), "utf8"), "content");
});
