import { Agent } from "node:http";
import type { Socket } from "node:net";
import { setImmediate } from "node:timers/promises";

import type { Endpoint } from "./endpoint.js";

/** Well before a server closes an idle connection. */
const IDLE_MS = 30_000;

/** Connections to one server. An idle one does not keep Node running. */
export class Pool extends Agent {
  readonly #endpoint: Endpoint;

  constructor(endpoint: Endpoint) {
    super({ keepAlive: true, keepAliveMsecs: IDLE_MS, timeout: IDLE_MS, maxFreeSockets: 16 });
    this.#endpoint = endpoint;
  }

  createConnection(_options: unknown, done: (error: unknown, socket?: Socket) => void): void {
    this.#endpoint.connect().then((socket) => done(null, socket), done);
  }

  /**
   * Forgets connections that the server closed while this program was busy. A command that was written to one could not
   * be sent again, since that failure looks the same as one after it has run.
   */
  async dropClosed(): Promise<void> {
    // Only the second turn of the event loop is sure to have looked at the sockets.
    await setImmediate();
    await setImmediate();
    for (const socket of Object.values(this.freeSockets).flat()) {
      if (socket?.readableEnded) socket.destroy();
    }
  }
}
