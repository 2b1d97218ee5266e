import { createServer, request as send } from "node:http";

import { Client } from "stockade";

import { listening, remote } from "./fixtures.js";

/** Ways for a request to go wrong. `forward` sends it to the real server, and gives the reply. */
export const faults = {
  /** The server does all the work, and none of its reply arrives. */
  async loseReply(forward, response) {
    (await forward()).resume().on("end", () => response.destroy());
  },

  /** The connection is cut once the reply has had this in it. */
  cutAfter: (text) => async (forward, response) => {
    const reply = await forward();
    response.writeHead(reply.statusCode, reply.headers);
    for await (const chunk of reply) {
      await new Promise((resolve) => response.write(chunk, resolve));
      if (chunk.includes(text)) break;
    }
    response.destroy();
  },

  /** The server never sees it. */
  answer: (status, body) => (_, response) => response.writeHead(status).end(body),
};

async function pass(forward, response) {
  const reply = await forward();
  reply.pipe(response.writeHead(reply.statusCode, reply.headers));
}

/**
 * A client whose requests go through a relay. The first `times` that match `pattern`, as `METHOD PATH`, meet `fault`.
 * `matched` gets all that match.
 */
export async function relayed(t, pattern, fault, { times = 1, ...options } = {}) {
  const matched = [];
  const relay = createServer((request, response) => {
    const { method, url, headers } = request;
    const forward = () =>
      new Promise((resolve) => {
        const onward = send(remote.url + url, { method, headers }, resolve).on("error", () => response.destroy());
        request.pipe(onward);
        response.on("close", () => response.writableFinished || onward.destroy());
      });
    const line = `${method} ${url}`;
    (pattern.test(line) && matched.push(line) <= times ? fault : pass)(forward, response);
  });
  const url = `http://127.0.0.1:${await listening(t, relay)}`;
  return { client: new Client({ ...remote, url, ...options }), matched };
}
