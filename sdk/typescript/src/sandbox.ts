import { randomUUID } from "node:crypto";
import type { Socket } from "node:net";
import type { Readable } from "node:stream";

import { forget, releaseAtExit } from "./cleanup/exit.js";
import { release, remove } from "./cleanup/release.js";
import { codeFields, type CommandOptions, execute, programFields } from "./commands/execute.js";
import { gather } from "./commands/gather.js";
import { invalid } from "./errors.js";
import { Files } from "./files.js";
import { runCli } from "./link/cli.js";
import { route } from "./link/route.js";
import { settle } from "./link/settings.js";
import { type Abortable, asJson, asQuery, Transport } from "./link/transport.js";
import type { CodeOptions, CreateOptions, ForkOptions, PromoteOptions, RunOptions, StartOptions } from "./options.js";
import { Process, Processes } from "./processes.js";
import { withUpload } from "./uploads.js";
import type { Receipt } from "./wire/audit.js";
import type { CodeResult, Command, CommandEvent, ProcessInfo, Result } from "./wire/commands.js";
import type { Promotion, Review } from "./wire/files.js";
import type { PolicyFields } from "./wire/policies.js";
import type { SandboxInfo, Snapshot } from "./wire/sandboxes.js";
import type { SandboxUsage } from "./wire/usage.js";

let shared: Transport | undefined;

/** The server that the environment names at this moment. */
function fromEnvironment(): Transport {
  const settings = settle({});
  if (!shared || JSON.stringify(shared.settings) !== JSON.stringify(settings)) shared = new Transport(settings);
  return shared;
}

export class Sandbox {
  readonly id: string;
  readonly name: string | null;
  readonly files: Files;
  readonly processes: Processes;
  readonly #transport: Transport;
  readonly #path: string;
  readonly #workspace: string | null;
  #isOwned: boolean;

  /** Creates a sandbox on the server that the environment names, or else on the local one. */
  static async create(options: CreateOptions = {}): Promise<Sandbox> {
    return Sandbox.createOn(fromEnvironment(), options);
  }

  /** Finds a sandbox by its name, its id, or a unique prefix of that. It is never deleted for you. */
  static async connect(reference: string, options: Abortable = {}): Promise<Sandbox> {
    return Sandbox.connectOn(fromEnvironment(), reference, options);
  }

  /** @internal */
  static async createOn(transport: Transport, options: CreateOptions): Promise<Sandbox> {
    const request = { ...asJson(await withUpload(transport, options)), headers: { "idempotency-key": randomUUID() } };
    const info = await transport.call<SandboxInfo>("POST", "/sandboxes", { ...request, isRepeatable: true });
    return new Sandbox(transport, info, !options.reuse);
  }

  /** @internal */
  static async connectOn(transport: Transport, reference: string, options: Abortable): Promise<Sandbox> {
    return Sandbox.of(transport, await transport.call("GET", route`/sandboxes/${reference}`, asQuery(options)));
  }

  /** @internal */
  static of(transport: Transport, info: SandboxInfo): Sandbox {
    return new Sandbox(transport, info, false);
  }

  private constructor(transport: Transport, { id, name, workspace }: SandboxInfo, isOwned: boolean) {
    this.id = id;
    this.name = name;
    this.files = new Files(transport, id);
    this.processes = new Processes(transport, id);
    this.#transport = transport;
    this.#path = route`/sandboxes/${id}`;
    this.#workspace = workspace;
    this.#isOwned = isOwned;
    if (isOwned && !name) releaseAtExit({ id, workspace, settings: transport.settings });
  }

