import { route } from "../link/route.js";
import { type Abortable, asJson, asQuery } from "../link/transport.js";
import type { Receipt } from "../wire/audit.js";
import type { Budget, BudgetUse, FinishedTask } from "../wire/usage.js";
import { Group, type InProject } from "./group.js";

export interface FinishOptions extends Abortable {
  /** What the task cost beside its sandboxes, such as model calls made outside them. */
  outside_usd?: number;
}

export interface BudgetOptions extends Partial<BudgetUse>, InProject {}

/** A task is all the sandboxes that were created with its name as `task`. */
export class Tasks extends Group {
  /** Says how it ended. A later call replaces that. */
  finish(name: string, outcome: FinishedTask["outcome"], options: FinishOptions = {}): Promise<FinishedTask> {
    return this.transport.call("POST", route`/tasks/${name}/finish`, asJson({ ...options, outcome }));
  }

  /** A signed account of what its sandboxes did, deleted ones too. */
  receipt(name: string, options: Abortable = {}): Promise<Receipt> {
    return this.transport.call("GET", route`/tasks/${name}/receipt`, asQuery(options));
  }
}

export class Budgets extends Group {
  list(options: Abortable = {}): Promise<Budget[]> {
    return this.transport.list("/budgets", asQuery(options));
  }

  /** A limit that is left out does not apply. `spend_usd` needs a server with a rate card. */
  set(scope: Budget["scope"], name: string, { project, ...limits }: BudgetOptions): Promise<Budget> {
    return this.transport.call("PUT", route`/budgets/${scope}/${name}`, { ...asJson(limits), query: { project } });
  }

  delete(scope: Budget["scope"], name: string, options: InProject = {}): Promise<void> {
    return this.transport.call("DELETE", route`/budgets/${scope}/${name}`, asQuery(options));
  }
}
