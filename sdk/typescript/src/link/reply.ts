import type { IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { Readable } from "node:stream";

import { errorIn, lost, type StockadeError, UnreachableError } from "../errors.js";

const NEWLINE = 10;
const WRONG_SERVER = "check that the URL is a Stockade server's";

/** A reply whose head has come. Read it to its end, or close it. Reading throws if it is cut short. */
export class Reply {
  readonly #response: IncomingMessage;
  readonly #signal: AbortSignal | undefined;

  constructor(response: IncomingMessage, signal: AbortSignal | undefined) {
    this.#response = response;
    this.#signal = signal;
  }

  get status(): number {
    return this.#response.statusCode ?? 0;
  }

  get retryAfterMs(): number {
    return 1000 * Number(this.#response.headers["retry-after"]) || 0;
  }

  /** After status 101, the connection is the caller's. */
  get socket(): Socket {
    return this.#response.socket;
  }

  close(): void {
    this.#response.destroy();
  }

  async *chunks(): AsyncGenerator<Buffer, void> {
    try {
      yield* this.#response as AsyncIterable<Buffer>;
    } catch (error) {
      this.#signal?.throwIfAborted();
      throw lost(error);
    }
  }

  readable(): Readable {
    const readable = Readable.from(this.chunks(), { objectMode: false });
    return readable.once("close", () => this.close());
  }

  async bytes(): Promise<Buffer> {
    const chunks = [];
    for await (const chunk of this.chunks()) chunks.push(chunk);
    return Buffer.concat(chunks);
  }

  async json<T>(): Promise<T> {
    const body = await this.bytes();
    return (this.status === 204 ? undefined : this.#parse(body)) as T;
  }

  /** Each line's JSON. A line of the type `error` is thrown. */
  async *lines<T extends object>(): AsyncGenerator<T, void> {
    let begun: Buffer[] = [];
    for await (let rest of this.chunks()) {
      for (let end; (end = rest.indexOf(NEWLINE)) >= 0; rest = rest.subarray(end + 1)) {
        const line = Buffer.concat([...begun, rest.subarray(0, end)]);
        begun = [];
        if (line.length === 0) continue;
        const event = this.#parse(line) as T;
        if ("type" in event && event.type === "error") throw errorIn(event) ?? this.#unreadable();
        yield event;
      }
      if (rest.length > 0) begun.push(rest);
    }
    if (begun.length > 0) throw lost("a stream ended inside a line");
  }

  /** What a reply that is no success says. */
  async failure(): Promise<StockadeError> {
    const body = await this.json().catch(() => this.#signal?.throwIfAborted());
    return (
      errorIn(body, this.status) ??
      new UnreachableError(`the reply has status ${this.status}`, WRONG_SERVER, this.status)
    );
  }

  #parse(bytes: Buffer): object {
    let value: unknown;
    try {
      value = JSON.parse(bytes.toString());
    } catch {
      throw this.#unreadable();
    }
    if (typeof value !== "object" || value === null) throw this.#unreadable();
    return value;
  }

  #unreadable(): UnreachableError {
    return new UnreachableError("the reply is not what the API sends", WRONG_SERVER, this.status);
  }
}
