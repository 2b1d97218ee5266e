import { codeFields, execute, programFields } from "./commands/execute.js";
import { gather } from "./commands/gather.js";
import { lost } from "./errors.js";
import { Approvals, Keys, Policies, Secrets } from "./groups/access.js";
import { Sandboxes, Snapshots, Volumes } from "./groups/sandboxes.js";
import { Templates } from "./groups/templates.js";
import { Budgets, Tasks } from "./groups/usage.js";
import { type Content, holdErrors } from "./link/exchange.js";
import { type ClientOptions, settle } from "./link/settings.js";
import { type Abortable, asQuery, Transport } from "./link/transport.js";
import type { AuditOptions, CodeOptions, CostOptions, RunOptions } from "./options.js";
import { type ArchiveOptions, type FolderOptions, uploadArchive, uploadFolder, withUpload } from "./uploads.js";
import type { AuditRecord } from "./wire/audit.js";
import type { CodeResult, Command, Result } from "./wire/commands.js";
import type { Notice, SandboxFields, Upload } from "./wire/sandboxes.js";
import type { CostReport } from "./wire/usage.js";

/** One server. Nothing is connected or started before the first call. */
export class Client {
  readonly sandboxes: Sandboxes;
  readonly templates: Templates;
  readonly snapshots: Snapshots;
  readonly volumes: Volumes;
  readonly policies: Policies;
  readonly secrets: Secrets;
  readonly approvals: Approvals;
  readonly keys: Keys;
  readonly tasks: Tasks;
  readonly budgets: Budgets;
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    const transport = (this.#transport = new Transport(settle(options)));
    this.sandboxes = new Sandboxes(transport);
    this.templates = new Templates(transport);
    this.snapshots = new Snapshots(transport);
    this.volumes = new Volumes(transport);
    this.policies = new Policies(transport);
    this.secrets = new Secrets(transport);
    this.approvals = new Approvals(transport);
    this.keys = new Keys(transport);
    this.tasks = new Tasks(transport);
    this.budgets = new Budgets(transport);
  }

  /** Runs a command in a sandbox of its own, which is then deleted with all its changes. */
  async run(command: Command, options: SandboxFields & RunOptions = {}): Promise<Result> {
    holdErrors(options.stdin);
    const fields = { ...(await withUpload(this.#transport, options)), ...programFields(command) };
    return gather(fields, (rest) => execute(this.#transport, "/run/stream", rest));
  }

  /** Runs Python or JavaScript in a new isolate. With a `tier`, template or workspace, in a new sandbox. */
  async runCode(code: string, options: SandboxFields & Omit<CodeOptions, "context"> = {}): Promise<CodeResult> {
    const fields = { ...(await withUpload(this.#transport, options)), ...codeFields(code, options.files) };
    return gather(fields, (rest) => execute(this.#transport, "/run/stream", rest));
  }

  /** Uploads a folder without what git ignores, for use as a `workspace` or a build's `context`. */
  upload(folder: string, options?: FolderOptions): Promise<Upload>;
  /** The same with a tar archive, of which nothing is left out. */
  upload(archive: Exclude<Content, string>, options?: ArchiveOptions): Promise<Upload>;
  upload(source: Content, options: FolderOptions | ArchiveOptions = {}): Promise<Upload> {
    if (typeof source === "string") return uploadFolder(this.#transport, source, options);
    return uploadArchive(this.#transport, source, options);
  }

  /** Approvals that wait and sandboxes about to expire: those that there are, then each new one. */
  async *events(options: Abortable = {}): AsyncGenerator<Notice, void> {
    yield* (await this.#transport.open("GET", "/events", asQuery(options))).lines<Notice>();
    throw lost("the server ended the stream of events");
  }

  /** The audit log's records that match, oldest first. */
  async *audit(options: AuditOptions = {}): AsyncGenerator<AuditRecord, void> {
    yield* (await this.#transport.open("GET", "/audit", asQuery(options))).lines<AuditRecord>();
    if (options.follow) throw lost("the server ended the stream of records");
  }

  /** What usage has cost, in groups and in total. */
  cost(options: CostOptions = {}): Promise<CostReport> {
    return this.#transport.call("GET", "/cost", asQuery(options));
  }

  /** Closes its connections, which fails the calls in hand and all later ones. A program can end without this. */
  close(): void {
    this.#transport.close();
  }
}
