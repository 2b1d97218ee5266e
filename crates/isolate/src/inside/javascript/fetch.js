// `fetch`, by way of the server. One request is made at a time, and its response comes whole.

const MAX_REDIRECTS = 20;

/**
 * @param {Uint8Array} bytes
 * @param {number} from
 * @returns {[string, number]} The line that starts there, and where the next does.
 */
function lineAt(bytes, from) {
  const end = bytes.indexOf(10, from);
  if (end < 0) throw new TypeError("fetch failed: the response was cut short");
  return [decoder.decode(bytes.subarray(from, end)).trimEnd(), end + 1];
}

/** @param {Uint8Array} bytes */
function unchunk(bytes) {
  const parts = [];
  for (let at = 0; ; ) {
    const [line, start] = lineAt(bytes, at);
    const size = parseInt(line, 16);
    if (!size) return joinBytes(parts);
    parts.push(bytes.subarray(start, start + size));
    at = start + size + 2;
  }
}

class Reply {
  #body;

  /**
   * @param {URL} url
   * @param {string} method
   * @param {Uint8Array} bytes
   */
  constructor(url, method, bytes) {
    let [line, at] = lineAt(bytes, 0);
    const [, status, ...words] = line.split(" ");
    this.url = url.href;
    this.status = Number(status);
    this.statusText = words.join(" ");
    this.ok = this.status >= 200 && this.status < 300;
    this.redirected = false;
    this.headers = new Headers();
    while (([line, at] = lineAt(bytes, at))[0]) {
      const colon = line.indexOf(":");
      this.headers.append(line.slice(0, colon), line.slice(colon + 1).trim());
    }
    const hasBody = method !== "HEAD" && this.status !== 204 && this.status !== 304;
    const isChunked = hasBody && this.headers.has("transfer-encoding");
    this.#body = isChunked ? unchunk(bytes.subarray(at)) : bytes.slice(at);
    if (hasBody && this.#body.length < Number(this.headers.get("content-length"))) {
      throw new TypeError("fetch failed: the response was cut short");
    }
  }

  async bytes() {
    return this.#body;
  }

  async arrayBuffer() {
    return this.#body.buffer;
  }

  async text() {
    return new TextDecoder().decode(this.#body);
  }

  async json() {
    return parse(await this.text());
  }
}

/**
 * @param {URL} url
 * @param {string} method
 * @param {Headers} headers
 * @param {Uint8Array} [body]
 */
function exchange(url, method, headers, body) {
  const tls = url.protocol === "https:";
  if (!tls && url.protocol !== "http:") throw new TypeError(`fetch failed: ${url} is not HTTP`);
  if (!/^[A-Z]+$/.test(method)) throw new TypeError(`fetch failed: ${quote(method)} is no method`);
  const fields = { accept: "*/*", "user-agent": "stockade", ...Object.fromEntries(headers) };
  Object.assign(fields, { host: url.host }, body && { "content-length": body.length });
  const lines = Object.entries(fields).map(([name, value]) => `${name}: ${value}\r\n`);
  const head = `${method} ${url.pathname}${url.search} HTTP/1.1\r\n${lines.join("")}\r\n`;
  const port = Number(url.port || (tls ? 443 : 80));
  const where = stringify({ fetch: { host: url.hostname, port, tls } });
  let response;
  try {
    response = ask("fetch", where, joinBytes([toBytes(head), toBytes(body ?? "")]));
  } catch (cause) {
    throw new TypeError(`fetch failed: ${/** @type {Error} */ (cause).message}`, { cause });
  }
  return new Reply(url, method, response);
}

/**
 * @param {string | URL} address
 * @param {RequestInit} options
 */
async function request(address, options = {}) {
  let [url, method] = [new URL(String(address)), (options.method ?? "GET").toUpperCase()];
  let body = (options.body ?? null) === null ? undefined : toBytes(options.body);
  const headers = new Headers(options.headers);
  if (!headers.has("content-type")) {
    if (typeof options.body === "string") headers.set("content-type", "text/plain;charset=UTF-8");
    if (options.body instanceof URLSearchParams) {
      headers.set("content-type", "application/x-www-form-urlencoded;charset=UTF-8");
    }
  }
  for (let count = 0; count <= MAX_REDIRECTS; count++) {
    const reply = Object.assign(exchange(url, method, headers, body), { redirected: count > 0 });
    const location = [301, 302, 303, 307, 308].includes(reply.status) && reply.headers.get("location");
    if (!location || options.redirect === "manual") return reply;
    if (options.redirect === "error") break;
    const next = new URL(location, url.href);
    if (next.origin !== url.origin) ["authorization", "cookie"].forEach((it) => headers.delete(it));
    if (reply.status === 303 ? method !== "HEAD" : reply.status < 303 && method === "POST") {
      [method, body] = ["GET", undefined];
      headers.delete("content-type");
    }
    url = next;
  }
  throw new TypeError("fetch failed: too many redirects");
}
