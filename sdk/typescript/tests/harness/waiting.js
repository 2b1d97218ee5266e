import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

/** Generous, because it only bounds a failure. */
const PATIENCE_MS = 60_000;

/** Gives the first truthy value of `condition`. */
export async function until(what, condition) {
  for (const began = Date.now(); Date.now() - began < PATIENCE_MS; await setTimeout(10)) {
    const value = await condition();
    if (value) return value;
  }
  assert.fail(`gave up waiting until ${what}`);
}

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}
