// Folds audit records into the events of a timeline, and puts each into words.

import { bytes, count, duration } from "./format.js";

/** @import {AuditRecord} from "./types.js" */
/** @typedef {AuditRecord & {key: string, detail: Record<string, any>}} TimelineEvent */

export const COMMANDS = ["exec", "code", "process"];
export const NETWORK = ["network", "network_summary"];
export const FILES = [
  "read_file",
  "write_file",
  "read_archive",
  "write_archive",
  "edit_file",
  "remove_file",
  "move_file",
];

/** @type {Record<string, string>} */
export const LABELS = {
  exec: "Command",
  code: "Code",
  process: "Command",
  network: "Network",
  network_summary: "Network",
  read_file: "Read",
  write_file: "Write",
  read_archive: "Download",
  write_archive: "Upload",
  edit_file: "Edit",
  remove_file: "Remove",
  move_file: "Move",
  create: "Create",
  ask: "Ask",
  approve: "Approve",
  deny: "Deny",
  review: "Review",
  promote: "Promote",
  promoted: "Promoted",
  apply_policy: "Policy",
  pause: "Pause",
  resume: "Resume",
  stop: "Stop",
  delete: "Delete",
  idle: "Idle",
  ttl: "Expiry",
  budget: "Budget",
  snapshot: "Snapshot",
  fork: "Fork",
  restore: "Restore",
};

/**
 * An operation's two records become one event, and the end of a detached command joins its start.
 * @param {AuditRecord[]} records The oldest first.
 */
export function fold(records) {
  /** @type {Map<string, TimelineEvent>} */
  const events = new Map();
  for (const record of records) {
    const isOfProcess = record.target && (record.kind === "exec" || record.kind === "process");
    const key = isOfProcess ? `process ${record.target}` : (record.operation ?? `record ${record.seq}`);
    const earlier = events.get(key);
    // A quick command's end may be recorded before the fact that it was detached.
    const outcome = record.outcome === "detached" ? (earlier?.outcome ?? record.outcome) : record.outcome;
    events.set(key, { ...record, ...earlier, key, outcome, detail: { ...earlier?.detail, ...record.detail } });
  }
  return [...events.values()];
}

/**
 * @param {TimelineEvent} event
 * @returns {string}
 */
export function subjectOf({ kind, target, detail }) {
  if (kind === "network") {
    const port = detail.port && ![80, 443].includes(detail.port) ? `:${detail.port}` : "";
    return `${detail.method ? `${detail.method} ` : ""}${detail.host}${port}${detail.path ?? ""}`;
  }
  if (kind === "network_summary")
    return `${count(detail.allowed ?? 0)} more allowed, ${count(detail.refused ?? 0)} more refused`;
  return String(detail.command ?? detail.subject ?? detail.reason ?? target ?? "");
}

/** @param {TimelineEvent} event */
export function measureOf({ detail }) {
  if (detail.duration_ms !== undefined) return duration(Math.max(detail.duration_ms, 1) / 1000);
  return detail.content ? bytes(detail.content.bytes) : "";
}

/**
 * @param {TimelineEvent} event
 * @returns {{text: string, tone: string} | null}
 */
export function verdictOf({ outcome, operation }) {
  if (!outcome) return operation ? { text: "under way", tone: "info" } : null;
  if (outcome === "ok") return null;
  if (outcome === "detached") return { text: outcome, tone: "info" };
  if (outcome === "abandoned" || outcome === "interrupted") return { text: outcome, tone: "warn" };
  return { text: outcome, tone: outcome === "exit 0" || outcome === "allowed" ? "good" : "bad" };
}
