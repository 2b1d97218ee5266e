// Tells the user what has just happened, and what keeps going wrong.

import { byId, fill, h, refill } from "./dom.js";

const SHOWN_MS = 6000;

/** @type {Map<object, string>} */
const troubles = new Map();
let timer = 0;

/** @param {unknown} error */
export function messageOf(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.charAt(0).toUpperCase() + message.slice(1);
}

/**
 * @param {string} message
 * @param {string} [tone]
 */
export function announce(message, tone = "") {
  fill(byId("announcement"), h("p", tone, message));
  clearTimeout(timer);
  timer = setTimeout(() => fill(byId("announcement")), SHOWN_MS);
}

/**
 * Shows an error until the same `source` gives none.
 * @param {object} source
 * @param {unknown} [error]
 */
export function setTrouble(source, error) {
  if (error === undefined) troubles.delete(source);
  else troubles.set(source, messageOf(error));
  refill(byId("trouble"), ...[...new Set(troubles.values())].map((message) => h("p", "notice bad", message)));
}
