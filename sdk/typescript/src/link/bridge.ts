import { spawn } from "node:child_process";
import type { Socket } from "node:net";

import { greet } from "./greeting.js";

// The fourth descriptor is the only one that Node opens in both directions. A terminal's Ctrl-C must not end the
// connection, which clean-up may need, and in a process group of its own `ssh` could not ask for a password.
const LAUNCHER = `trap '' INT QUIT; exec "$@" <&3 >&3 3>&-`;
const LAST_WORDS_MS = 1000;

export interface BrokenBridge {
  stderr: string;
  isMissing: boolean;
}

/** Runs a program whose input and output lead to a server. It ends when the socket is closed. */
export async function openBridge(argv: string[], env = process.env): Promise<Socket | BrokenBridge> {
  const child = spawn("/bin/sh", ["-c", LAUNCHER, "sh", ...argv], { env, stdio: ["ignore", "ignore", "pipe", "pipe"] });
  let stderr = "";
  const ended = new Promise<void>((resolve) => {
    child.on("close", resolve).on("error", (error) => {
      stderr += error.message;
      resolve();
    });
  });
  if (child.pid === undefined) return ended.then(() => ({ stderr, isMissing: false }));

  const [complaints, socket] = [child.stdio[2], child.stdio[3]] as [Socket, Socket];
  complaints.setEncoding("utf8").on("data", (text: string) => (stderr = (stderr + text).slice(-4096)));
  if (await greet(socket)) {
    child.unref();
    complaints.unref();
    return socket;
  }
  const timer = setTimeout(() => {
    child.kill("SIGKILL");
    complaints.destroy();
  }, LAST_WORDS_MS);
  await ended;
  clearTimeout(timer);
  return { stderr, isMissing: child.exitCode === 127 };
}
