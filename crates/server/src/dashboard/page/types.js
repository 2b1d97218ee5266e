// The parts of the API's replies that the page reads. `crates/api` defines them.

/**
 * @typedef {{token: string, project: string, actor: string, may_approve: boolean}} Session
 * @typedef {{cpus: number, memory_mib: number, disk_mib: number, pids: number}} Limits
 * @typedef {{input: number, cache_read: number, cache_write: number, output: number}} Tokens
 */

/**
 * @typedef {object} Usage
 * @property {number} running_s
 * @property {number} cpu_active_s
 * @property {number} memory_used_gib_s
 * @property {number} sent_bytes
 * @property {number} received_bytes
 * @property {number} commands
 * @property {Record<string, Tokens>} tokens
 */

/**
 * @typedef {object} SandboxUsage
 * @property {string} sandbox
 * @property {string | null} name
 * @property {string} state
 * @property {string} template
 * @property {string | null} task
 * @property {Limits} limits
 * @property {string} created_at
 * @property {Usage} usage
 * @property {number | null} cost_usd
 * @property {boolean} self_reported
 * @property {number[]} recent_cpus
 * @property {number[]} recent_memory_mib
 */

/**
 * @typedef {object} Sandbox
 * @property {string} id
 * @property {string} tier
 * @property {string | null} workspace
 * @property {boolean} awaits_review
 * @property {{name: string, path: string}[]} volumes
 * @property {string | null} parent
 * @property {number | null} disk_used_bytes
 * @property {Limits} limits
 * @property {string[]} unenforced
 * @property {Record<string, string>} labels
 * @property {string | null} policy
 * @property {string | null} expires_at
 * @property {string} [failure]
 * @property {string} [budget_reached]
 */

/**
 * @typedef {object} AuditRecord
 * @property {number} seq
 * @property {string} time
 * @property {string} kind
 * @property {string} actor
 * @property {string} [operation]
 * @property {string} [target]
 * @property {string} [outcome]
 * @property {Record<string, any>} [detail]
 */

/** @typedef {{state: string, stdout: string, stderr: string, truncated?: number}} ProcessOutput */

/**
 * @typedef {{size_bytes: number, text?: string, data?: string}} Payload
 * @typedef {{type: "request", method: string, url: string, headers: [string, string][], body: Payload,
 *   secrets: string[]}} HeldRequest
 * @typedef {{type: "connection", host: string, port: number}} HeldConnection
 * @typedef {{type: "command", command: string, cwd: string | null, user: string | null, env: Record<string, string>,
 *   stdin: Payload, open_stdin: boolean}} HeldCommand
 * @typedef {{type: "promotion", review: string, count: number, paths: string[], released: string[],
 *   commit: string | null}} HeldPromotion
 */

/**
 * @typedef {object} Approval
 * @property {string} id
 * @property {string} project
 * @property {string} sandbox
 * @property {string} rule
 * @property {HeldRequest | HeldConnection | HeldCommand | HeldPromotion} subject
 * @property {string} covers
 * @property {string} expires_at
 */

/**
 * @typedef {{mode: string, size_bytes: number, sha256: string}} FileVersion
 * @typedef {{path: string, raw_path?: string, old: FileVersion | null, new: FileVersion | null, held?: string,
 *   promoted?: string}} ChangedFile
 * @typedef {{hash: string, sandbox: string, path: string, changes: ChangedFile[],
 *   commits: {id: string, names: string[]}[], outdated: boolean, promoted: boolean, created_at: string}} Review
 */

/**
 * @typedef {object} CostGroup
 * @property {string | null} key
 * @property {number} sandboxes
 * @property {number} tasks
 * @property {number} completed_tasks
 * @property {number} failed_tasks
 * @property {Usage} usage
 * @property {number} compute_usd
 * @property {number} tokens_usd
 * @property {number} outside_usd
 * @property {number} total_usd
 * @property {number | null} per_completed_task_usd
 * @property {Record<string, number>} elsewhere_usd
 */

/**
 * @typedef {{groups: CostGroup[], total: CostGroup, has_rates: boolean, unpriced_models: string[],
 *   compared_on: string | null}} CostReport
 * @typedef {"spend_usd" | "tokens" | "commands" | "sandboxes"} Budgeted
 * @typedef {{project: string, scope: string, name: string, set_by: string, limits: Record<Budgeted, number | null>,
 *   used: Record<Budgeted, number>, reached: string | null}} Budget
 */

/**
 * @typedef {{name: string, digest: string, origin: string, image: string | null, size_bytes: number,
 *   settings: {start?: string, pool?: number}, used_at: string}} Template
 * @typedef {{id: string, name: string | null, sandbox: string, template: string, size_bytes: number,
 *   created_at: string}} Snapshot
 * @typedef {{name: string, size_mib: number | null, used_bytes: number | null, sandboxes: string[],
 *   created_at: string}} Volume
 */

export {};
