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
  spawn("stockade", argv, { env, stdio: ["ignore", "ignore", openSync(log, "w")] }).unref();
  const url = await until("the server listens", () => /"url":"(.*?)"/.exec(readFileSync(log, "utf8"))?.[1]);
  return { url, apiKey: ADMIN_KEY, dataDir: data };
}

/** The pid in the lock, if that process still serves this directory. */
export function serverOf(data) {
  try {
    const pid = Number(readFileSync(join(data, "run/server.lock"), "utf8"));
    return readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0").includes(data) ? pid : undefined;
  } catch (error) {
    if (!["ENOENT", "ESRCH"].includes(error.code)) throw error;
  }
}

export async function endServer(data, signal = "SIGTERM") {
  const pid = serverOf(data);
  if (pid) process.kill(pid, signal);
  await until("the server has ended", () => !serverOf(data));
}
