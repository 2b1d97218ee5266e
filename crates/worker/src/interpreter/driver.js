// Runs the calls of one JavaScript context: requests on stdin, framed messages on stdout and
// stderr. This text is passed to eval(). It needs Node 18 and no packages.
//
// Without --no-force-async-hooks-checks, Node aborts when a timer's callback is terminated.
"use strict"; // Also keeps these declarations out of the global scope.

// A top-level `const Buffer` in a call would hide the global from the driver too.
const { Atomics, Boolean, Buffer, Error, Int32Array, JSON, Map, Number, Object, Proxy, Reflect } =
  globalThis;
const { SharedArrayBuffer, String, Symbol, process, setImmediate } = globalThis;
const { closeSync, openSync, writeSync } = require("node:fs");
const { Session } = require("node:inspector");
const Module = require("node:module");
const { Socket } = require("node:net");
const { homedir } = require("node:os");
const { join } = require("node:path");
const { Readable, Writable } = require("node:stream");
const { inspect, types } = require("node:util");
const { promiseHooks } = require("node:v8");
const { Script } = require("node:vm");
const { Worker } = require("node:worker_threads");
const { parse, stringify } = JSON;

/**
 * @typedef {{id: string, code: string, env?: Record<string, string>, cwd?: string}} Request
 * @typedef {{name: string, message: string, traceback: string}} Failure
 * @typedef {object} Call
 * @property {Request} request
 * @property {number} number
 * @property {Map<string, string | undefined>} saved The variables that `env` replaced.
 */

const ATOMIC_WRITE = 4096;
const MAX_TEXT = 1 << 20;
const MAX_FORMATS = (16 << 20) - 1024; // The remainder is for the rest of the message.

// Cells shared with the two threads below. Calls are numbered from 1.
const cells = () => new Int32Array(new SharedArrayBuffer(4));
const shared = {
  listening: cells(), // 1 once SIGINT is caught.
  running: cells(), // The running call, or 0.
  hit: cells(), // The last call that got SIGINT.
  // The running call while it may be terminated, 0 while the driver writes or is idle, and -1
  // while a termination is on its way.
  gate: cells(),
};

/** @type {Call | undefined} */
let current;
/** @type {string[]} The code of every call, for tracebacks. */
const sources = [];
/** @type {string[]} */
const queue = [];
/** @type {Map<Call, unknown>} The promises that the inspector is waiting for. */
const awaited = new Map();
const session = new Session();

/**
 * A thread that catches SIGINT, which the main thread cannot do while it is busy.
 * @param {typeof shared} shared
 */
function listen({ listening, running, hit }) {
  const script = new (require("node:vm").Script)("level()");
  let depth = 0;
  // A signal ends the innermost level only. Without the outer ones, a second signal would kill
  // the process before that level is back.
  const level = () => {
    const mine = ++depth;
    if (mine > 16) {
      Atomics.store(listening, 0, 1);
      Atomics.notify(listening, 0);
      for (;;) Atomics.wait(listening, 0, 1);
    }
    for (;;) {
      try {
        depth = mine;
        script.runInThisContext({ breakOnSigint: true });
      } catch {
        Atomics.store(hit, 0, Atomics.load(running, 0));
        Atomics.notify(hit, 0);
      }
    }
  };
  Object.assign(globalThis, { level });
  level();
}

/**
 * A thread that ends interrupted calls. It is not the listener because a signal can stop that
 * one between any two steps.
 * @param {typeof shared} shared
 */
async function enforce({ running, hit, gate }) {
  const { parentPort } = require("node:worker_threads");
  const { setTimeout: sleep } = require("node:timers/promises");
  for (;;) {
    const call = Atomics.load(hit, 0);
    if (!call || call !== Atomics.load(running, 0)) {
      Atomics.wait(hit, 0, call);
      continue;
    }
    // Ask first: termination would hit whatever runs, and the call may only be waiting.
    parentPort?.postMessage(0);
    if (Atomics.wait(running, 0, call, 200) !== "timed-out") continue;
    if (Atomics.compareExchange(gate, 0, call, -1) !== call) continue;
    const remote = new (require("node:inspector").Session)();
    let done = false;
    remote.connectToMainThread();
    remote.post("Runtime.terminateExecution", () => (done = true));
    for (await sleep(5); !done; await sleep(20)) {
      parentPort?.postMessage(0); // An idle thread needs something to terminate.
    }
    remote.disconnect();
    Atomics.store(gate, 0, call);
  }
}

