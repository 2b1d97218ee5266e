import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { test } from "node:test";

import { client, listening } from "./harness/fixtures.js";
import { folder } from "./harness/scratch.js";

const OCI = "application/vnd.oci.image";

const layer = execFileSync("tar", ["-c", "--owner=0", "--group=0", "-C", folder({ "etc/mark": "base" }), "etc"]);
const digest = (bytes) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

/** Serves one image, whatever name is asked for. */
function registry() {
  const architecture = process.arch === "x64" ? "amd64" : process.arch;
  const config = JSON.stringify({ architecture, os: "linux", rootfs: { type: "layers", diff_ids: [digest(layer)] } });
  const part = (type, bytes) => ({ mediaType: `${OCI}.${type}`, digest: digest(bytes), size: bytes.length });
  const mediaType = `${OCI}.manifest.v1+json`;
  const parts = { config: part("config.v1+json", config), layers: [part("layer.v1.tar", layer)] };
  const manifest = JSON.stringify({ schemaVersion: 2, mediaType, ...parts });
  return createServer(({ url }, response) => {
    const blob = [config, layer].find((bytes) => url.endsWith(digest(bytes)));
    response.setHeader("content-type", mediaType).end(blob ?? manifest);
  });
}

async function read(template, path) {
  const sandbox = await client.sandboxes.create({ template });
  return sandbox.files.readText(path).finally(() => sandbox.delete());
}

test("a template is imported, built upon, changed and deleted", async () => {
  assert.equal((await client.templates.import("plain", layer)).origin, "imported");
  const [context, steps] = [await client.upload(folder({ added: "built" })), []];
  const progress = (event) => event.type === "step" && steps.push(event.text);
  await client.templates.build("app", { dockerfile: "FROM plain\nCOPY added /added\n", context, progress });
  assert.match(steps.at(-1), /^COPY/);
  assert.equal(await read("app", "/added"), "built");
  assert.equal((await client.templates.set("app", { ready_timeout_s: 5 })).settings.ready_timeout_s, 5);

  const dockerfile = "FROM plain\nCOPY missing /\n";
  await assert.rejects(client.templates.build("broken", { dockerfile, context }), { code: "build_failed" });
  for (const name of ["app", "plain"]) await client.templates.delete(name);
  assert.deepEqual(await client.templates.list(), []);
});

test("an image is pulled into the cache, and pruned", async (t) => {
  const image = `127.0.0.1:${await listening(t, registry())}/mark:1`;
  const { name, origin } = await client.templates.pull(image);
  assert.equal(origin, "cached");
  assert.equal(await read(image, "/etc/mark"), "base");
  assert((await client.templates.prune()).removed.includes(name));
});
