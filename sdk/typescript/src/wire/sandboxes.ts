import type { Approval, PolicyFields } from "./policies.js";

export type Tier = "isolate" | "container" | "gvisor" | "microvm";
export type OnIdle = "delete" | "stop" | "pause" | "keep";

export interface Limits {
  cpus: number;
  memory_mib: number;
  disk_mib: number;
  pids: number;
}

export interface VolumeMount {
  name: string;
  path: string;
  read_only?: boolean;
}

/** A folder's files, as the server keeps them. */
export interface Upload {
  id: string;
}

export interface SandboxFields extends PolicyFields {
  /** A template, a snapshot or an image. By default `host`. */
  template?: string;
  tier?: Tier;
  /** A sandbox with a name outlives this program. */
  name?: string;
  task?: string;
  tool?: string;
  env?: Record<string, string>;
  labels?: Record<string, string>;
  limits?: Partial<Limits>;
  gpus?: number;
  ttl_s?: number;
  idle_s?: number;
  on_idle?: OnIdle;
  retention_s?: number;
  volumes?: readonly VolumeMount[];
  public_ports?: readonly number[];
  /** A folder on this machine, or an upload. The sandbox gets a copy at `/workspace`. */
  workspace?: string | Upload;
  /** Patterns for files of that folder to upload although git ignores them. */
  include?: readonly string[];
}

export interface SandboxInfo {
  id: string;
  name: string | null;
  state: "creating" | "running" | "paused" | "stopped" | "failed" | "deleted";
  tier: Tier;
  template: string;
  template_digest: string | null;
  project: string;
  task: string | null;
  workspace: string | null;
  /** Its workspace has changes that were not promoted. Only `info()` and `list()` find that out. */
  awaits_review: boolean;
  volumes: VolumeMount[];
  parent: string | null;
  disk_used_bytes: number | null;
  limits: Limits;
  unenforced: (keyof Limits)[];
  gpus: string[];
  labels: Record<string, string>;
  public_ports: number[];
  policy: string | null;
  policy_name: string | null;
  ceilings: string[];
  ttl_s: number | null;
  idle_s: number;
  on_idle: OnIdle;
  retention_s: number | null;
  created_at: string;
  expires_at: string | null;
  failure?: string;
  /** Which budget stopped it, in words. */
  budget_reached?: string;
  /** Its virtual machine is emulated, which is no security boundary. */
  emulated?: boolean;
  /** In a cluster, the worker that has it. */
  worker?: string;
  recovered?: Recovery;
}

/** The last time that its worker was lost, and its files went back to a copy. */
export interface Recovery {
  lost_at: string;
  saved_at: string;
  snapshot: string | null;
}

export interface Snapshot {
  id: string;
  name: string | null;
  sandbox: string;
  template: string;
  size_bytes: number;
  memory_carried: boolean;
  created_at: string;
}

export interface Volume {
  name: string;
  size_mib: number | null;
  used_bytes: number | null;
  sandboxes: string[];
  created_at: string;
  recovered?: Recovery;
}

/** A newer server may send other types too. */
export type Notice = { type: "approval.requested"; data: Approval } | { type: "sandbox.expiring"; data: SandboxInfo };
