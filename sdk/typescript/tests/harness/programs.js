import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";

export const PACKAGE = fileURLToPath(new URL("../..", import.meta.url));

/** Runs a module as a user's program. `ended` gives how it ended, with all that it printed. */
export function program(source, { env = {}, cwd = PACKAGE } = {}) {
  const located = source.replaceAll('from "stockade"', `from ${JSON.stringify(`${PACKAGE}dist/index.js`)}`);
  const options = { cwd, env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "pipe"], timeout: 120_000 };
  const child = spawn(process.execPath, ["--input-type=module", "--eval", located], options);
  const printed = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"])
    child[name].setEncoding("utf8").on("data", (text) => (printed[name] += text));
  const ended = once(child, "close").then(([code, signal]) => ({ code, signal, ...printed }));
  return { child, printed, ended };
}
