// The session, and every request that the page makes.

/** @import {AuditRecord, Session} from "./types.js" */
/** @typedef {Record<string, string | number | boolean | undefined>} Query */

const STORED = "stockade.session";

export class ApiError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @param {unknown} error
 * @param {string[]} codes
 */
export const hasCode = (error, ...codes) => error instanceof ApiError && codes.includes(error.code);

/** Has the event `ended` when the server no longer takes the session. */
export const sessionEvents = new EventTarget();

/** @returns {Session | null} */
export const session = () => JSON.parse(sessionStorage.getItem(STORED) ?? "null");

/** @param {string} ticket */
export async function signIn(ticket) {
  const reply = await send("/dashboard/session", { method: "POST", body: JSON.stringify({ ticket }) });
  sessionStorage.setItem(STORED, await reply.text());
}

/**
 * @param {string} url
 * @param {RequestInit} options
 * @param {string} [token]
 */
async function send(url, options, token) {
  const headers = new Headers();
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (options.body) headers.set("Content-Type", "application/json");
  const reply = await fetch(url, {
    ...options,
    headers,
    mode: "same-origin",
    credentials: "omit",
    redirect: "error",
    cache: "no-store",
  }).catch((error) => {
    options.signal?.throwIfAborted();
    throw new ApiError(
      "unreachable",
      `The server does not answer (${error.message}). \`stockade dashboard\` starts it.`,
    );
  });
  if (reply.ok) return reply;
  // A late refusal of an earlier session says nothing about the present one.
  if (reply.status === 401 && token && token === session()?.token) {
    sessionStorage.removeItem(STORED);
    sessionEvents.dispatchEvent(new Event("ended"));
  }
  const error = (await reply.json().catch(() => null))?.error;
  if (!error) throw new ApiError("internal", `The server answered with the status ${reply.status}.`);
  throw new ApiError(error.code, `${error.message}; ${error.hint}`);
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} signal
 */
function request(path, query, signal) {
  const given = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  return send(`/api/v1${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`, { signal }, session()?.token);
}

/**
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {Query} [query]
 * @returns {Promise<any>}
 */
export const get = async (path, signal, query = {}) => (await request(path, query, signal)).json();

/**
 * Every page of a listing.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {Query} [query]
 * @returns {Promise<any[]>}
 */
export async function list(path, signal, query = {}) {
  const page = await get(path, signal, query);
  return page.next ? page.items.concat(await list(path, signal, { ...query, after: page.next })) : page.items;
}

/**
 * @param {AbortSignal} signal
 * @param {Query} query
 * @returns {Promise<AuditRecord[]>}
 */
export async function audit(signal, query) {
  const lines = (await (await request("/audit", query, signal)).text()).split("\n");
  return lines.filter(Boolean).map((line) => JSON.parse(line));
}

/**
 * The start of a text of any length.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {number} most In characters.
 */
export async function getText(path, signal, most) {
  const reader = (await request(path, {}, signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  while (reader && text.length <= most) {
    const { done, value } = await reader.read();
    if (done) break;
    text += value;
  }
  await reader?.cancel();
  return { text: text.slice(0, most), isWhole: text.length <= most };
}

/**
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function post(path, body) {
  const reply = await send(`/api/v1${path}`, { method: "POST", body: JSON.stringify(body) }, session()?.token);
  return reply.status === 204 ? null : reply.json();
}
