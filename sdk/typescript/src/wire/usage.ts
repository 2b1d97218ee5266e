import type { SandboxInfo } from "./sandboxes.js";

/** No token is in two of these. */
export interface Tokens {
  input: number;
  cache_read: number;
  cache_write: number;
  output: number;
  estimated_replies: number;
}

export interface Usage {
  creating_s: number;
  running_s: number;
  paused_s: number;
  stopped_s: number;
  cpu_active_s: number;
  cpu_provisioned_s: number;
  memory_used_gib_s: number;
  memory_provisioned_gib_s: number;
  disk_gib_s: number;
  snapshot_gib_s: number;
  gpu_s: number;
  sent_bytes: number;
  received_bytes: number;
  commands: number;
  /** By model. */
  tokens: Record<string, Tokens>;
}

export interface SandboxUsage
  extends Pick<SandboxInfo, "name" | "state" | "template" | "task" | "limits" | "created_at"> {
  sandbox: string;
  usage: Usage;
  /** Null on a server without a rate card. */
  cost_usd: number | null;
  /** Its CPU time and used memory are what the sandbox itself says. */
  self_reported: boolean;
  recent_cpus: number[];
  recent_memory_mib: number[];
}

export interface CostGroup {
  /** Null for the total, and for sandboxes that have no such task or label. */
  key: string | null;
  sandboxes: number;
  tasks: number;
  completed_tasks: number;
  failed_tasks: number;
  usage: Usage;
  compute_usd: number;
  tokens_usd: number;
  outside_usd: number;
  total_usd: number;
  /** What all tasks cost, failed and unfinished ones too, over those completed. */
  per_completed_task_usd: number | null;
  sandboxes_per_task: number | null;
  /** With `compare`: what stands for `compute_usd` on each hosted service. */
  elsewhere_usd: Record<string, number>;
}

export interface CostReport {
  by: string;
  groups: CostGroup[];
  total: CostGroup;
  has_rates: boolean;
  /** Their tokens are left out of the cost. */
  unpriced_models: string[];
  compared_on: string | null;
}

export interface FinishedTask {
  name: string;
  project: string;
  outcome: "pass" | "fail";
  outside_usd: number;
  finished_at: string;
}

export interface BudgetUse {
  spend_usd: number;
  tokens: number;
  commands: number;
  /** Those that are not stopped, at one time. */
  sandboxes: number;
}

export interface Budget {
  project: string;
  scope: "sandbox" | "task" | "project";
  /** The sandbox's id, or the task's or the project's name. */
  name: string;
  set_by: string;
  limits: Record<keyof BudgetUse, number | null>;
  used: BudgetUse;
  /** Which limit is reached, in words. */
  reached: string | null;
}
