// One server for most tests. It is the local one of this process and its children, and has a port too.

import { once } from "node:events";
import { get } from "node:http";
import { json } from "node:stream/consumers";

import { Client } from "stockade";

import { serve } from "./servers.js";

const { dataDir, ...overTcp } = await serve();
process.env.STOCKADE_DATA_DIR = dataDir;

export const remote = overTcp;
export const client = new Client();
/** For tests that leave it running, and use names of their own in it. */
export const box = await client.sandboxes.create({ name: "shared" });
export const openApi = await json((await once(get(`${remote.url}/openapi.json`), "response"))[0]);

/** A sandbox that is deleted when the test ends. */
export async function sandboxFor(t, options) {
  const sandbox = await client.sandboxes.create(options);
  t.after(() => sandbox.delete());
  return sandbox;
}

export async function stateOf(id) {
  return (await client.sandboxes.list()).find((info) => info.id === id)?.state ?? "gone";
}

/** Has a server listen on loopback until the test ends, and gives its port. */
export async function listening(t, server) {
  const sockets = new Set();
  await once(server.on("connection", (socket) => sockets.add(socket)).listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return server.address().port;
}
