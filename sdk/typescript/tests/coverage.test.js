import assert from "node:assert/strict";
import { test } from "node:test";

import { openApi } from "./harness/fixtures.js";
import { succeeded } from "./harness/requests.js";

const NOT_CALLED = {
  "POST /run": "`Client.run` gives exact output, so it uses /run/stream",
  "POST /sandboxes/{id}/reviews/{review}/promote": "`Sandbox.promote` has the command line call it",
  "POST /sandboxes/{id}/reviews/{review}/promoted": "`Sandbox.promote` has the command line call it",
  "POST /e2b/address": "it is for `stockade env`",
  "POST /approvals/webhook": "it is for those who have no key; `approvals.approve` and `deny` do the same",
  "GET /audit/export": "it is for operators",
  "GET /audit/key": "it is for operators",
  "POST /audit/rotate": "it is for operators",
  "GET /usage": "it is for operators; a client has `Sandbox.usage` and `Client.cost`",
  "POST /dashboard": "it is for operators",
  "POST /backup": "it is for operators",
  "POST /keys/{id}/rotate": "it is for operators",
  "POST /server-keys/{kind}/rotate": "it is for operators",
};

test("the other tests have called every operation of the API through the SDK, with success", () => {
  const operations = Object.entries(openApi.paths).flatMap(([path, item]) =>
    Object.keys(item).map((method) => `${method.toUpperCase()} ${path}`),
  );
  const missed = operations.filter((operation) => {
    const pattern = new RegExp(`^${operation.replace(/\{\w+\}/g, "[^/]+")}$`);
    return ![...succeeded].some((request) => pattern.test(request));
  });
  assert.deepEqual(missed.map((operation) => operation.replace("/api/v1", "")).sort(), Object.keys(NOT_CALLED).sort());
});
