// The program that `exit.ts` runs. Its input lists the sandboxes, with the settings of each one's client.

import { json } from "node:stream/consumers";

import { describe } from "../errors.js";
import { Transport } from "../link/transport.js";
import type { Leftover } from "./exit.js";
import { release, warn } from "./release.js";

const AT_ONCE = 4;

const queue = (await json(process.stdin)) as Leftover[];
const transports = new Map<string, Transport>();

async function work(): Promise<void> {
  for (let leftover; (leftover = queue.pop()); ) {
    const { id, settings } = leftover;
    const server = JSON.stringify(settings);
    const transport = transports.get(server) ?? new Transport(settings);
    transports.set(server, transport);
    await release(transport, leftover).catch((error) => warn(`sandbox ${id} was not deleted: ${describe(error)}`));
  }
}

await Promise.all(Array.from({ length: AT_ONCE }, work));