  /** @internal */
  get link(): { transport: Transport; path: string } {
    return { transport: this.#transport, path: this.#path };
  }

  /** Runs a command to its end, and gives all of its output. An exit code other than 0 is a result too. */
  run(command: Command, options: RunOptions = {}): Promise<Result> {
    return gather(options, (rest) => this.stream(command, rest));
  }

  /** Runs a command, and gives its events as they come. It starts with the loop, and leaving the loop kills it. */
  stream(command: Command, options: CommandOptions = {}): AsyncGenerator<CommandEvent, void> {
    return execute(this.#transport, `${this.#path}/exec/stream`, { ...options, ...programFields(command) });
  }

  /** Starts a command and leaves it running. With `tty`, null stands for the user's shell. */
  async start(command: Command | null, options: StartOptions = {}): Promise<Process> {
    const fields = { ...options, ...(command !== null && programFields(command)), detach: true };
    return new Process(this.#transport, await this.#post<ProcessInfo>("exec", fields));
  }

  /** Runs Python or JavaScript in an interpreter that keeps its state from call to call. */
  runCode(code: string, options: CodeOptions = {}): Promise<CodeResult> {
    const fields = { ...options, ...codeFields(code, options.files) };
    return gather(fields, (rest) => execute(this.#transport, `${this.#path}/exec/stream`, rest));
  }

  /** Describes it as it is now, without waking it. */
  info(options: Abortable = {}): Promise<SandboxInfo> {
    return this.#transport.call("GET", this.#path, asQuery(options));
  }

  pause(options: Abortable = {}): Promise<SandboxInfo> {
    return this.#post("pause", options);
  }

  resume(options: Abortable = {}): Promise<SandboxInfo> {
    return this.#post("resume", options);
  }

  /** Ends its processes and keeps its files. Any command wakes it. */
  stop(options: Abortable = {}): Promise<SandboxInfo> {
    return this.#post("stop", options);
  }

  /** New sandboxes with this one's files. They are cleaned up as created ones are. */
  async fork(options: ForkOptions = {}): Promise<[Sandbox, ...Sandbox[]]> {
    const { items } = await this.#post<{ items: SandboxInfo[] }>("fork", options);
    return items.map((info) => new Sandbox(this.#transport, info, true)) as [Sandbox, ...Sandbox[]];
  }

  snapshot(options: Abortable & { name?: string } = {}): Promise<Snapshot> {
    return this.#post("snapshots", options);
  }

  /** Replaces its files, and on some tiers its processes, with those of a snapshot, given by name or id. */
  restore(snapshot: string, options: Abortable = {}): Promise<SandboxInfo & { memory_carried: boolean }> {
    return this.#post("restore", { ...options, snapshot });
  }

  /** An archive for `sandboxes.import`. */
  async export(options: Abortable = {}): Promise<Readable> {
    return (await this.#transport.open("GET", `${this.#path}/export`, asQuery(options))).readable();
  }

  /** Makes a review of the changes to the workspace, or to `path`. With `review`, it gives that earlier one. */
  diff({ review, ...options }: Abortable & { path?: string; review?: string } = {}): Promise<Review> {
    if (review === undefined) return this.#post("reviews", options);
    return this.#transport.call("GET", this.#path + route`/reviews/${review}`, asQuery(options));
  }

  /** A review as a patch for `git apply`. */
  patch(review: string, options: Abortable = {}): Promise<Buffer> {
    const path = this.#path + route`/reviews/${review}/patch`;
    return this.#transport.send("GET", path, asQuery(options), (reply) => reply.bytes());
  }

  /** Writes a review's changes to a folder on this machine, as `stockade promote --yes` does. */
  async promote({ paths, signal, ...flags }: PromoteOptions = {}): Promise<Promotion> {
    // To the command, no paths would mean all of them.
    if (paths?.length === 0) throw invalid("`paths` is empty", "leave it out to promote every change");
    const invocation = { flags: { ...flags, yes: true, json: true }, operands: [this.id, ...(paths ?? [])], signal };
    return JSON.parse(await runCli(this.#transport.settings, "promote", invocation)) as Promotion;
  }

  /** A link to one of its ports, which needs no key until it expires. */
  url(port: number, options: Abortable & { ttl_s?: number } = {}): Promise<{ url: string; expires_at: string }> {
    return this.#post(route`ports/${port}/url`, options);
  }

  /** A TCP connection to one of its ports. */
  async dial(port: number, { signal }: Abortable = {}): Promise<Socket> {
    const request = { headers: { connection: "upgrade", upgrade: "tcp" }, signal };
    return (await this.#transport.open("GET", this.#path + route`/ports/${port}/tcp`, request)).socket;
  }

  /** Replaces its whole policy, at once. */
  setPolicy(options: PolicyFields & Abortable): Promise<SandboxInfo> {
    return this.#transport.call("PUT", `${this.#path}/policy`, asJson(options));
  }

  /** A policy, in TOML, that allows what it has reached so far. */
  async suggestPolicy(options: Abortable = {}): Promise<string> {
    const path = `${this.#path}/policy/suggestion`;
    return (await this.#transport.call<{ policy: string }>("GET", path, asQuery(options))).policy;
  }

  /** A signed JWT that names it. */
  identity(
    audience: string,
    options: Abortable & { ttl_s?: number } = {},
  ): Promise<{ token: string; expires_at: string }> {
    return this.#post("identity", { ...options, audience });
  }

  /** What it has used so far, and what that costs. It may have been deleted. */
  usage(options: Abortable = {}): Promise<SandboxUsage> {
    return this.#transport.call("GET", `${this.#path}/usage`, asQuery(options));
  }

  /** A signed account of what it has done so far. It may have been deleted. */
  receipt(options: Abortable = {}): Promise<Receipt> {
    return this.#transport.call("GET", `${this.#path}/receipt`, asQuery(options));
  }

  /** Deletes it, with any changes that were not promoted. It is no error if it is gone already. */
  async delete({ signal }: Abortable = {}): Promise<void> {
    await remove(this.#transport, this.id, signal);
    this.#disown();
  }

  /** Deletes it if this object created it. If its workspace has changes that were not promoted, it is only stopped. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#isOwned) return;
    await release(this.#transport, { id: this.id, workspace: this.#workspace });
    this.#disown();
  }

  #disown(): void {
    this.#isOwned = false;
    forget(this.id);
  }

  #post<T>(action: string, options: object): Promise<T> {
    return this.#transport.call("POST", `${this.#path}/${action}`, asJson(options));
  }
}
