import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { ConflictError, NotFoundError, Sandbox, StockadeError } from "stockade";

import { box, client } from "./harness/fixtures.js";
import { faults, relayed } from "./harness/relay.js";

const CLASSES = {
  400: "InvalidRequestError",
  401: "PermissionDeniedError",
  402: "CapacityError",
  404: "NotFoundError",
  409: "ConflictError",
  413: "InvalidRequestError",
  429: "CapacityError",
  507: "CapacityError",
};
const UNSORTED = ["build_failed", "method_not_allowed"];

test("errors have a class, a code, a hint and a status", async () => {
  const error = await Sandbox.connect("../keys").catch((error) => error);
  assert(error instanceof NotFoundError && error instanceof StockadeError);
  assert.deepEqual([error.code, error.status], ["sandbox_not_found", 404]);
  assert.match(error.hint, /stockade ls/);
  await assert.rejects(Sandbox.create({ name: "shared" }), ConflictError);
  await assert.rejects(Sandbox.create({ templat: "host" }), { code: "unknown_field", hint: /template/ });
  await assert.rejects(box.run("true", { timeout: 1 }), { code: "unknown_field", hint: /timeout_s/ });
});

test("a number that JSON cannot carry is refused, and not taken as left out", async () => {
  await assert.rejects(box.run("true", { timeout_s: NaN }), { code: "invalid_request", message: /timeout_s/ });
  await assert.rejects(client.sandboxes.prune({ older_than_s: Infinity }), { code: "invalid_request" });
});

test("each code of the API's manual has the class of its status, also inside a stream", async (t) => {
  const manual = readFileSync(new URL("../../../docs/api.md", import.meta.url), "utf8");
  const rows = [...manual.matchAll(/^\| (\d{3})[^|]*\|(.*)/gm)];
  assert(rows.length > 0);
  let line;
  const relay = await relayed(t, /exec/, (...call) => faults.answer(200, line)(...call), { times: Infinity });
  const sandbox = await relay.client.sandboxes.connect(box.id);
  for (const [, status, codes] of rows) {
    for (const [, code] of codes.matchAll(/`(\w+)`/g)) {
      line = `${JSON.stringify({ type: "error", error: { code, message: "", hint: "" } })}\n`;
      const name = (!UNSORTED.includes(code) && CLASSES[status]) || "StockadeError";
      await assert.rejects(sandbox.run("true"), { name, code });
    }
  }
});
