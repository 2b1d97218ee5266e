import type { OutgoingHttpHeaders } from "node:http";
import { Readable } from "node:stream";
import { setTimeout } from "node:timers/promises";

import { invalid, StockadeError, UnreachableError } from "../errors.js";
import { type Endpoint, endpointFor } from "./endpoint.js";
import { type Content, exchange, holdErrors, isWhole } from "./exchange.js";
import { Pool } from "./pool.js";
import type { Reply } from "./reply.js";
import { Escaped, queryString } from "./route.js";
import { currentTraceparent, type Settings } from "./settings.js";

const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 10_000;

type Method = "GET" | "POST" | "PUT" | "PATCH" | "DELETE";

export interface Abortable {
  /** Ends the call, which then throws the signal's reason. */
  signal?: AbortSignal;
}

export interface Request extends Abortable {
  query?: object;
  json?: object;
  body?: Content;
  headers?: OutgoingHttpHeaders;
  /** It does no harm if it takes effect twice. By default that holds for GET alone. */
  isRepeatable?: boolean;
  graceMs?: number;
}

/** A call's options, sent as its query. */
export function asQuery<T extends Abortable>({ signal, ...query }: T): Request {
  return { query, signal };
}

/** A call's options, sent as its body. */
export function asJson<T extends Abortable>({ signal, ...json }: T): Request {
  return { json, signal };
}

/** JSON would have null for these, which lifts a limit. */
function finite(name: string, value: unknown): unknown {
  if (typeof value !== "number" || Number.isFinite(value)) return value;
  throw invalid(`\`${name}\` is ${value}`, "give a finite number, or leave it out");
}

export async function pause(ms: number, signal: AbortSignal | undefined): Promise<void> {
  await setTimeout(ms, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

/** Requests to one server, and the rule for which of them are sent again. */
export class Transport {
  readonly #settings: Settings;
  readonly #endpoint: Endpoint;
  readonly #pool: Pool;
  #isClosed = false;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#endpoint = endpointFor(settings);
    this.#pool = new Pool(this.#endpoint);
  }

  get settings(): Settings {
    return this.#settings;
  }

  close(): void {
    this.#isClosed = true;
    this.#pool.destroy();
  }

  /** Gives the JSON of the reply, or nothing if that is empty. */
  call<T = void>(method: Method, path: string, request: Request = {}): Promise<T> {
    return this.send(method, path, request, (reply) => reply.json<T>());
  }

  /** Gives the reply as soon as it begins. */
  open(method: Method, path: string, request: Request = {}): Promise<Reply> {
    return this.send(method, path, request, (reply) => reply);
  }

  /** Gives the items of every page. */
  async list<T>(path: string, { query, signal }: Request): Promise<T[]> {
    const pages: T[][] = [];
    for (let after: Escaped | undefined; ; ) {
      const page = await this.call<{ items: T[]; next?: string | null }>("GET", path, {
        query: { ...query, after },
        signal,
      });
      pages.push(page.items);
      if (!page.next) return pages.flat();
      after = new Escaped(page.next);
    }
  }

  /** A request is sent again only if it never left, if the server turned it away unseen, or if it is repeatable. */
  async send<T>(method: Method, path: string, request: Request, read: (reply: Reply) => T | Promise<T>): Promise<T> {
    const { json, signal, graceMs, isRepeatable = method === "GET" } = request;
    const body = json ? JSON.stringify(json, finite) : request.body;
    const { host, prefix, mayRedial } = this.#endpoint;
    const { apiKey, retries } = this.#settings;
    const traceparent = currentTraceparent(this.#settings);
    const headers = {
      host,
      ...(apiKey && { authorization: `Bearer ${apiKey}` }),
      ...(traceparent && { traceparent }),
      ...(body !== undefined && { "content-type": json ? "application/json" : "application/octet-stream" }),
      ...request.headers,
    };
    const options = { agent: this.#pool, method, path: prefix + path + queryString(request.query), headers };
    holdErrors(body);

    for (let attempt = 0; ; attempt++) {
      let [wasSent, askedMs] = [false, 0];
      try {
        await this.#pool.dropClosed();
        if (this.#isClosed) throw new StockadeError("client_closed", "the client has been closed", "make a new one");
        const reply = await exchange(options, { body, signal, graceMs, onSend: () => (wasSent = true) });
        if (reply.status < 300) return await read(reply);
        askedMs = reply.retryAfterMs;
        throw await reply.failure();
      } catch (error) {
        const isSafe =
          error instanceof UnreachableError
            ? wasSent
              ? isRepeatable
              : mayRedial
            : error instanceof StockadeError && error.status === 429 && isWhole(body);
        if (!isSafe || attempt >= retries) {
          if (body instanceof Readable) body.destroy();
          throw error;
        }
      }
      const backOffMs = FIRST_PAUSE_MS * 3 ** attempt * (0.5 + Math.random());
      await pause(Math.min(Math.max(backOffMs, askedMs), LONGEST_PAUSE_MS), signal);
    }
  }
}
