import type { CommandOptions, ExecOptions } from "./commands/execute.js";
import type { ResultOptions } from "./commands/gather.js";
import type { Abortable } from "./link/transport.js";
import type { PolicyFields } from "./wire/policies.js";
import type { SandboxFields } from "./wire/sandboxes.js";

export interface CreateOptions extends SandboxFields, Abortable {
  /** Gets the sandbox of that `name` if there is one. Either way, it is never deleted for you. */
  reuse?: boolean;
}

export interface RunOptions extends CommandOptions, ResultOptions {}

export interface StartOptions extends CommandOptions {
  stdin?: string;
  /** Leaves its input open for `write`. */
  open_stdin?: boolean;
}

export interface CodeOptions extends ExecOptions, ResultOptions {
  /** By default Python. */
  lang?: "python" | "javascript";
  /** Calls with the same context share their state. By default the language's name. */
  context?: string;
  /** Written before the code runs, by path. */
  files?: Record<string, string | Uint8Array>;
  /** The paths of files to give back once it has run. */
  collect?: readonly string[];
}

export interface ForkOptions extends PolicyFields, Abortable {
  count?: number;
  name?: string;
  labels?: Record<string, string>;
}

export interface AuditOptions extends Abortable {
  /** A name, an id or a prefix of one. The sandbox may be gone. */
  sandbox?: string;
  task?: string;
  /** For the administrator, who by default sees all. */
  project?: string;
  /** One, or several with commas between them. */
  kind?: string;
  actor?: string;
  since?: Date | string;
  until?: Date | string;
  /** Only records whose `seq` is higher. */
  after?: number;
  /** Only so many of the newest. */
  last?: number;
  /** Goes on with each new record. */
  follow?: boolean;
}

/** `since` and `until` are widened to whole hours. */
export interface CostOptions extends Pick<AuditOptions, "task" | "project" | "since" | "until">, Abortable {
  /** By default `project`. */
  by?: "project" | "task" | "sandbox" | `label:${string}` | "day" | "hour";
  /** Also prices the same usage on hosted services. */
  compare?: boolean;
}

export interface PromoteOptions extends Abortable {
  /** The hash of the review that was looked at. By default the last review's. */
  review?: string;
  /** Only the changes at or below these. */
  paths?: readonly string[];
  /** By default the folder that was uploaded. */
  to?: string;
  /** Paths to promote although they are held back. */
  release?: readonly string[];
  /** Brings the commits to this branch, and changes no file. */
  branch?: string;
  /** The sandbox's branch to take them from. */
  from?: string;
}
