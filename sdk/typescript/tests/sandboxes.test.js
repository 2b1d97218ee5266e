import assert from "node:assert/strict";
import { once } from "node:events";
import { get } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { Sandbox } from "stockade";

import { box, client, sandboxFor, stateOf } from "./harness/fixtures.js";

test("reuse gives the sandbox of that name", async () => {
  assert.equal((await Sandbox.create({ name: "shared", reuse: true })).id, box.id);
});

test("a sandbox is paused, stopped, woken, pruned, and deleted twice", async (t) => {
  const sandbox = await sandboxFor(t, { labels: { a: "b" } });
  assert.deepEqual((await sandbox.info()).labels, { a: "b" });
  assert.equal((await sandbox.pause()).state, "paused");
  assert.equal((await sandbox.resume()).state, "running");
  assert.equal((await sandbox.stop()).state, "stopped");
  assert.equal((await sandbox.run("true")).restarted, true);
  await sandbox.stop();
  const pruned = await client.sandboxes.prune({ ids: [sandbox.id] });
  assert.deepEqual(
    pruned.map(({ id }) => id),
    [sandbox.id],
  );
  await sandbox.delete();
  assert.equal(await stateOf(sandbox.id), "gone");
});

test("files go back to a snapshot, into forks, and through an export", async (t) => {
  const sandbox = await sandboxFor(t);
  await sandbox.files.write("note", "first");
  const snapshot = await sandbox.snapshot({ name: "first" });
  await sandbox.files.write("note", "second");
  await sandbox.restore("first");
  assert.deepEqual(
    (await client.snapshots.list()).map(({ id }) => id),
    [snapshot.id],
  );
  await client.snapshots.delete(snapshot.id);
  assert.deepEqual(await client.snapshots.list(), []);

  const copies = [...(await sandbox.fork({ count: 2 })), await client.sandboxes.import(await sandbox.export())];
  const notes = await Promise.all(copies.map((copy) => copy.files.readText("note").finally(() => copy.delete())));
  assert.deepEqual(notes, ["first", "first", "first"]);
});

test("a volume outlives a sandbox", async () => {
  await client.volumes.create("cache");
  const volumes = [{ name: "cache", path: "/data" }];
  await client.run("echo kept > /data/a", { volumes, check: true });
  assert.equal((await client.run("cat /data/a", { volumes })).stdout, "kept\n");
  assert.deepEqual(
    (await client.volumes.list()).map(({ name }) => name),
    ["cache"],
  );
  await client.volumes.delete("cache");
  assert.deepEqual(await client.volumes.list(), []);
});

test("a port is reached by a signed URL and by raw TCP", async () => {
  const source = `
import socket
server = socket.create_server(("127.0.0.1", 8000))
for _ in range(2):
    with server.accept()[0] as peer:
        peer.recv(65536)
        peer.sendall(b"HTTP/1.1 200 OK\\r\\ncontent-length: 2\\r\\nconnection: close\\r\\n\\r\\nhi")`;
  await box.start(["python3", "-c", source]);
  const { host, port, search } = new URL((await box.url(8000)).url);
  const [response] = await once(get(`http://127.0.0.1:${port}/${search}`, { headers: { host } }), "response");
  assert.equal(await text(response), "hi");

  const socket = await box.dial(8000);
  socket.write("anything");
  assert.match(await text(socket), /^HTTP.*hi$/s);
});

test("an identity token names its audience", async () => {
  const { token } = await box.identity("tests");
  assert.equal(JSON.parse(Buffer.from(token.split(".")[1], "base64url")).aud, "tests");
});
