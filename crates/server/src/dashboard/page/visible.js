// Turns text that anyone may have written into nodes that hide nothing.

/** Controls, bidi and other format characters, what draws as nothing, and what looks like a space and is none. */
const HIDDEN = /[\p{Cc}\p{Cf}\p{Cs}\p{Default_Ignorable_Code_Point}\u2800]|(?! )\p{Z}/gu;
const SHORT = new Map([
  ["\n", "\\n"],
  ["\r", "\\r"],
  ["\t", "\\t"],
]);
/** Past this many in one text, escapes are plain text, so that no text can make many elements. */
const MOST_MARKS = 40;

/** @param {string} character */
function escapeOf(character) {
  const code = character.codePointAt(0) ?? 0;
  const digits = code.toString(16);
  return SHORT.get(character) ?? (code < 0x80 ? `\\x${digits.padStart(2, "0")}` : `\\u{${digits}}`);
}

/**
 * @param {string} text
 * @param {string} [kept] Characters to leave as they are.
 */
export const escaped = (text, kept = "") => text.replace(HIDDEN, (it) => (kept.includes(it) ? it : escapeOf(it)));

/**
 * @param {string} text
 * @param {string} [kept] Characters to leave as they are.
 * @returns {(Node | string)[]}
 */
export function visible(text, kept = "") {
  const pieces = [];
  let from = 0;
  for (const { 0: character, index } of text.matchAll(HIDDEN)) {
    if (kept.includes(character)) continue;
    if (pieces.length === 2 * MOST_MARKS) break;
    const mark = document.createElement("span");
    mark.className = "escape";
    mark.textContent = escapeOf(character);
    pieces.push(text.slice(from, index), mark);
    from = index + character.length;
  }
  return [...pieces, escaped(text.slice(from), kept)];
}
