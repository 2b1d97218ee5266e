import { StringDecoder } from "node:string_decoder";

import { lost, StockadeError, UnreachableError } from "../errors.js";
import type { Reply } from "../link/reply.js";
import { route } from "../link/route.js";
import { type Abortable, pause, type Transport } from "../link/transport.js";
import type { CommandEvent, Offsets, OutputEvent } from "../wire/commands.js";

/** How long a server may take to come back. */
const PATIENCE_MS = 30_000;
const RETRY_MS = 100;
const OUTPUTS = ["stdout", "stderr"] as const;

type Line =
  | Exclude<CommandEvent, { data: Buffer }>
  | { type: OutputEvent["type"]; data: string; next: number }
  | { type: "file"; path: string; data: string };

export interface FollowOptions extends Abortable {
  stdout_offset?: number;
  stderr_offset?: number;
  /** With false, the stream ends with the output so far, and its last event may be `running`. */
  follow?: boolean;
  /** Gives a `skipped` event for output that the server no longer has, instead of throwing `output_lost`. */
  lossy?: boolean;
}

export function processPath(sandbox: string, process: string): string {
  return route`/sandboxes/${sandbox}/processes/${process}`;
}

/** Reads one process's events, and after a cut goes on from the same byte. */
export class Follower {
  readonly #transport: Transport;
  readonly #options: FollowOptions;
  readonly #at: Offsets;
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  /** The process's route, once its `started` has come. */
  path: string | undefined;

  constructor(transport: Transport, options: FollowOptions) {
    this.#transport = transport;
    this.#options = options;
    this.#at = { stdout: options.stdout_offset ?? 0, stderr: options.stderr_offset ?? 0 };
  }

  attach(path: string): Promise<Reply> {
    const { follow, signal } = this.#options;
    const query = { stdout_offset: this.#at.stdout, stderr_offset: this.#at.stderr, follow };
    return this.#transport.open("GET", `${path}/stream`, { query, signal });
  }

  /** Ends only after `exit` or `running`. Any other end is thrown, so no status is ever made up. */
  async *events(reply: Reply, canResume: () => boolean): AsyncGenerator<CommandEvent, void> {
    for (;;) {
      try {
        return yield* this.#read(reply);
      } catch (cut) {
        if (!(cut instanceof UnreachableError) || !this.path) throw cut;
        if (!canResume() || this.#transport.settings.retries === 0) throw cut;
        reply = await this.#attachAgain(this.path);
      }
    }
  }

  async *#read(reply: Reply): AsyncGenerator<CommandEvent, void> {
    let last: CommandEvent | undefined;
    try {
      // Reading on to the reply's end frees its connection for the next request.
      for await (const line of reply.lines<Line>()) {
        if (line.type === "exit" || line.type === "running") last = line;
        else if (line.type !== "started" || !this.path) yield this.#note(line);
      }
    } catch (error) {
      if (!last) throw error;
    }
    if (!last) throw lost("the stream ended before the command did");
    for (const type of OUTPUTS) {
      const text = this.#decoders[type].end();
      if (text) yield { type, data: Buffer.alloc(0), text, next: this.#at[type] };
    }
    yield last;
  }

  #note(line: Line): CommandEvent {
    if (line.type === "started") this.path = processPath(line.sandbox, line.process);
    this.#options.signal?.throwIfAborted();
    switch (line.type) {
      case "stdout":
      case "stderr": {
        const data = Buffer.from(line.data, "base64");
        this.#at[line.type] = line.next;
        return { ...line, data, text: this.#decoders[line.type].write(data) };
      }
      case "file":
        return { ...line, data: Buffer.from(line.data, "base64") };
      case "skipped":
        if (!this.#options.lossy) {
          const message = `the server no longer has ${line.stdout + line.stderr} bytes of the output`;
          throw new StockadeError("output_lost", message, "write it to a file, or stream the process with `lossy`");
        }
        for (const type of OUTPUTS) this.#at[type] += line[type];
        return line;
      default:
        return line;
    }
  }

  async #attachAgain(path: string): Promise<Reply> {
    for (const began = performance.now(); ; ) {
      await pause(RETRY_MS, this.#options.signal);
      try {
        return await this.attach(path);
      } catch (error) {
        if (!(error instanceof UnreachableError) || performance.now() - began > PATIENCE_MS) throw error;
      }
    }
  }
}
