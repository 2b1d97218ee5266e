export { Client } from "./client.js";
export {
  CapacityError,
  CommandError,
  ConflictError,
  InvalidRequestError,
  NotFoundError,
  PermissionDeniedError,
  StockadeError,
  UnreachableError,
} from "./errors.js";
export { Sandbox } from "./sandbox.js";
export { Tools } from "./tools/tools.js";

export type { ClientOptions } from "./link/settings.js";
export type { AuditOptions, CodeOptions, CostOptions, CreateOptions, RunOptions, StartOptions } from "./options.js";
export type { Process } from "./processes.js";
export type { ToolName, ToolResult } from "./tools/tools.js";
export type { AuditRecord, Receipt } from "./wire/audit.js";
export type { CodeResult, CommandEvent, ProcessInfo, Result } from "./wire/commands.js";
export type { FileChange, FileEntry, Promotion, Review } from "./wire/files.js";
export type { Approval, Key, Secret } from "./wire/policies.js";
export type { Notice, Recovery, SandboxInfo, Snapshot, Upload, Volume } from "./wire/sandboxes.js";
export type { Template, TemplateEvent } from "./wire/templates.js";
export type { Budget, CostReport, FinishedTask, SandboxUsage, Usage } from "./wire/usage.js";
