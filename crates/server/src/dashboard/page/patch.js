// Reads a patch in git's form. A path is compared as a string of bytes, since it need not be UTF-8.

/** @import {ChangedFile} from "./types.js" */
/** @typedef {{kind: "added" | "removed" | "same" | "note", old?: number, new?: number, text: string}} Line */

const START = "diff --git ";

/**
 * @param {string} text
 * @param {RegExp} escape Its group has a byte's digits.
 * @param {number} base
 */
const unescaped = (text, escape, base) =>
  text.replace(escape, (_, digits) => String.fromCharCode(parseInt(digits, base)));

/**
 * The key of a change in what `splitPatch` gives.
 * @param {ChangedFile} change
 */
export function keyOf({ path, raw_path }) {
  if (raw_path) return unescaped(raw_path, /%([0-9a-f]{2})/gi, 16);
  return Array.from(new TextEncoder().encode(path), (byte) => String.fromCharCode(byte)).join("");
}

/**
 * The parts of a patch for each path. A file that became a symlink has two. No line of a file can pass for the start
 * of a part, since each has a sign before it.
 * @param {string} patch
 * @param {boolean} isWhole If not, the last path is left out, as it may be cut short.
 */
export function splitPatch(patch, isWhole) {
  /** @type {Map<string, string[]>} */
  const parts = new Map();
  let key = "";
  for (const part of `\n${patch}`.split(`\n${START}`).slice(1)) {
    // Both names are the same but for `a/` and `b/`.
    const name = part.slice(0, part.indexOf("\n") >> 1);
    key = name.startsWith('"') ? unescaped(name.slice(3, -1), /\\([0-7]{3})/g, 8) : name.slice(2);
    parts.set(key, [...(parts.get(key) ?? []), part]);
  }
  if (!isWhole) parts.delete(key);
  return parts;
}

/**
 * @param {string} part
 * @returns {Line[]}
 */
export function linesOf(part) {
  /** @type {Line[]} */
  const lines = [];
  let [old, now, isInHunk] = [0, 0, false];
  for (const line of part.split("\n")) {
    const [hunk, text] = [/^@@ -(\d+)\S* \+(\d+)/.exec(line), line.slice(1)];
    if (hunk) [old, now, isInHunk] = [Number(hunk[1]), Number(hunk[2]), true];
    if (line === "GIT binary patch") return [{ kind: "note", text: "Binary content" }];
    if (!isInHunk || line === "") continue;
    if (line[0] === "+") lines.push({ kind: "added", new: now++, text });
    else if (line[0] === "-") lines.push({ kind: "removed", old: old++, text });
    else if (line[0] === " ") lines.push({ kind: "same", old: old++, new: now++, text });
    else lines.push({ kind: "note", text: line });
  }
  return lines;
}
