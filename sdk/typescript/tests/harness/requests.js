import { subscribe } from "node:diagnostics_channel";
import { globalAgent } from "node:http";

/** `METHOD PATH` of each request that the SDK made in this process, and that succeeded. */
export const succeeded = new Set();

subscribe("http.client.request.start", ({ request }) => {
  if (request.agent === globalAgent) return;
  const note = ({ statusCode }) => statusCode < 300 && succeeded.add(`${request.method} ${request.path.split("?")[0]}`);
  request.on("response", note).on("upgrade", note);
});
