import { isUtf8 } from "node:buffer";
import { isAbsolute } from "node:path";
import type { Readable } from "node:stream";

import { invalid, lost, StockadeError } from "./errors.js";
import { runCli } from "./link/cli.js";
import type { Content } from "./link/exchange.js";
import { Escaped, route } from "./link/route.js";
import { type Abortable, asQuery, type Request, type Transport } from "./link/transport.js";
import type { FileChange, FileEntry, Match, Path } from "./wire/files.js";

export interface FileOptions extends Abortable {
  /** Whose rights apply. By default the template's user's. */
  user?: string;
}

/** A range is in bytes, with `offset` and `length`, or in lines, with `line` (from 1) and `lines`. */
export interface ReadOptions extends FileOptions {
  offset?: number;
  length?: number;
  line?: number;
  lines?: number;
}

export interface SearchOptions extends FileOptions {
  literal?: boolean;
  ignore_case?: boolean;
  glob?: string;
  /** Also searches `.git` and what git ignores. */
  all?: boolean;
  /** By default 200. */
  limit?: number;
}

/** A sandbox's files. A relative path starts where its commands do. */
export class Files {
  readonly #transport: Transport;
  readonly #sandbox: string;
  readonly #route: string;

  /** @internal */
  constructor(transport: Transport, sandbox: string) {
    this.#transport = transport;
    this.#sandbox = sandbox;
    this.#route = route`/sandboxes/${sandbox}/files`;
  }

  read(path: Path, options: ReadOptions = {}): Promise<Buffer> {
    return this.#transport.send("GET", this.#route, at(path, options), (reply) => reply.bytes());
  }

  /** Throws `not_text` unless it is UTF-8. */
  async readText(path: Path, options: ReadOptions = {}): Promise<string> {
    const bytes = await this.read(path, options);
    if (isUtf8(bytes)) return bytes.toString();
    throw new StockadeError("not_text", "the file, or that range of it, is not UTF-8", "use `read`, which gives bytes");
  }

  /** For a file too large to hold in memory. */
  async readStream(path: Path, options: ReadOptions = {}): Promise<Readable> {
    return (await this.#transport.open("GET", this.#route, at(path, options))).readable();
  }

  /** Writes all of it or nothing, and makes the folders above it. `mode` is octal text, such as "755". */
  write(path: Path, content: Content, options: FileOptions & { mode?: string } = {}): Promise<void> {
    return this.#transport.call("PUT", this.#route, { ...at(path, options), body: content });
  }

  /** Replaces text that is in the file exactly once, or with `all`, wherever it is. */
  edit(path: Path, options: FileOptions & { old: string; new: string; all?: boolean }): Promise<{ replaced: number }> {
    const { user, signal, ...json } = options;
    return this.#transport.call("POST", `${this.#route}/edit`, { ...at(path, { user, signal }), json });
  }

  stat(path: Path, options: FileOptions = {}): Promise<FileEntry> {
    return this.#transport.call("GET", `${this.#route}/stat`, at(path, options));
  }

  /** Every entry, in order of path. */
  list(path: Path = ".", options: FileOptions & { depth?: number; glob?: string } = {}): Promise<FileEntry[]> {
    return this.#transport.list(`${this.#route}/list`, at(path, options));
  }

  /** The lines that match a regular expression, in a file or below a folder. */
  search(path: Path, pattern: string, options: SearchOptions = {}): Promise<{ items: Match[]; truncated?: boolean }> {
    return this.#transport.call("GET", `${this.#route}/search`, at(path, { ...options, pattern }));
  }

  mkdir(path: Path, options: FileOptions = {}): Promise<void> {
    return this.#transport.call("POST", `${this.#route}/mkdir`, at(path, options));
  }

  move(path: Path, to: Path, options: FileOptions & { overwrite?: boolean } = {}): Promise<void> {
    return this.#transport.call("POST", `${this.#route}/move`, at(path, { ...options, to: exact(to) }));
  }

  remove(path: Path, options: FileOptions & { recursive?: boolean } = {}): Promise<void> {
    return this.#transport.call("DELETE", this.#route, at(path, options));
  }

  /** Resolves once the watch is in place, so that every later change is seen. Leaving the loop ends it. */
  async watch(
    path: Path,
    options: FileOptions & { recursive?: boolean } = {},
  ): Promise<AsyncGenerator<FileChange, void>> {
    const reply = await this.#transport.open("GET", `${this.#route}/watch`, at(path, options));
    const changes = reply.lines<FileChange>();
    if ((await changes.next()).done) throw lost("the watch ended before it was ready");
    return changes;
  }

  /** A folder's content, or one file, as a tar archive. */
  async pack(path: Path, options: FileOptions = {}): Promise<Readable> {
    return (await this.#transport.open("GET", `${this.#route}/archive`, at(path, options))).readable();
  }

  /** Unpacks a tar archive into a folder, which is made if need be. */
  unpack(path: Path, archive: Exclude<Content, string>, options: FileOptions = {}): Promise<void> {
    return this.#transport.call("PUT", `${this.#route}/archive`, { ...at(path, options), body: archive });
  }

  /** Copies a file or a folder from this machine, as `stockade cp` does. */
  async upload(local: string, path: string, options: FileOptions = {}): Promise<void> {
    return this.#copy([onThisMachine(local), `${this.#sandbox}:${path}`], options);
  }

  /** Copies a file or a folder to this machine, as `stockade cp` does. */
  async download(path: string, local: string, options: FileOptions = {}): Promise<void> {
    return this.#copy([`${this.#sandbox}:${path}`, onThisMachine(local)], options);
  }

  async #copy(operands: string[], { user, signal }: FileOptions): Promise<void> {
    await runCli(this.#transport.settings, "cp", { flags: { user }, operands, signal });
  }
}

function at<T extends FileOptions>(path: Path, options: T): Request {
  return asQuery({ ...options, path: exact(path) });
}

function exact(path: Path): string | Uint8Array | Escaped {
  if (typeof path === "string" || path instanceof Uint8Array) return path;
  return path.raw_path === undefined ? path.path : new Escaped(path.raw_path);
}

/** `stockade cp` would take `a:b` for a path in a sandbox, and `-` for its input. */
function onThisMachine(path: string): string {
  if (path === "") throw invalid("the path on this machine is empty", "write `.` for the current folder");
  return isAbsolute(path) ? path : `./${path}`;
}
