// Deletes the sandboxes that the tests left, and ends their servers. It runs even after the tests were cut short.

import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";

import { Client } from "stockade";

import { scratch } from "./scratch.js";
import { endServer, serverOf } from "./servers.js";

async function tearDown(dataDir) {
  const sandboxes = join(dataDir, "sandboxes");
  if (!serverOf(dataDir) && !(existsSync(sandboxes) && readdirSync(sandboxes).length > 0)) return;
  const client = new Client({ dataDir });
  try {
    const left = await client.sandboxes.list();
    await Promise.all(left.map(async ({ id }) => (await client.sandboxes.connect(id)).delete()));
  } finally {
    client.close();
    await endServer(dataDir);
  }
}

const servers = join(scratch, "servers");
await Promise.all(readdirSync(servers).map((name) => tearDown(join(servers, name))));
