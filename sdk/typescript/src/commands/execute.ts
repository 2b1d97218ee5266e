import { hasCode, UnreachableError } from "../errors.js";
import { type Content, holdErrors } from "../link/exchange.js";
import type { Abortable, Transport } from "../link/transport.js";
import type { Command, CommandEvent, TerminalSize } from "../wire/commands.js";
import { Follower } from "./follow.js";

const [SIGINT, SIGKILL] = [2, 9];
/** Longer input is sent by itself, since a JSON body is bounded. */
const MAX_INLINE_INPUT = 64 * 1024;
/** How long an abort waits to learn which process to end, and then for that to be done. */
const GRACE_MS = 5000;

export interface ExecOptions extends Abortable {
  cwd?: string;
  env?: Record<string, string>;
  /** A name or `uid[:gid]`. */
  user?: string;
  /** After this long the command is ended, with all its descendants, and its exit code is 124. */
  timeout_s?: number;
}

export interface CommandOptions extends ExecOptions {
  /** All of its input, which is otherwise empty. */
  stdin?: Content;
  /** Commands with the same name share their folder, variables and functions. */
  shell_name?: string;
  /** Runs it on a terminal, where all output is standard output. */
  tty?: Partial<TerminalSize>;
}

export function programFields(command: Command): { command: string } | { argv: readonly string[] } {
  return typeof command === "string" ? { command } : { argv: command };
}

export function codeFields(code: string, files: Record<string, string | Uint8Array> = {}): { code: string } {
  const sent = Object.entries(files).map(([path, it]) => ({ path, data: Buffer.from(it).toString("base64") }));
  const fields = { code, files: sent.length > 0 ? sent : undefined };
  return fields;
}

/**
 * Starts a command or code through a streaming route, and gives its events. If the caller aborts or stops reading, a
 * command is killed and code is interrupted.
 */
export async function* execute(
  transport: Transport,
  path: string,
  { signal, stdin, ...fields }: CommandOptions & { code?: string },
): AsyncGenerator<CommandEvent, void> {
  signal?.throwIfAborted();
  holdErrors(stdin);
  const [isCode, isOneShot] = [fields.code !== undefined, path === "/run/stream"];
  const isInline = stdin === undefined || (typeof stdin === "string" && stdin.length <= MAX_INLINE_INPUT);
  const json = { ...fields, ...(isInline ? { stdin } : { open_stdin: true }) };
  // A cut closes a command's input, loses an interpreter's results, and deletes the sandbox of a one-shot run.
  const canResume = () => !isCode && !isOneShot && stdin === undefined;

  const ending = new AbortController();
  const passOn = () => ending.abort(signal?.reason);
  signal?.addEventListener("abort", passOn);
  const follower = new Follower(transport, { signal: ending.signal });
  let isLeftAlone = isOneShot;
  try {
    const graceMs = isCode || isOneShot ? 0 : GRACE_MS;
    const reply = await transport.open("POST", path, { json, signal: ending.signal, graceMs });
    for await (const event of follower.events(reply, canResume)) {
      if (event.type === "started" && !isInline) {
        const request = { query: { close: true }, body: stdin, signal: ending.signal };
        transport.call("POST", `${follower.path}/stdin`, request).catch((error) => {
          if (!hasCode(error, "process_ended", "stdin_closed", "sandbox_not_found")) ending.abort(error);
        });
      }
      isLeftAlone ||= event.type === "exit";
      yield event;
    }
  } catch (error) {
    isLeftAlone ||= error instanceof UnreachableError && !ending.signal.aborted;
    throw error;
  } finally {
    signal?.removeEventListener("abort", passOn);
    if (follower.path && !isLeftAlone) {
      const request = { json: { signal: isCode ? SIGINT : SIGKILL }, signal: AbortSignal.timeout(GRACE_MS) };
      // What ended the call matters more to the caller than a failure here, most often that the command has ended.
      await transport.call("POST", `${follower.path}/signal`, request).catch(() => {});
    }
    ending.abort();
  }
}
