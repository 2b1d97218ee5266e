import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { openSync, readFileSync } from "node:fs";
import { join } from "node:path";

import { dataDir } from "./scratch.js";
import { until } from "./waiting.js";

export const ADMIN_KEY = "stk_0123456789abcdef0123456789abcdef";

/** Runs `stockade serve` on a loopback port, and gives options for a client of it. */
export async function serve({ data = dataDir(), port = 0 } = {}) {
  const log = join(data, "serve.log");
  const argv = ["serve", "--listen", `127.0.0.1:${port}`, "--data-dir", data];
  const env = { ...process.env, STOCKADE_API_KEY: ADMIN_KEY };
  const server = spawn("stockade", argv, { env, stdio: ["ignore", "ignore", openSync(log, "w")] });
  server.unref();
  const url = await until("the server listens", () => {
    const said = readFileSync(log, "utf8");
    assert.equal(server.exitCode, null, said);
    return /"url":"(.*?)"/.exec(said)?.[1];
  });
  return { url, apiKey: ADMIN_KEY, dataDir: data };
}

function readIfThere(path) {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    if (!["ENOENT", "ESRCH"].includes(error.code)) throw error;
    return "";
  }
}

/** The pid in the lock, if that process still serves this directory. */
export function serverOf(data) {
  const pid = Number(readIfThere(join(data, "run/server.lock")));
  return readIfThere(`/proc/${pid}/cmdline`).split("\0").includes(data) ? pid : undefined;
}

export async function endServer(data, signal = "SIGTERM") {
  const pid = serverOf(data);
  if (!pid) return;
  process.kill(pid, signal);
  // Its lock and its port are free only once its last thread has ended.
  await until("the server has ended", () => /^$|State:\tZ.*Threads:\t1\n/s.test(readIfThere(`/proc/${pid}/status`)));
}
