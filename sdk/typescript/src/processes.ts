import { Follower, type FollowOptions, processPath } from "./commands/follow.js";
import { gather, type ResultOptions } from "./commands/gather.js";
import type { Content } from "./link/exchange.js";
import { route } from "./link/route.js";
import { type Abortable, asJson, asQuery, type Transport } from "./link/transport.js";
import type { CommandEvent, ProcessInfo, ProcessOutput, Result, TerminalSize } from "./wire/commands.js";

export interface OutputOptions extends Abortable {
  stdout_offset?: number;
  stderr_offset?: number;
  /** The most bytes to read of each output. */
  length?: number;
  /** First waits this long for the process to end. */
  wait_s?: number;
  max_output_bytes?: number;
  raw?: boolean;
}

/** A command that runs, or ran, by itself. Aborting one of these calls leaves it running. */
export class Process {
  readonly id: string;
  readonly #transport: Transport;
  readonly #path: string;

  /** @internal */
  constructor(transport: Transport, { sandbox, process }: ProcessInfo) {
    this.id = process;
    this.#transport = transport;
    this.#path = processPath(sandbox, process);
  }

  /** Describes it, after waiting up to `wait_s` for its end. */
  info(options: Abortable & { wait_s?: number } = {}): Promise<ProcessInfo> {
    return this.#transport.call("GET", this.#path, asQuery(options));
  }

  /** Waits for its end, and gives all of its output. */
  wait(options: Abortable & ResultOptions = {}): Promise<Result> {
    return gather(options, ({ signal }) => this.stream({ signal }));
  }

  /** Its events, from the start of its output or from the offsets. */
  async *stream(options: FollowOptions = {}): AsyncGenerator<CommandEvent, void> {
    const follower = new Follower(this.#transport, options);
    yield* follower.events(await follower.attach(this.#path), () => true);
  }

  /** Its output so far, shortened for a model. */
  output(options: OutputOptions = {}): Promise<ProcessOutput> {
    return this.#transport.call("GET", `${this.#path}/output`, asQuery(options));
  }

  /** Writes to a process that has `open_stdin` or a terminal. With `close`, its input then ends. */
  write(content: Content, options: Abortable & { close?: boolean } = {}): Promise<void> {
    return this.#transport.call("POST", `${this.#path}/stdin`, { ...asQuery(options), body: content });
  }

  /** Sends a signal, by its number on Linux. The default, 9, ends every descendant too. */
  kill(number = 9, { signal }: Abortable = {}): Promise<void> {
    return this.#transport.call("POST", `${this.#path}/signal`, { json: { signal: number }, signal });
  }

  resize(options: Abortable & TerminalSize): Promise<void> {
    return this.#transport.call("POST", `${this.#path}/resize`, asJson(options));
  }
}

export class Processes {
  readonly #transport: Transport;
  readonly #sandbox: string;

  /** @internal */
  constructor(transport: Transport, sandbox: string) {
    this.#transport = transport;
    this.#sandbox = sandbox;
  }

  /** Those that run or are remembered, oldest first. */
  list(options: Abortable = {}): Promise<ProcessInfo[]> {
    return this.#transport.list(route`/sandboxes/${this.#sandbox}/processes`, asQuery(options));
  }

  /** By its id, a unique prefix of that, or the name of an interpreter's context. */
  async get(reference: string, options: Abortable = {}): Promise<Process> {
    const path = processPath(this.#sandbox, reference);
    return new Process(this.#transport, await this.#transport.call("GET", path, asQuery(options)));
  }
}
