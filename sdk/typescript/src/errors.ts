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

/** There is no such sandbox, process, file or other thing. */
export class NotFoundError extends StockadeError {
  override name = "NotFoundError";
}

/** The key, a policy or a file's mode does not allow it. */
export class PermissionError extends StockadeError {
  override name = "PermissionError";
}

/** A name is taken, or something is not in the state that the call needs. */
export class ConflictError extends StockadeError {
  override name = "ConflictError";
}

/** The server, a quota or a disk is full. */
export class CapacityError extends StockadeError {
  override name = "CapacityError";
}

/** The server could not be reached, or its reply was cut. The call may have taken effect. */
export class ConnectionError extends StockadeError {
  override name = "ConnectionError";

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

const BY_STATUS: Record<number, typeof StockadeError> = {
  401: PermissionError,
  403: PermissionError,
  404: NotFoundError,
  409: ConflictError,
  429: CapacityError,
  507: CapacityError,
};

/** An error inside a stream has no status. */
const BY_CODE: [RegExp, typeof StockadeError][] = [
  [/not_found$/, NotFoundError],
  [/^(unauthenticated|forbidden)$|_denied$/, PermissionError],
  [/^(sandbox_not_running|process_limit|process_ended|context_busy|name_taken)$/, ConflictError],
  [/_full$|^(quota_exceeded|gpu_unavailable)$/, CapacityError],
];

/** The error in a reply's body or a stream's line, if it has one. */
export function errorIn(body: unknown, status?: number): StockadeError | undefined {
  const { code, message, hint } = (body as { error?: Record<string, unknown> } | null)?.error ?? {};
  if (typeof code !== "string" || typeof message !== "string") return undefined;
  const Kind = status === undefined ? BY_CODE.find(([codes]) => codes.test(code))?.[1] : BY_STATUS[status];
  return new (Kind ?? StockadeError)(code, message, typeof hint === "string" ? hint : "", status);
}

export function invalid(message: string, hint: string): StockadeError {
  return new StockadeError("invalid_request", message, hint);
}

export function lost(why: unknown): ConnectionError {
  const hint = "the request may or may not have taken effect; look at the sandbox before you repeat it";
  return new ConnectionError(`lost the connection to the server: ${describe(why)}`, hint);
}

export function describe(error: unknown): string {
  if (error instanceof AggregateError) return error.errors.map(describe).join(", ");
  return error instanceof Error ? error.message : String(error);
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && "code" in error && codes.includes(String(error.code));
}
