// The changed files of a review, each with its lines.

import { h } from "./dom.js";
import { bytes } from "./format.js";
import { appendInStretches, badge, block } from "./parts.js";
import { keyOf, linesOf } from "./patch.js";

/** @import {Line} from "./patch.js" */
/** @import {ChangedFile} from "./types.js" */

const FILES = 100;
const LINES = 300;
const LINE_LENGTH = 1000;
/** Files start open until this many lines are shown. */
const OPEN_LINES = 1000;

const SIGNS = { added: "+", removed: "−", same: "", note: "" };
/** @type {Record<string, string>} */
const MODES = { 100644: "file", 100755: "executable", 120000: "symlink" };

/** @param {Line} line */
function row(line) {
  const numbers = [line.old, line.new].map((number) => h("span", "at", number?.toString()));
  return h("div", line.kind, ...numbers, h("span", "sign", SIGNS[line.kind]), block(line.text, LINE_LENGTH));
}

/** @param {ChangedFile} change */
function marks({ old, new: now, held, promoted }) {
  const [from, to] = [old, now].map((version) => version && MODES[version.mode]);
  return [
    from && to && from !== to && badge(`${from} to ${to}`, "warn"),
    !from && to && to !== "file" && badge(to),
    held && badge(`held back: ${held}`, "warn"),
    promoted === (now ? `${now.mode} ${now.sha256}` : "deleted") && badge("promoted", "good"),
    h("span", "muted small", [old, now].flatMap((version) => (version ? bytes(version.size_bytes) : [])).join(" → ")),
  ];
}

/**
 * Why a change has no lines.
 * @param {ChangedFile} change
 * @param {boolean} isInPatch
 */
function excuse({ path, old, new: now }, isInPatch) {
  if (path.toLowerCase().split("/").includes(".git")) return "No patch has the content of git's own files.";
  if (isInPatch || old?.sha256 === now?.sha256) return "No line differs.";
  return "The patch is too long for the page to have this file. `stockade diff --patch` has it.";
}

/**
 * @param {ChangedFile[]} changes
 * @param {Map<string, string[]>} parts
 */
export function diff(changes, parts) {
  let opened = 0;

  /** @param {ChangedFile} change */
  function file(change) {
    const own = parts.get(keyOf(change));
    const kind = !change.old
      ? badge("added", "good")
      : !change.new
        ? badge("deleted", "bad")
        : badge("changed", "info");
    const element = h(
      "details",
      "card flush file",
      h("summary", "", kind, h("code", "", change.path), ...marks(change)),
    );
    const body = h("div", "lines");
    const open = () => {
      if (body.parentNode) return;
      const lines = own?.flatMap(linesOf) ?? [];
      if (lines.length === 0) lines.push({ kind: "note", text: excuse(change, Boolean(own)) });
      opened += appendInStretches(body, lines, LINES, "line", row).length;
      element.append(body);
      element.open = true;
    };
    element.addEventListener("toggle", open, { once: true });
    if (opened < OPEN_LINES) open();
    return element;
  }

  const element = h("div", "stack");
  appendInStretches(element, changes, FILES, "file", file);
  return element;
}
