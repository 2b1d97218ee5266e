import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";

import { invalid } from "../errors.js";

export interface ClientOptions {
  /** `http://`, `https://` or `ssh://[USER@]HOST[:PORT]`. By default `STOCKADE_URL`, or else the local server. */
  url?: string;
  /** By default `STOCKADE_API_KEY`. The local server needs none. */
  apiKey?: string;
  /** Selects the local server that has this data directory. By default `STOCKADE_DATA_DIR`. */
  dataDir?: string;
  /** How often a request that is safe to repeat is repeated. By default 3. With 0, no stream is resumed either. */
  retries?: number;
  /** The W3C trace that requests are a part of. A function is called for each. By default `TRACEPARENT`. */
  traceparent?: string | (() => string | undefined);
}

/** Options with their defaults filled in. `url` and `apiKey` are empty if there is none. */
export type Settings = Required<Omit<ClientOptions, "traceparent">> & Pick<ClientOptions, "traceparent">;

const NAMES = ["url", "apiKey", "dataDir", "retries", "traceparent"];
const TRACEPARENT = /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}(-[!-~]*)?$/;

export function settle(options: ClientOptions): Settings {
  // A misspelt key or URL would otherwise lead to the local server, as its administrator.
  const unknown = Object.keys(options).find((name) => !NAMES.includes(name));
  if (unknown) throw invalid(`there is no option \`${unknown}\``, `use ${NAMES.join(", ")}`);
  const { STOCKADE_URL = "", STOCKADE_API_KEY = "", STOCKADE_DATA_DIR } = process.env;
  const url = (options.url ?? (options.dataDir ? "" : STOCKADE_URL)).trim();
  const keyIsForAnotherServer = ![url, ""].includes(STOCKADE_URL.trim());
  const apiKey = (options.apiKey ?? (keyIsForAnotherServer ? "" : STOCKADE_API_KEY)).trim();
  if (!/^[!-~]*$/.test(apiKey)) throw invalid("the API key has characters that no key has", "a key starts with `stk_`");
  const retries = options.retries ?? 3;
  if (!Number.isInteger(retries) || retries < 0) throw invalid(`\`retries\` is ${retries}`, "give 0 or more");
  const dataDir = url ? "" : resolve(options.dataDir || STOCKADE_DATA_DIR || defaultDataDir());
  return { url, apiKey, dataDir, retries, traceparent: options.traceparent };
}

/** One that is malformed is dropped, as the standard has it, and fails no call. */
export function currentTraceparent({ traceparent }: Settings): string | undefined {
  const given = typeof traceparent === "function" ? traceparent() : traceparent;
  return TRACEPARENT.exec((given ?? process.env.TRACEPARENT ?? "").trim())?.[0];
}

function defaultDataDir(): string {
  if (process.geteuid?.() === 0) return "/var/lib/stockade";
  const xdg = process.env.XDG_DATA_HOME ?? "";
  return join(isAbsolute(xdg) ? xdg : join(homedir(), ".local/share"), "stockade");
}

/** The environment in which the `stockade` command talks to the same server. */
export function environmentFor(settings: Settings): NodeJS.ProcessEnv {
  const { url, apiKey, dataDir } = settings;
  const server = { STOCKADE_URL: url, STOCKADE_API_KEY: apiKey, STOCKADE_DATA_DIR: dataDir };
  return { ...process.env, ...server, TRACEPARENT: currentTraceparent(settings) };
}