/**
 * @param {number} fd
 * @param {Uint8Array} data
 */
function write(fd, data) {
  for (let done = 0; done < data.length; ) {
    try {
      done += writeSync(fd, data, done);
    } catch (error) {
      const { code } = /** @type {NodeJS.ErrnoException} */ (error);
      if (code !== "EAGAIN" && code !== "EINTR") throw error;
      Atomics.wait(shared.listening, 0, 1, 1);
    }
  }
}

/**
 * @param {number} fd
 * @param {Call} call
 * @param {object} message
 */
function send(fd, { request: { id } }, message) {
  const text = ascii(message);
  const room = ATOMIC_WRITE - id.length - 5;
  try {
    for (let start = 0; start < text.length; start += room) {
      const mark = start + room < text.length ? "+" : ".";
      write(fd, Buffer.from(`\x1b_${id}${mark}${text.slice(start, start + room)}\x1b\\`));
    }
  } catch {
    process.exit(1); // Nobody can hear this context any more.
  }
}

/** @param {unknown} value */
function ascii(value) {
  const escape = (/** @type {string} */ c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return stringify(value).replace(/[\x7f-\uffff]/g, escape);
}

/**
 * Returns valid Unicode, cut to about `limit` bytes.
 * @param {string} text
 */
function clean(text, limit = Number.MAX_SAFE_INTEGER) {
  const data = Buffer.from(text.slice(0, limit + 1));
  return data.length > limit ? `${data.toString("utf8", 0, limit)}... [truncated]` : String(data);
}

/** @param {unknown} value */
function plain(value) {
  try {
    return inspect(value);
  } catch {
    return `<${typeof value}: inspect() failed>`;
  }
}

/**
 * @param {string} mime
 * @param {unknown} data
 */
function encode(mime, data) {
  if (/[/+]json$/.test(mime)) {
    try {
      if (typeof data === "string") data = parse(data);
    } catch {
      // It is a string value rather than JSON text.
    }
    return clean(stringify(data));
  }
  if (types.isUint8Array(data)) {
    data = Buffer.from(data).toString(/^text\/|\+xml$/.test(mime) ? "utf8" : "base64");
  }
  if (typeof data === "string") return clean(data, mime === "text/plain" ? MAX_TEXT : undefined);
  return undefined;
}

/** @param {any} value */
function bundleOf(value) {
  try {
    const bundle = value?.[Symbol.for("Jupyter.display")]?.();
    return types.isPromise(bundle) ? bundle.catch(() => undefined) : bundle;
  } catch {
    return undefined;
  }
}

/**
 * @param {unknown} value
 * @param {any} bundle
 */
function render(value, bundle) {
  /** @type {Map<string, string>} */
  const formats = new Map();
  for (const mime of typeof bundle === "object" && bundle ? Object.keys(bundle) : []) {
    try {
      const data = encode(mime, bundle[mime]);
      if (data !== undefined) formats.set(clean(mime), data);
    } catch {
      // The other formats are still worth having.
    }
  }
  const kept = { "text/plain": formats.get("text/plain") ?? clean(plain(value), MAX_TEXT) };
  formats.delete("text/plain");
  let room = MAX_FORMATS - ascii(kept).length;
  const sized = [...formats].map((entry) => ({ entry, size: ascii(entry).length }));
  const fitting = sized.sort((a, b) => a.size - b.size).filter(({ size }) => (room -= size) >= 0);
  return { ...kept, ...Object.fromEntries(fitting.map(({ entry }) => entry)) };
}

/** @param {Call} call */
const isHit = (call) => Atomics.load(shared.hit, 0) === call.number;

/**
 * Holds off termination, if `call` still runs and none is on its way.
 * @param {Call} call
 */
const closeGate = ({ number }) => Atomics.compareExchange(shared.gate, 0, number, 0) === number;

/**
 * Adds each value to the results of the running call.
 * @param {unknown[]} values
 */
function display(...values) {
  const call = current;
  for (const value of values) {
    const show = (/** @type {unknown} */ bundle) => {
      const formats = render(value, bundle);
      if (!call || call !== current) return write(1, Buffer.from(`${formats["text/plain"]}\n`));
      if (isHit(call) || !closeGate(call)) return;
      try {
        send(1, call, { type: "result", main: false, formats });
      } finally {
        Atomics.store(shared.gate, 0, call.number);
      }
    };
    const bundle = bundleOf(value);
    if (types.isPromise(bundle)) bundle.then(show);
    else show(bundle);
  }
}

/**
 * @param {any} error
 * @param {string} [place] Where it was thrown, for when it has no stack that says so.
 * @returns {Failure}
 */
function describe(error, place) {
  let [name, message, text] = ["Error", "", ""];
  try {
    text = plain(error);
    if (types.isNativeError(error) || error instanceof Error) {
      name = String(error.name === "Error" ? error.constructor.name || "Error" : error.name);
      message = String(error.message);
    } else {
      message = typeof error === "string" ? error : text;
      text = `Uncaught ${text}`;
    }
  } catch {
    // A getter threw; report what is known.
  }
  const frame = /^( +)at .*<call-(\d+)>:(\d+):\d+/gm;
  text = clean(text, MAX_TEXT)
    // The driver's frames, with those of the inspector or event loop beneath them.
    .replace(/\n +at .*(<driver>|node:inspector).*?( \{)?$(\n +at .*\bnode:.*?( \{)?$)*/gm, (all) =>
      all.endsWith(" {") ? " {" : "",
    );
  if (place && text.search(frame) < 0) text += `\n    at ${place}`;
  text = text.replace(/^( +)at .*<call-(\d+)>:(\d+):\d+.*/gm, (all, indent, call, line) => {
    const source = sources[call - 1]?.split(/\r\n?|[\n\u2028\u2029]/)[line - 1]?.trim();
    return source ? `${all}\n${indent}  ${source.slice(0, 200)}` : all;
  });
  return {
    name: clean(name, 1024),
    message: clean(message, MAX_TEXT),
    traceback: clean(text, MAX_TEXT),
  };
}

/**
 * Ends a call, once. If a termination is on its way, the enforcer asks again after it.
 * @param {Call} call
 * @param {object} [outcome]
 */
function finish(call, outcome) {
  if (!closeGate(call)) return;
  const interrupted = isHit(call);
  Atomics.store(shared.running, 0, 0);
  Atomics.notify(shared.running, 0);
  if (interrupted) {
    const [name, message] = ["Interrupted", "the call was interrupted"];
    outcome = { type: "exception", name, message, traceback: `${name}: ${message}` };
  }
  if (outcome) send(1, call, outcome);
  for (const [key, before] of call.saved) {
    if (process.env[key] !== call.request.env?.[key]) continue;
    if (before === undefined) delete process.env[key];
    else process.env[key] = before;
  }
  session.post("Runtime.releaseObjectGroup", { objectGroup: "call" });
  for (const fd of [1, 2]) send(fd, call, { type: "end", interrupted });
  current = undefined;
  setImmediate(next);
}

/**
 * @param {Call} call
 * @param {any} error
 * @param {string} [place]
 */
function fail(call, error, place) {
  // When SIGINT ends a subprocess, that error can get here before the listener has woken.
  const last = Atomics.load(shared.hit, 0);
  const bySignal = types.isNativeError(error) && Reflect.get(error, "signal") === "SIGINT";
  if (bySignal && last !== call.number) Atomics.wait(shared.hit, 0, last, 200);
  setImmediate(finish, call, { type: "exception", ...describe(error, place) });
}

/**
 * @param {Call} call
 * @param {unknown} value
 */
async function succeed(call, value) {
  try {
    if (types.isPromise(value)) value = await value;
    const formats = value === undefined ? undefined : render(value, await bundleOf(value));
    // The extra turn lets Node report this call's unhandled rejections before it ends.
    setImmediate(finish, call, formats && { type: "result", main: true, formats });
  } catch (error) {
    fail(call, error);
  }
}

/** @param {string} code */
function parses(code) {
  try {
    return Boolean(new Script(`(async () => {${code}\n})`));
  } catch {
    return false;
  }
}

/** @param {string} code */
function prepare(code) {
  // As in a REPL, `{a: 1}` is an object rather than a block.
  if (/^\s*\{[^]*\}\s*$/.test(code) && parses(`(${code})`)) code = `(${code})`;
  // Code from the inspector has no module for import() to start from, so it calls $mport, whose
  // length keeps the columns. The reserved word `enum` tells the operator from the same letters
  // in a string, comment or method name: only there does it fail to parse.
  const pattern = /\bimport(?=\s*\()/g;
  if (code.search(pattern) < 0 || !parses(code)) return code;
  return code.replace(pattern, (word, at) =>
    parses(`${code.slice(0, at)}enum${code.slice(at + word.length)}`) ? word : "$mport",
  );
}

/** @param {Call} call */
function evaluate(call) {
  const file = `<call-${call.number}>`;
  const expression = `${prepare(call.request.code)}\n//# sourceURL=${file}`;
  // replMode allows top-level await, and declaring a name again.
  const options = { expression, replMode: true, awaitPromise: true, objectGroup: "call" };
  // The first promise made is the code's own. The inspector holds it weakly, and Node 22 and 24
  // abort if it is collected before the reply, as that of an interrupted call would be.
  const unhook = promiseHooks.onInit((promise) => {
    awaited.set(call, promise);
    unhook();
  });
  session.post("Runtime.evaluate", options, (error, /** @type {any} */ reply) => {
    unhook(); // Code that does not parse makes no promise.
    awaited.delete(call);
    if (call !== current || isHit(call)) return; // The enforcer ends an interrupted call.
    if (error) return fail(call, error);
    const thrown = reply.exceptionDetails;
    const value = fetchValue(thrown?.exception ?? reply.result);
    if (!thrown) return void succeed(call, value);
    // After an await, the inspector's position is not that of the throw.
    const placed = thrown.text === "Uncaught";
    const place = `${file}:${thrown.lineNumber + 1}:${thrown.columnNumber + 1}`;
    fail(call, value, placed ? place : undefined);
  });
}

/** @type {{id?: string, value?: unknown}} The inspector puts values here. */
const mailbox = {};

/**
 * Turns the inspector's description of a value into the value.
 * @param {import("node:inspector").Runtime.RemoteObject} remote
 */
function fetchValue({ objectId, value, unserializableValue }) {
  session.post("Runtime.callFunctionOn", {
    objectId: mailbox.id,
    functionDeclaration: "function (value) { this.value = value; }",
    arguments: [objectId ? { objectId } : { value, unserializableValue }],
  });
  return mailbox.value;
}

/**
 * @param {string} line
 * @returns {Request | undefined}
 */
function parseRequest(line) {
  try {
    const request = parse(line);
    return request.id.match(/^\w+$/) && typeof request.code === "string" ? request : undefined;
  } catch {
    return undefined;
  }
}

function next() {
  if (current) return;
  let request;
  while (!request && queue.length) request = parseRequest(queue.shift() ?? "");
  if (!request) return void (input.readableEnded ? process.exit(0) : input.resume());
  input.pause(); // A termination in the middle of a read would lose requests.
  const call = (current = { request, number: sources.push(request.code), saved: new Map() });
  Atomics.store(shared.running, 0, call.number);
  for (const fd of [1, 2]) send(fd, call, { type: "begin" });
  // A turn of its own, so that a termination unwinds nothing of the driver's.
  setImmediate(() => {
    Atomics.store(shared.gate, 0, call.number);
    try {
      for (const [key, value] of Object.entries(call.request.env ?? {})) {
        call.saved.set(key, process.env[key]);
        process.env[key] = value;
      }
      if (call.request.cwd) process.chdir(call.request.cwd.replace(/^~(?=\/|$)/, () => homedir()));
      evaluate(call);
    } catch (error) {
      fail(call, error);
    }
  });
}

/** Moves the requests off descriptor 0. Node has no dup(), so this opens the pipe again. */
function takeStdin() {
  let fd;
  try {
    fd = openSync("/proc/self/fd/0", "r");
  } catch {
    return 0; // There is no /proc, or the pipe belongs to another user.
  }
  closeSync(0);
  openSync("/dev/null", "r");
  return fd;
}

/**
 * Node's own stream queues output when the pipe is full, and stays stuck if it is terminated in
 * the middle of a write. This one has no state.
 * @param {number} fd
 */
function output(fd) {
  /** @type {(data: string | Uint8Array, ...rest: any[]) => boolean} */
  const direct = (data, ...rest) => {
    const encoding = /** @type {BufferEncoding} */ (typeof rest[0] === "string" ? rest[0] : "utf8");
    write(fd, typeof data === "string" ? Buffer.from(data, encoding) : Buffer.from(data));
    if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1), null);
    return true;
  };
  const stream = new Writable({ write: direct }).setMaxListeners(0);
  return Object.assign(stream, { fd, write: direct });
}

/**
 * @param {object} target
 * @param {Record<string, unknown>} values
 */
function define(target, values) {
  for (const [name, value] of Object.entries(values)) {
    const options = { value, configurable: true, writable: true, enumerable: false };
    Object.defineProperty(target, name, options);
  }
}

/** @param {unknown} error */
function report(error) {
  write(2, Buffer.from(`${describe(error).traceback}\n`));
}

delete process.env.STOCKADE_DRIVER;
// With a listener in place, one that the code adds does not take SIGINT from the thread.
process.on("SIGINT", () => {});
process.on("uncaughtException", report).on("unhandledRejection", report);

const input = new Socket({ fd: takeStdin(), readable: true, writable: false });
define(process, {
  stdin: Object.assign(Readable.from([], { objectMode: false }), { fd: 0 }),
  stdout: output(1),
  stderr: output(2),
});

// Modules resolve from the folder that is current when they are asked for.
const here = () => join(process.cwd(), "[call]");
const requireHere = () => Module.createRequire(here());
define(globalThis, {
  display,
  require: new Proxy(requireHere(), {
    apply: (_, __, [name]) => requireHere()(name),
    get: (_, key) => Reflect.get(requireHere(), key),
  }),
  $mport: (/** @type {unknown[]} */ ...args) => {
    const module = /** @type {any} */ (new Module(here()));
    module._compile("module.exports = (name, options) => import(name, options)", here());
    return module.exports(...args);
  },
});

session.connect();
define(globalThis, { mailbox });
session.post("Runtime.evaluate", { expression: "mailbox" }, (_, { result }) => {
  mailbox.id = result.objectId;
});
Reflect.deleteProperty(globalThis, "mailbox");

for (const body of [listen, enforce]) {
  const code = `(${body})(require("node:worker_threads").workerData)`;
  const options = { eval: true, workerData: shared, env: {}, execArgv: [] };
  new Worker(code, { ...options, stdout: true, stderr: true })
    .on("message", () => current && isHit(current) && finish(current))
    .on("error", (error) => {
      report(error);
      process.exit(1);
    })
    .on("online", () => {
      if (body === listen) start();
    });
}

function start() {
  Atomics.wait(shared.listening, 0, 0, 60_000);
  let partial = "";
  input.setEncoding("utf8");
  input.on("data", (/** @type {string} */ text) => {
    const lines = text.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    for (const line of lines) queue.push(line);
    next();
  });
  input.on("end", () => {
    queue.push(partial);
    next();
  });
}
//# sourceURL=<driver>
