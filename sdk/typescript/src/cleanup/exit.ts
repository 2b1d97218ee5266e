// Releases this program's unnamed sandboxes when it ends. Nothing asynchronous runs by then, so a child does the work.

import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

import { describe } from "../errors.js";
import type { Settings } from "../link/settings.js";
import type { Released } from "./release.js";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;
const PATIENCE_MS = 30_000;

export interface Leftover extends Released {
  settings: Settings;
}

const leftovers = new Map<string, Leftover>();

export function releaseAtExit(leftover: Leftover): void {
  leftovers.set(leftover.id, leftover);
  if (leftovers.size === 1) updateListeners();
}

export function forget(id: string): void {
  if (leftovers.delete(id) && leftovers.size === 0) updateListeners();
}

function updateListeners(): void {
  process.off("exit", sweep);
  for (const signal of SIGNALS) process.off(signal, onSignal);
  if (leftovers.size === 0) return;
  process.on("exit", sweep);
  for (const signal of SIGNALS) process.prependListener(signal, onSignal);
}

/** If the program listens for the signal too, it decides what happens, and finds no trace of this listener. */
function onSignal(signal: NodeJS.Signals): void {
  if (process.listenerCount(signal) > 1) {
    process.off(signal, onSignal);
    process.nextTick(updateListeners);
    return;
  }
  sweep();
  process.kill(process.pid, signal);
}

function sweep(): void {
  const input = JSON.stringify([...leftovers.values()]);
  leftovers.clear();
  updateListeners();
  try {
    const sweeper = fileURLToPath(new URL("sweeper.js", import.meta.url));
    const { error } = spawnSync(process.execPath, [sweeper], {
      input,
      stdio: ["pipe", "ignore", "inherit"],
      timeout: PATIENCE_MS,
    });
    if (error) throw error;
  } catch (error) {
    console.error(`stockade: sandboxes are left until they are idle: ${describe(error)}`);
  }
}
