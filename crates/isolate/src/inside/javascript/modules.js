// The little of Node that an isolate has: `Buffer`, `process`, and parts of `fs`, `path` and `util`.

const call = { cwd: "/", env: /** @type {Record<string, string>} */ ({}) };

class Bytes extends Uint8Array {
  /**
   * @param {any} data
   * @param {any} [encoding]
   */
  static from(data, encoding) {
    if (typeof data !== "string") return new Bytes(data);
    if (encoding === "base64" || encoding === "base64url") {
      return new Bytes(Uint8Array.fromBase64(data.replaceAll("-", "+").replaceAll("_", "/")));
    }
    if (encoding === "hex") return new Bytes(Uint8Array.fromHex(data));
    return new Bytes(requireUtf8(encoding) && toBytes(data));
  }

  static alloc(/** @type {number} */ size, fill = 0) {
    if (typeof fill !== "number") throw lacking("filling with text");
    return new Bytes(size).fill(fill);
  }

  static concat = (/** @type {Uint8Array[]} */ parts) => new Bytes(joinBytes(parts));
  static byteLength = (/** @type {unknown} */ data, encoding = "utf8") =>
    toBytes(typeof data === "string" ? Bytes.from(data, encoding) : data).length;
  static isBuffer = (/** @type {unknown} */ value) => value instanceof Bytes;

  toString(encoding = "utf8", start = 0, end = this.length) {
    const part = this.subarray(start, end);
    if (encoding === "base64") return part.toBase64();
    return encoding === "hex" ? part.toHex() : requireUtf8(encoding) && decoder.decode(part);
  }

  toJSON() {
    return { type: "Buffer", data: [...this] };
  }
}
define(Bytes, { name: "Buffer" });

/** @returns {true} */
function requireUtf8(encoding = "utf8") {
  if (/^utf-?8$/i.test(encoding)) return true;
  throw lacking(`encoding ${quote(encoding)}`);
}

/** @param {string} what */
const lacking = (what) => new TypeError(`The isolate tier has no ${what}. ${ADVICE}`);

const ADVICE = "Use the `container` tier for this.";

/** @param {string[]} parts */
function joinPath(...parts) {
  const whole = parts.filter(Boolean).join("/");
  const [root, kept] = [whole.startsWith("/") ? "/" : "", /** @type {string[]} */ ([])];
  for (const name of whole.split("/").filter((name) => name && name !== ".")) {
    if (name === ".." && (root || (kept.length && kept.at(-1) !== ".."))) kept.pop();
    else kept.push(name);
  }
  return root + kept.join("/") || ".";
}

/** @param {string[]} parts */
function resolvePath(...parts) {
  const all = [call.cwd, ...parts];
  return joinPath(...all.slice(all.findLastIndex((part) => part.startsWith("/"))));
}

/**
 * @param {string} verb
 * @param {string} path
 * @param {unknown} [data]
 */
function onFile(verb, path, data) {
  try {
    return ask(verb, resolvePath(path), data);
  } catch (error) {
    const { message } = /** @type {Error} */ (error);
    const failure = new Error(`${message}, ${verb} ${quote(String(path))}`);
    throw Object.assign(failure, { code: message.split(":")[0], path });
  }
}

/** @param {any} options */
const encodingOf = (options) => (typeof options === "string" ? options : options?.encoding);

/** @type {(verb: string) => (path: string, data: unknown, options?: any) => void} */
const writer = (verb) => (path, data, options) => {
  const bytes = typeof data === "string" ? Bytes.from(data, encodingOf(options)) : data;
  const flag = options?.flag ?? verb[0];
  if (!/^[aw]\+?$/.test(flag)) throw lacking(`flag ${inspect(flag)}`);
  onFile(flag[0] === "a" ? "append" : "write", path, bytes);
};

/** @type {Record<string, (path: string, ...rest: any[]) => any>} */
const FILE_CALLS = {
  readFile(path, options) {
    const bytes = new Bytes(onFile("read", path));
    return encodingOf(options) ? bytes.toString(encodingOf(options)) : bytes;
  },
  writeFile: writer("write"),
  appendFile: writer("append"),
  readdir(path, options) {
    if (options?.withFileTypes || options?.recursive) throw lacking("such option for readdir");
    return decoder.decode(onFile("list", path)).split("/").filter(Boolean);
  },
  mkdir: (path, options) => void onFile(options?.recursive ? "mkdirs" : "mkdir", path),
  rmdir: (path) => void onFile("rmdir", path),
  unlink: (path) => void onFile("unlink", path),
  rename: (path, to) => void onFile("rename", path, resolvePath(to)),
  stat(path) {
    const size = Number(decoder.decode(onFile("size", path)));
    return { size: Math.max(size, 0), isFile: () => size >= 0, isDirectory: () => size < 0 };
  },
};

/** @type {Record<string, Record<string, unknown>>} */
const MODULES = {
  fs: {
    existsSync(/** @type {string} */ path) {
      try {
        return Boolean(onFile("size", path));
      } catch {
        return false;
      }
    },
  },
  "fs/promises": {},
  path: {
    sep: "/",
    join: joinPath,
    resolve: resolvePath,
    basename(/** @type {string} */ path, suffix = "") {
      const name = /([^/]*)\/*$/.exec(path)?.[1] ?? "";
      return name !== suffix && name.endsWith(suffix) ? name.slice(0, name.length - suffix.length) : name;
    },
    dirname: (/** @type {string} */ path) =>
      path.replace(/\/*[^/]*\/*$/, "") || (path.startsWith("/") ? "/" : "."),
    extname: (/** @type {string} */ path) => /[^/](\.[^./]*)$/.exec(path)?.[1] ?? "",
  },
  util: { format, inspect: (/** @type {unknown} */ value) => inspect(value) },
  buffer: { Buffer: Bytes },
  process: {
    env: call.env,
    argv: [],
    cwd: () => call.cwd,
    exit: (code = MODULES.process.exitCode) => ask("exit", String(Number(code) & 0xff)),
    nextTick: (/** @type {any} */ action, /** @type {unknown[]} */ ...rest) =>
      queueMicrotask(() => action(...rest)),
    stdout: { write: (/** @type {unknown} */ data) => Boolean(ask("stdout", "", data)) },
    stderr: { write: (/** @type {unknown} */ data) => Boolean(ask("stderr", "", data)) },
  },
};
for (const [name, action] of Object.entries(FILE_CALLS)) {
  MODULES.fs[`${name}Sync`] = action;
  MODULES.fs[name] = () => {
    throw lacking(`callbacks in fs, only ${name}Sync and promises`);
  };
  MODULES["fs/promises"][name] = async (/** @type {[string]} */ ...given) => action(...given);
}
MODULES.fs.promises = MODULES["fs/promises"];

/** @param {string} name */
function findModule(name) {
  const key = name.replace(/^node:/, "");
  if (Object.hasOwn(MODULES, key)) return MODULES[key];
  const have = `The isolate tier has only parts of ${Object.keys(MODULES).join(", ")}.`;
  const error = new Error(`Cannot find module ${quote(name)}. ${have} ${ADVICE}`);
  throw Object.assign(error, { code: "MODULE_NOT_FOUND" });
}

/** @param {string} name */
function moduleSource(name) {
  const names = Object.keys(findModule(name)).join();
  const whole = `globalThis[Symbol.for("stockade.require")](${stringify(name)})`;
  return toBytes(`export const { ${names} } = ${whole}; export default ${whole};`);
}
