import { connect, isIP, Socket } from "node:net";
import { connect as connectSecurely } from "node:tls";

import { describe, invalid, UnreachableError } from "../errors.js";
import { openBridge } from "./bridge.js";
import { LocalServer } from "./local.js";
import type { Settings } from "./settings.js";

const API = "/api/v1";
const CONNECT_TIMEOUT_MS = 15_000;
const SSH = ["ssh", "-T", "-a", "-x", "-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none", "--"];

/** Where a server is, and how to get a connection to it. */
export interface Endpoint {
  host: string;
  /** What comes before each route. */
  prefix: string;
  /** False where another try after a failure to connect could ask for a password again. */
  mayRedial: boolean;
  connect(): Promise<Socket>;
}

export function endpointFor(settings: Settings): Endpoint {
  if (settings.url.startsWith("ssh://")) return overSsh(settings.url.replace(/\/+$/, ""));
  if (settings.url) return overTcp(settings.url);
  const server = new LocalServer(settings);
  return { host: "localhost", prefix: API, mayRedial: true, connect: () => server.connect() };
}

function overSsh(destination: string): Endpoint {
  // An SSH configuration may put the user and the host into a shell command.
  if (!/^ssh:\/\/(?!-)([\w.-]+@(?!-))?[\w.:[\]-]+$/.test(destination)) {
    throw invalid("the URL does not name an SSH host", "write it like ssh://user@host:22");
  }
  const dial = async () => {
    const bridge = await openBridge([...SSH, destination, "stockade", "dial"]);
    if (bridge instanceof Socket) return bridge;
    const hint = `check that \`ssh ${destination} stockade ls\` works, and prints nothing else`;
    throw new UnreachableError(`cannot reach ${destination}: ${bridge.stderr.trim() || "no server answered"}`, hint);
  };
  return { host: "localhost", prefix: API, mayRedial: false, connect: dial };
}

function overTcp(text: string): Endpoint {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.password) {
    throw invalid("the URL is not a plain http://, https:// or ssh:// one", "write it like http://127.0.0.1:7700");
  }
  const isSecure = url.protocol === "https:";
  const [host, port] = [url.hostname.replace(/^\[|\]$/g, ""), Number(url.port || (isSecure ? 443 : 80))];
  const dial = () =>
    new Promise<Socket>((resolve, reject) => {
      const socket = isSecure
        ? connectSecurely({ host, port, servername: isIP(host) ? "" : host })
        : connect(port, host);
      const timer = setTimeout(() => socket.destroy(new Error("timed out")), CONNECT_TIMEOUT_MS);
      socket.on("error", (error) => {
        clearTimeout(timer);
        const hint = "check the URL, and that `stockade serve` is running there";
        reject(new UnreachableError(`cannot reach ${url.host}: ${describe(error)}`, hint));
      });
      socket.once(isSecure ? "secureConnect" : "connect", () => {
        clearTimeout(timer);
        resolve(socket.setNoDelay(true).setKeepAlive(true, CONNECT_TIMEOUT_MS));
      });
    });
  const base = url.pathname.replace(/\/+$/, "");
  return { host: url.host, prefix: base.endsWith(API) ? base : base + API, mayRedial: true, connect: dial };
}
