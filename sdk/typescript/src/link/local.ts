import { constants } from "node:fs";
import { open, readFile } from "node:fs/promises";
import { connect, Socket } from "node:net";
import { join } from "node:path";

import { PermissionDeniedError, UnreachableError } from "../errors.js";
import { openBridge } from "./bridge.js";
import { complaint, notInstalled, program } from "./cli.js";
import { greet } from "./greeting.js";
import { environmentFor, type Settings } from "./settings.js";

/** The server of a data directory: found by its socket, and started by `stockade dial` if it is not there. */
export class LocalServer {
  readonly #settings: Settings;
  #hasAnswered = false;
  #starting: Promise<Socket> | undefined;

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  async connect(): Promise<Socket> {
    const socket = (await this.#attempt()) ?? (await this.#startOrWait());
    this.#hasAnswered = true;
    return socket;
  }

  async #startOrWait(): Promise<Socket> {
    if (this.#starting) return this.#starting.then(() => this.#expect());
    this.#starting = this.#start().finally(() => (this.#starting = undefined));
    return this.#starting;
  }

  async #start(): Promise<Socket> {
    // An empty mark stands for a server that someone ran by hand. They may be restarting it, so none takes its place.
    const mark = await readFile(join(this.#settings.dataDir, "run/on-demand"), "utf8").catch(() => undefined);
    if (this.#hasAnswered && mark === "") return this.#expect();

    const bridge = await openBridge([program(), "dial"], environmentFor(this.#settings));
    if (bridge instanceof Socket) return this.#expect().finally(() => bridge.destroy());
    if (bridge.isMissing) throw notInstalled("to start the local server");
    throw new UnreachableError(...complaint(bridge.stderr || "the local server does not answer", this.#hint));
  }

  async #expect(): Promise<Socket> {
    const socket = await this.#attempt();
    if (socket) return socket;
    throw new UnreachableError("the local server has ended", this.#hint);
  }

  get #hint(): string {
    return `see ${join(this.#settings.dataDir, "server.log")}, and run \`stockade doctor\``;
  }

  /**
   * Node cannot ask who is at the other end of a socket, so this makes sure that only this user or root can have put it
   * there. Going through the descriptor reaches the very folder that was checked, however long its path is.
   */
  async #attempt(): Promise<Socket | undefined> {
    const path = join(this.#settings.dataDir, "run");
    const folder = await open(path, constants.O_RDONLY | constants.O_DIRECTORY).catch(() => undefined);
    if (!folder) return undefined;
    try {
      const { uid, mode } = await folder.stat();
      if (![0, process.geteuid?.()].includes(uid) || (mode & 0o022) !== 0) {
        const message = `another user may have put the socket in ${path}`;
        throw new PermissionDeniedError("forbidden", message, "set STOCKADE_DATA_DIR to a folder that is yours alone");
      }
      const socket = connect(`/proc/self/fd/${folder.fd}/api.sock`);
      return (await greet(socket)) ? socket : undefined;
    } finally {
      await folder.close();
    }
  }
}
