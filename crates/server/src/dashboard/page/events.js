// Folds audit records into the events of a timeline, and puts each into words.

import { bytes, count, duration, plural } from "./format.js";

/** @import {AuditRecord} from "./types.js" */
/** @typedef {AuditRecord & {key: string, times: number, detail: Record<string, any>}} TimelineEvent */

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
  timeout: "Expiry",
  retention: "Expiry",
  budget: "Budget",
  snapshot: "Snapshot",
  fork: "Fork",
  restore: "Restore",
};

/** @param {AuditRecord} record */
const isLookUp = ({ kind, detail }) => kind === "network" && !detail?.port;

/** @param {AuditRecord} record */
function keyOf(record) {
  const { kind, target, operation, seq, time, outcome, detail } = record;
  if (target && (kind === "exec" || kind === "process")) return `process ${target}`;
  if (isLookUp(record)) return `look-up ${time.slice(0, 19)} ${outcome} ${detail?.host}`;
  return operation ?? `record ${seq}`;
}

/**
 * An operation's two records become one event, and the end of a detached command joins its start. So do the look-ups
 * of one name in one second, since a resolver asks for each kind of address.
 * @param {AuditRecord[]} records The oldest first.
 */
export function fold(records) {
  /** @type {Map<string, TimelineEvent>} */
  const events = new Map();
  for (const record of records) {
    const key = keyOf(record);
    const earlier = events.get(key);
    // A quick command's end may be recorded before the fact that it was detached.
    const outcome = record.outcome === "detached" ? (earlier?.outcome ?? record.outcome) : record.outcome;
    const times = isLookUp(record) ? (earlier?.times ?? 0) + 1 : 1;
    events.set(key, { ...record, ...earlier, key, outcome, times, detail: { ...earlier?.detail, ...record.detail } });
  }
  return [...events.values()];
}

/** @param {TimelineEvent} event */
export const labelOf = (event) => (isLookUp(event) ? "Look-up" : (LABELS[event.kind] ?? event.kind));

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
  if (kind === "review" && detail.path) return `${plural(detail.changes, "change")} in ${detail.path}`;
  return String(detail.command ?? detail.subject ?? detail.reason ?? target ?? "");
}

/** @param {TimelineEvent} event */
export function measureOf({ detail, times }) {
  if (times > 1) return plural(times, "time");
  if (detail.duration_ms !== undefined) return duration(Math.max(detail.duration_ms, 1) / 1000);
  return detail.content ? bytes(detail.content.bytes) : "";
}

/**
 * @param {TimelineEvent} event
 * @returns {{text: string, tone: string} | null}
 */
export function verdictOf({ kind, outcome, operation }) {
  if (kind === "ask" && !outcome) return { text: "waiting", tone: "warn" };
  if (kind === "ask" && outcome === "ok") return { text: "approved", tone: "good" };
  if (!outcome) return operation ? { text: "under way", tone: "info" } : null;
  if (outcome === "ok") return null;
  if (outcome === "detached") return { text: outcome, tone: "info" };
  if (outcome === "abandoned" || outcome === "interrupted") return { text: outcome, tone: "warn" };
  return { text: outcome.replaceAll("_", " "), tone: ["exit 0", "allowed"].includes(outcome) ? "good" : "bad" };
}
