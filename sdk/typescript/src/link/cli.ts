// Uploading a folder, copying and promoting are left to the `stockade` command, whose rules make them safe.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

import { hasCode, StockadeError } from "../errors.js";
import { environmentFor, type Settings } from "./settings.js";

type Flags = Record<string, string | readonly string[] | boolean | undefined>;

export interface Invocation {
  flags?: Flags;
  operands: readonly string[];
  signal?: AbortSignal;
}

/** The binary that came in this package, or else the name to look for on `PATH`. */
export function program(): string {
  // Once a bundler has moved this code, the folders above it are someone else's.
  if (!String(import.meta.url).endsWith("/dist/link/cli.js")) return "stockade";
  const carried = fileURLToPath(import.meta.url.replace(/dist\/link\/cli\.js$/, "bin/stockade"));
  return existsSync(carried) ? carried : "stockade";
}

/** Gives what it printed. */
export function runCli(
  settings: Settings,
  command: string,
  { flags = {}, operands, signal }: Invocation,
): Promise<string> {
  const options = Object.entries(flags).flatMap(([name, value]) =>
    value === true ? [`--${name}`] : [value === false ? [] : (value ?? [])].flat().map((one) => `--${name}=${one}`),
  );
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const how = { env: environmentFor(settings), maxBuffer: Infinity, signal };
    const child = execFile(program(), [command, ...options, "--", ...operands], how, (error, stdout, stderr) => {
      if (!error) resolve(stdout);
      else if (signal?.aborted) reject(signal.reason as Error);
      else if (hasCode(error, "ENOENT")) reject(notInstalled(`for \`stockade ${command}\``));
      else
        reject(new StockadeError("cli_failed", ...complaint(stderr || error.message, "run it yourself to see more")));
    });
    child.stdin?.end();
  });
}

export function notInstalled(purpose: string): StockadeError {
  const hint = "install it, or the npm package that carries it; to use a server elsewhere, set STOCKADE_URL";
  return new StockadeError(
    "cli_not_installed",
    `the \`stockade\` command is needed ${purpose}, and is not on PATH`,
    hint,
  );
}

/** The message and the hint in what the command wrote to standard error. */
export function complaint(stderr: string, otherwise: string): [message: string, hint: string] {
  const [, message = stderr.trim(), hint = otherwise] =
    /^(?:.*\n)?stockade: (.*)\n {2}hint: (.*)\n$/s.exec(stderr) ?? [];
  return [message, hint];
}
