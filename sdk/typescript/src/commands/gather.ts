import { isUtf8 } from "node:buffer";

import { CommandError, InvalidRequestError, lost } from "../errors.js";
import type { CodeResult, CommandEvent, Outcome } from "../wire/commands.js";

const DEFAULT_MAX_BYTES = 256 << 20;

export interface ResultOptions {
  /** Throws a `CommandError` unless the exit code is 0. */
  check?: boolean;
  /** With more output than this, the call throws `too_large`. By default 256 MiB. */
  max_output_bytes?: number;
}

type Extras = Pick<CodeResult, "denied" | "value" | "results" | "exception" | "files">;

/** Makes one result of the events that `start` gives. That gets the options which are not about the result. */
export async function gather<T extends ResultOptions>(
  { check, max_output_bytes = DEFAULT_MAX_BYTES, ...rest }: T,
  start: (options: Omit<T, keyof ResultOptions>) => AsyncIterable<CommandEvent>,
): Promise<CodeResult> {
  const output = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
  const extras: Extras = {};
  let outcome: Outcome | undefined;
  let size = 0;
  for await (const event of start(rest)) {
    if (event.type === "stdout" || event.type === "stderr") {
      output[event.type].push(event.data);
      if ((size += event.data.length) > max_output_bytes) {
        const hint = "raise `max_output_bytes`, or use `stream`, which has no limit";
        throw new InvalidRequestError("too_large", `the output has more than ${max_output_bytes} bytes`, hint);
      }
    } else if (event.type === "denied") {
      (extras.denied ??= []).push(untagged(event));
    } else if (event.type === "result") {
      if (event.main) extras.value = event.formats["text/plain"];
      if (!event.main || Object.keys(event.formats).length > 1) (extras.results ??= []).push(untagged(event));
    } else if (event.type === "exception") {
      extras.exception = untagged(event);
    } else if (event.type === "file") {
      extras.files = { ...extras.files, [event.path]: event.data };
    } else if (event.type === "exit") {
      outcome = untagged(event);
    }
  }
  if (!outcome) throw lost("the stream had no exit status");
  const result = assemble(outcome, Buffer.concat(output.stdout), Buffer.concat(output.stderr), extras);
  if (check && result.exit_code !== 0) throw new CommandError(result);
  return result;
}

function assemble({ exit_code, ...outcome }: Outcome, stdout: Buffer, stderr: Buffer, extras: Extras): CodeResult {
  const binary = isUtf8(stdout) && isUtf8(stderr) ? {} : { binary: true };
  const shown = { exit_code, stdout: stdout.toString(), stderr: stderr.toString(), ...outcome, ...binary, ...extras };
  return Object.defineProperties(shown, {
    stdout_bytes: { value: stdout },
    stderr_bytes: { value: stderr },
  }) as CodeResult;
}

export function untagged<T extends { type: string }>(event: T): Omit<T, "type"> {
  return Object.fromEntries(Object.entries(event).filter(([name]) => name !== "type")) as Omit<T, "type">;
}
