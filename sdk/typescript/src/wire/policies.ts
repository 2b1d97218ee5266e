export interface PolicyFields {
  /** The name of a stored policy, or TOML. */
  policy?: string;
  /** Each `HOST[:PORT]` or `@GROUP`. */
  allow?: readonly string[];
  secrets?: readonly string[];
}

export interface NamedPolicy {
  name: string;
  policy: string;
  updated_at: string;
}

export interface Explanation {
  action: "allow" | "ask" | "deny";
  reason: string;
  inspected: boolean;
  secrets: string[];
  allow: string | null;
  rule: string | null;
}

export interface Secret {
  name: string;
  hosts: string[];
  env: string | null;
  header: string | null;
  query: string | null;
  placeholder: string;
  updated_at: string;
}

/** In `text` if it is UTF-8, or else in `data` as base64. Past 64 KiB, only `approvals.get` gives either. */
interface Payload {
  size_bytes: number;
  text?: string;
  data?: string;
}

type Subject =
  | { type: "request"; method: string; url: string; headers: [string, string][]; body: Payload; secrets: string[] }
  | { type: "connection"; host: string; port: number }
  | {
      type: "command";
      command: string;
      cwd: string | null;
      user: string | null;
      env: Record<string, string>;
      stdin: Payload;
      open_stdin: boolean;
    }
  | { type: "promotion"; review: string; count: number; paths: string[]; released: string[]; commit: string | null };

export interface Approval {
  id: string;
  project: string;
  sandbox: string;
  rule: string;
  subject: Subject;
  /** What an approval with the scope `sandbox` lets through from then on. */
  covers: string;
  created_at: string;
  expires_at: string;
}

export interface Key {
  id: string;
  name: string | null;
  project: string;
  allow_host_template: boolean;
  allow_approve: boolean;
  allow_set_secrets: boolean;
  allow_set_templates: boolean;
  allow_gpu: boolean;
  default_policy: string;
  ceiling: string;
  quotas: Partial<Record<"sandboxes" | "cpus" | "memory_mib" | "disk_mib", number | null>>;
  created_at: string;
}
