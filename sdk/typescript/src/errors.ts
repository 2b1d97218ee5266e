import type { CodeResult } from "./wire/commands.js";

/** What failed, and what to do about it. A `code` keeps its meaning, and new ones may appear. */
export class StockadeError extends Error {
  override name = "StockadeError";
  readonly code: string;
  readonly hint: string;
  /** The HTTP status, if a reply's status told of the failure. */
  readonly status: number | undefined;

  constructor(code: string, message: string, hint: string, status?: number) {
    super(message);
    this.code = code;
    this.hint = hint;
    this.status = status;
  }
}

/** An argument or a setting is wrong. */
export class InvalidRequestError extends StockadeError {
  override name = "InvalidRequestError";
}

/** There is no such sandbox, process, file or other thing. */
export class NotFoundError extends StockadeError {
  override name = "NotFoundError";
}

/** The key, a policy or a file's mode does not allow it. */
export class PermissionDeniedError extends StockadeError {
  override name = "PermissionDeniedError";
}

/** A name is taken, or something is not in the state that the call needs. */
export class ConflictError extends StockadeError {
  override name = "ConflictError";
}

/** The server, a quota or a disk is full, or a budget is used up. */
export class CapacityError extends StockadeError {
  override name = "CapacityError";
}

/** The server could not be reached, or its reply was cut. The call may have taken effect. */
export class UnreachableError extends StockadeError {
  override name = "UnreachableError";

  constructor(message: string, hint: string, status?: number) {
    super("unreachable", message, hint, status);
  }
}

/** A command that was run with `check` did not exit with 0. */
export class CommandError extends StockadeError {
  override name = "CommandError";
  readonly result: CodeResult;

  constructor(result: CodeResult) {
    const said = result.exception?.traceback ?? result.stderr;
    const how = result.timed_out ? "timed out" : `exited with ${result.exit_code}`;
    const quote = said.trim() && `: ${said.trim().slice(-1000)}`;
    super("command_failed", `the command ${how}${quote}`, "its output is in `result`");
    this.result = result;
  }
}

/** The code decides, since an error inside a stream has no status. */
const KINDS: [RegExp, typeof StockadeError][] = [
  [/^(invalid|unknown|not_a)_|^(unenforceable_limit|unsupported|ambiguous_id|too_large)$/, InvalidRequestError],
  [/not_found$/, NotFoundError],
  [/_denied$|^(unauthenticated|forbidden)$/, PermissionDeniedError],
  [/(conflict|_match)$|^(name_taken|path_exists|folder_not_empty|volume_in_use|check_failed)$/, ConflictError],
  [/^(sandbox_not_running|process_limit|process_ended|stdin_closed|context_busy)$/, ConflictError],
  [/_full$|^(quota_exceeded|budget_exceeded|gpu_unavailable|too_many_connections)$/, CapacityError],
];

/** The error in a reply's body or a stream's line, if it has one. */
export function errorIn(body: unknown, status?: number): StockadeError | undefined {
  const { code, message, hint } = (body as { error?: Record<string, unknown> } | null)?.error ?? {};
  if (typeof code !== "string" || typeof message !== "string") return undefined;
  const Kind = KINDS.find(([codes]) => codes.test(code))?.[1] ?? StockadeError;
  return new Kind(code, message, typeof hint === "string" ? hint : "", status);
}

export function invalid(message: string, hint: string): InvalidRequestError {
  return new InvalidRequestError("invalid_request", message, hint);
}

export function lost(why: unknown): UnreachableError {
  const hint = "the request may or may not have taken effect; look at the sandbox before you repeat it";
  return new UnreachableError(`lost the connection to the server: ${describe(why)}`, hint);
}

export function describe(error: unknown): string {
  if (error instanceof AggregateError) return error.errors.map(describe).join(", ");
  return error instanceof Error ? error.message : String(error);
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && "code" in error && codes.includes(String(error.code));
}
