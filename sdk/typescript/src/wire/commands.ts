import type { Approval } from "./policies.js";

/** Shell text, or a program and its arguments, which run without a shell. */
export type Command = string | readonly string[];

export interface TerminalSize {
  cols: number;
  rows: number;
}

/** A number of bytes for each output. */
export interface Offsets {
  stdout: number;
  stderr: number;
}

/** How a command ended. After the first two, a field is there only when it applies. */
export interface Outcome {
  /** A shell's: 124 for a timeout, 126 or 127 if the program cannot start, and 128+N for signal N. */
  exit_code: number;
  duration_ms: number;
  signal?: number;
  timed_out?: boolean;
  oom_killed?: boolean;
  pids_exhausted?: boolean;
  disk_full?: boolean;
  /** Earlier processes, or the interpreter's earlier state, are gone. */
  restarted?: boolean;
}

/** A request, connection or look-up that the policy refused. */
export interface Denial {
  host: string;
  port?: number;
  method?: string;
  path?: string;
  reason: string;
  /** An entry for `allow` that would let it through. */
  allow?: string;
  /** A network rule that would, in TOML. */
  rule?: string;
}

export interface RichResult {
  /** True for the last expression, and false for what was displayed before it. */
  main: boolean;
  /** By media type. PNG, JPEG and PDF are in base64. */
  formats: Record<string, string>;
}

export interface Exception {
  name: string;
  message: string;
  traceback: string;
}

/** A command's end, with all that it printed. */
export interface Result extends Outcome {
  stdout: string;
  stderr: string;
  /** The same as bytes. These two are left out when a result is printed or serialised. */
  readonly stdout_bytes: Buffer;
  readonly stderr_bytes: Buffer;
  /** An output is not UTF-8, so only its bytes are exact. */
  binary?: boolean;
  denied?: Denial[];
}

export interface CodeResult extends Result {
  /** The last expression, as text. */
  value?: string;
  /** What was displayed, and the last expression if it is more than text. */
  results?: RichResult[];
  exception?: Exception;
  /** Those of `collect` that were there, by path. */
  files?: Record<string, Buffer>;
}

export interface OutputEvent {
  type: "stdout" | "stderr";
  data: Buffer;
  /** `data` as UTF-8. A character that is split between two events comes with the second. */
  text: string;
  /** The offset at which this output goes on. */
  next: number;
}

/** A newer server may send other types too. */
export type CommandEvent =
  | { type: "started"; sandbox: string; process: string; pid: number }
  | OutputEvent
  | ({ type: "skipped" } & Offsets)
  | ({ type: "result" } & RichResult)
  | ({ type: "exception" } & Exception)
  | { type: "file"; path: string; data: Buffer }
  | ({ type: "denied" } & Denial)
  | ({ type: "approval" } & Approval)
  | ({ type: "exit" } & Outcome)
  | { type: "running" };

/** Once it has ended, it has the fields of an outcome. */
export interface ProcessInfo extends Partial<Outcome> {
  process: string;
  sandbox: string;
  state: "running" | "exited";
  pid: number;
  command: string;
  user: string;
  context?: string;
  busy?: boolean;
  tty?: TerminalSize;
  detached: boolean;
  started_at: string;
  output_bytes: Offsets;
}

/** A stretch of output, shortened for a model. */
export interface ProcessOutput extends Partial<Outcome> {
  state: "running" | "exited";
  stdout: string;
  stderr: string;
  truncated?: number;
  binary?: boolean;
  next: Offsets;
}
