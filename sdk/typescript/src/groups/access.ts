import { route } from "../link/route.js";
import { type Abortable, asJson, asQuery } from "../link/transport.js";
import type { Approval, Explanation, Key, NamedPolicy, PolicyFields, Secret } from "../wire/policies.js";
import { Group, type InProject } from "./group.js";

/** Give `target` or `command`, and either `sandbox` or the fields of a policy. */
export interface ExplainOptions extends PolicyFields, Abortable {
  /** A URL, or `HOST[:PORT]`. */
  target?: string;
  method?: string;
  command?: string;
  sandbox?: string;
}

export interface SecretOptions extends InProject {
  /** The only hosts that get the value. */
  hosts?: readonly string[];
  /** The variable that holds its placeholder. */
  env?: string;
  header?: string;
  query?: string;
}

export interface KeyOptions extends Partial<Omit<Key, "id" | "created_at">>, Abortable {}

export class Policies extends Group {
  list(options: InProject = {}): Promise<NamedPolicy[]> {
    return this.transport.list("/policies", asQuery(options));
  }

  get(name: string, options: InProject = {}): Promise<NamedPolicy> {
    return this.transport.call("GET", route`/policies/${name}`, asQuery(options));
  }

  /** Stores TOML under a name. Sandboxes that follow that name change at once. */
  set(name: string, policy: string, options: InProject = {}): Promise<NamedPolicy> {
    return this.transport.call("PUT", route`/policies/${name}`, { ...asQuery(options), json: { policy } });
  }

  delete(name: string, options: InProject = {}): Promise<void> {
    return this.transport.call("DELETE", route`/policies/${name}`, asQuery(options));
  }

  /** What a policy would decide, and why. */
  explain(options: ExplainOptions): Promise<Explanation> {
    return this.transport.call("POST", "/explain", { ...asJson(options), isRepeatable: true });
  }
}

export class Secrets extends Group {
  list(options: InProject = {}): Promise<Secret[]> {
    return this.transport.list("/secrets", asQuery(options));
  }

  /** With no options, it gives a secret that exists a new value. */
  set(name: string, value: string, { project, signal, ...binding }: SecretOptions = {}): Promise<Secret> {
    return this.transport.call("PUT", route`/secrets/${name}`, {
      query: { project },
      json: { ...binding, value },
      signal,
    });
  }

  delete(name: string, options: InProject = {}): Promise<void> {
    return this.transport.call("DELETE", route`/secrets/${name}`, asQuery(options));
  }
}

export class Approvals extends Group {
  /** Those that wait. */
  list(options: Abortable = {}): Promise<Approval[]> {
    return this.transport.list("/approvals", asQuery(options));
  }

  get(id: string, options: Abortable = {}): Promise<Approval> {
    return this.transport.call("GET", route`/approvals/${id}`, asQuery(options));
  }

  approve(id: string, options: Abortable & { scope?: "once" | "sandbox" } = {}): Promise<void> {
    return this.transport.call("POST", route`/approvals/${id}/approve`, asJson(options));
  }

  deny(id: string, options: Abortable = {}): Promise<void> {
    return this.transport.call("POST", route`/approvals/${id}/deny`, asQuery(options));
  }
}

/** For the administrator only. */
export class Keys extends Group {
  /** No later call shows `key` again. */
  create(options: KeyOptions = {}): Promise<Key & { key: string }> {
    return this.transport.call("POST", "/keys", asJson(options));
  }

  list(options: Abortable = {}): Promise<Key[]> {
    return this.transport.list("/keys", asQuery(options));
  }

  delete(id: string, options: Abortable = {}): Promise<void> {
    return this.transport.call("DELETE", route`/keys/${id}`, asQuery(options));
  }
}
