import type { Socket } from "node:net";

const PATIENCE_MS = 120_000;
const MAX_REPLY = 4096;

/**
 * Whether a server answers on a new connection, which is closed if not.
 *
 * A local server may be just ending for lack of work. One that has answered stays for that connection, so the first
 * real request cannot be lost in this way.
 */
export function greet(socket: Socket): Promise<boolean> {
  return new Promise((resolve) => {
    let reply = "";
    const giveUp = () => socket.destroy();
    const closed = () => resolve(false);
    const read = (chunk: Buffer) => {
      reply += chunk.toString("latin1");
      const head = /^HTTP\/1\.1 200 .*?\r\n\r\n/s.exec(reply)?.[0];
      if (head === undefined) {
        if (!"HTTP/1.1 200 ".startsWith(reply.slice(0, 13)) || reply.length > MAX_REPLY) giveUp();
      } else if (reply.length >= head.length + Number(/^content-length: *(\d+)/im.exec(head)?.[1] ?? 0)) {
        socket.off("data", read).off("close", closed).off("end", giveUp).off("timeout", giveUp).setTimeout(0);
        resolve(true);
      }
    };
    socket.on("data", read).on("close", closed).on("end", giveUp).on("error", giveUp).setTimeout(PATIENCE_MS, giveUp);
    socket.write("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n");
  });
}
