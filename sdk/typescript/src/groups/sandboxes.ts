import { forget } from "../cleanup/exit.js";
import type { Content } from "../link/exchange.js";
import { route } from "../link/route.js";
import { type Abortable, asJson, asQuery } from "../link/transport.js";
import type { CreateOptions } from "../options.js";
import { Sandbox } from "../sandbox.js";
import type { SandboxInfo, Snapshot, Volume } from "../wire/sandboxes.js";
import { Group } from "./group.js";

export interface ImportOptions extends Abortable {
  name?: string;
  /** The name of a stored policy. */
  policy?: string;
  disk_mib?: number;
}

export interface PruneOptions extends Abortable {
  ids?: readonly string[];
  older_than_s?: number;
  dry_run?: boolean;
}

export class Sandboxes extends Group {
  create(options: CreateOptions = {}): Promise<Sandbox> {
    return Sandbox.createOn(this.transport, options);
  }

  /** By its name, its id, or a unique prefix of that. It is never deleted for you. */
  connect(reference: string, options: Abortable = {}): Promise<Sandbox> {
    return Sandbox.connectOn(this.transport, reference, options);
  }

  /** All of the project's, oldest first. */
  list(options: Abortable = {}): Promise<SandboxInfo[]> {
    return this.transport.list("/sandboxes", asQuery(options));
  }

  /** Makes a stopped sandbox of what `export` gave. It is never deleted for you. */
  async import(archive: Exclude<Content, string>, options: ImportOptions = {}): Promise<Sandbox> {
    const request = { ...asQuery(options), body: archive };
    return Sandbox.of(this.transport, await this.transport.call("POST", "/imports", request));
  }

  /** Deletes stopped and failed sandboxes, named ones too, unless they await review. Gives those that went. */
  async prune(options: PruneOptions = {}): Promise<SandboxInfo[]> {
    const { items } = await this.transport.call<{ items: SandboxInfo[] }>("POST", "/prune", asJson(options));
    if (!options.dry_run) for (const { id } of items) forget(id);
    return items;
  }
}

export class Snapshots extends Group {
  list(options: Abortable = {}): Promise<Snapshot[]> {
    return this.transport.list("/snapshots", asQuery(options));
  }

  delete(reference: string, options: Abortable = {}): Promise<void> {
    return this.transport.call("DELETE", route`/snapshots/${reference}`, asQuery(options));
  }
}

export class Volumes extends Group {
  create(name: string, options: Abortable & { size_mib?: number } = {}): Promise<Volume> {
    return this.transport.call("POST", "/volumes", asJson({ ...options, name }));
  }

  list(options: Abortable = {}): Promise<Volume[]> {
    return this.transport.list("/volumes", asQuery(options));
  }

  delete(name: string, options: Abortable = {}): Promise<void> {
    return this.transport.call("DELETE", route`/volumes/${name}`, asQuery(options));
  }
}
