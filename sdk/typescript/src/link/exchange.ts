import { type ClientRequest, request as httpRequest, type RequestOptions } from "node:http";
import { Readable } from "node:stream";

import { lost, StockadeError } from "../errors.js";
import { Reply } from "./reply.js";

/** Text, bytes, or a stream of them, such as `fs.createReadStream` gives. */
export type Content = string | Uint8Array | AsyncIterable<string | Uint8Array>;

export interface Exchange {
  body?: Content;
  signal?: AbortSignal;
  /** After an abort, how long to wait for the head of the reply to a request that has gone out. */
  graceMs?: number;
  /** Until this is called, nothing has been sent or taken from `body`. */
  onSend: () => void;
}

export function isWhole(body: Content | undefined): body is string | Uint8Array | undefined {
  return body === undefined || typeof body === "string" || body instanceof Uint8Array;
}

/** A stream that fails before it is read would end the program. This keeps the failure for its reader. */
export function holdErrors(body: Content | undefined): void {
  if (body instanceof Readable) body.on("error", () => {});
}

/** Sends one request, once. */
export function exchange(options: RequestOptions, { body, signal, graceMs, onSend }: Exchange): Promise<Reply> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = httpRequest(options);
    let awaitsReply = false;
    let grace: NodeJS.Timeout | undefined;
    const fail = (error: unknown) => {
      reject((signal?.aborted ? signal.reason : error) as Error);
      request.destroy();
    };
    const abort = () => {
      if (awaitsReply && graceMs) grace = setTimeout(fail, graceMs);
      else fail(undefined);
    };
    signal?.addEventListener("abort", abort);
    request.on("close", () => {
      signal?.removeEventListener("abort", abort);
      clearTimeout(grace);
    });
    request.on("error", (error) => fail(error instanceof StockadeError ? error : lost(error)));
    request.on("socket", () => {
      awaitsReply = true;
      onSend();
      if (isWhole(body)) request.end(body);
      else pour(body, request).catch(fail);
    });
    request.on("response", (response) => {
      awaitsReply = false;
      // A refusal may come while the body is still being sent.
      response.on("close", () => request.writableEnded || request.destroy());
      resolve(new Reply(response, signal));
    });
    request.on("upgrade", (response, socket, head) => {
      socket.setTimeout(0).unshift(head);
      resolve(new Reply(response, signal));
    });
  });
}

async function pour(body: AsyncIterable<string | Uint8Array>, request: ClientRequest): Promise<void> {
  let wake = () => {};
  request.on("drain", () => wake()).on("close", () => wake());
  request.flushHeaders();
  for await (const chunk of body) {
    if (!request.destroyed && !request.write(chunk)) await new Promise<void>((resolve) => (wake = resolve));
    if (request.destroyed) return;
  }
  request.end();
}
