// Numbers and times as text.

/** @import {Usage} from "./types.js" */

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const DOLLARS = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const CENTS = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumSignificantDigits: 2 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const MOMENT = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** @param {number} value */
export const cores = (value) => value.toFixed(2);

/**
 * @param {number} value
 * @param {string} one
 * @param {string} [many]
 */
export const plural = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;

/** @param {number} value */
export function usd(value) {
  if (value === 0 || value >= 0.1) return DOLLARS.format(value);
  return value < 0.0001 ? "<$0.0001" : CENTS.format(value).replace(/\.\d$/, "$&0");
}

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${SHORT.format(value / 1024 ** power)} ${units[power]}`;
}

/** @param {number} value */
export const mib = (value) => bytes(value * 2 ** 20);

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${SHORT.format(seconds)} s`;
  return seconds < 7200 ? `${SHORT.format(seconds / 60)} min` : `${SHORT.format(seconds / 3600)} h`;
}

/** @param {number} seconds */
function roughly(seconds) {
  if (seconds < 60) return `${Math.max(Math.floor(seconds), 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** @param {string} time */
export const ago = (time) => `${roughly((Date.now() - Date.parse(time)) / 1000)} ago`;

/** @param {string} time */
export const within = (time) => `in ${roughly((Date.parse(time) - Date.now()) / 1000)}`;

/** @param {string} time */
export const clock = (time) => CLOCK.format(Date.parse(time));

/** @param {string} time */
export const moment = (time) => MOMENT.format(Date.parse(time));

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {Usage} usage */
export const allTokens = (usage) =>
  sum(Object.values(usage.tokens).map((it) => it.input + it.cache_read + it.cache_write + it.output));
