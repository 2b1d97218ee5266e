// Runs one call: its code, then its promises and timers, and reports how it went.

const MAX_TEXT = 1 << 20;

/** @type {Map<number, {due: number, action: () => void, every?: number}>} */
const timers = new Map();
/** @type {Map<unknown, unknown>} The promises that nothing has handled, with their reasons. */
const rejected = new Map();
/** @type {Map<string, number>} */
const stopwatches = new Map();
const seed = new Uint32Array(4);
let lastTimer = 0;

/** @param {string} text */
function clean(text) {
  const cut = text.length > MAX_TEXT ? `${text.slice(0, MAX_TEXT)}... [truncated]` : text;
  return decoder.decode(toBytes(cut));
}

/**
 * @param {any} value
 * @param {boolean} main
 */
function show(value, main) {
  /** @type {Record<string, string>} */
  const formats = {};
  for (const [mime, data] of Object.entries(value?.[Symbol.for("Jupyter.display")]?.() ?? {})) {
    if (typeof data === "string") formats[mime] = decoder.decode(toBytes(data));
    else if (data instanceof Uint8Array) {
      formats[mime] = /^text\/|\+xml$/.test(mime) ? decoder.decode(data) : data.toBase64();
    } else if (/[/+]json$/.test(mime)) formats[mime] = stringify(data);
  }
  formats["text/plain"] = clean(formats["text/plain"] ?? inspect(value));
  ask("report", stringify({ result: { main, formats } }));
}

/** @param {unknown} error */
function fail(error) {
  let [name, message, traceback] = ["Error", "", ""];
  if (error instanceof Error) {
    name = String(error.name === "Error" ? error.constructor.name || "Error" : error.name);
    [message, traceback] = [String(error.message), traceOf(error)];
  } else {
    [message, traceback] = [format(error), `Uncaught ${inspect(error)}`];
  }
  const texts = { name: clean(name), message: clean(message), traceback: clean(traceback) };
  ask("report", stringify({ exception: texts }));
}

/** @param {string} code */
function begin(code) {
  // As in a REPL, `{a: 1}` is an object rather than a block.
  if (/^\s*\{[^]*\}\s*$/.test(code) && parses(`(${code})`)) code = `(${code})`;
  try {
    return evaluate(toBytes(code));
  } catch (error) {
    if (!(error instanceof SyntaxError && /\b(import|export)\b/.test(code))) throw error;
    return evaluate(toBytes(code), true);
  }
}

/** @param {string} code */
function parses(code) {
  try {
    return Boolean(new Function(`async () => {${code}\n}`));
  } catch {
    return false;
  }
}

/** Gives false if there is none. */
function runTimer() {
  let [id, next] = [0, timers.get(0)];
  for (const [key, timer] of timers) if (!next || timer.due < next.due) [id, next] = [key, timer];
  if (!next) return false;
  const wait = Math.ceil(next.due - performance.now());
  if (wait > 0) ask("sleep", String(wait));
  if (next.every === undefined) timers.delete(id);
  else next.due = performance.now() + next.every;
  next.action();
  return true;
}

function run() {
  const { code, cwd, env } = parse(decoder.decode(ask("call")));
  call.cwd = cwd;
  Object.assign(call.env, env);
  let isSettled = false;
  const complete = async () => {
    const value = await (await begin(code))?.value;
    if (value !== undefined) show(value, true);
    isSettled = true;
  };
  try {
    complete();
    do {
      runJobs();
      for (const reason of rejected.values()) throw reason;
    } while (runTimer());
    if (!isSettled) throw new Error("the code awaits a promise that nothing can settle");
    if (MODULES.process.exitCode) ask("exit", String(Number(MODULES.process.exitCode) & 0xff));
  } catch (error) {
    fail(error);
  }
}

/**
 * @param {"run" | "rejected" | "handled" | "import"} event
 * @param {any} subject
 * @param {unknown} reason
 */
function dispatch(event, subject, reason) {
  if (event === "import") return moduleSource(subject);
  if (event === "rejected") rejected.set(subject, reason);
  else if (event === "handled") rejected.delete(subject);
  else run();
  return undefined;
}

/** @type {(repeats: boolean) => (action: Function, delay?: number, ...rest: unknown[]) => number} */
const scheduler =
  (repeats) =>
  (action, delay, ...rest) => {
    const wait = Math.min(Math.max(Number(delay) || 0, 0), 2 ** 31);
    const timer = { due: performance.now() + wait, action: () => action(...rest) };
    timers.set(++lastTimer, { ...timer, every: repeats ? Math.max(wait, 1) : undefined });
    return lastTimer;
  };

/** @type {(output: string) => (...values: unknown[]) => void} */
const printer =
  (output) =>
  (...values) =>
    void ask(output, "", `${format(...values)}\n`);

/** An xorshift generator. The engine's own was seeded before the copies were made. */
function nextWord() {
  if (!(seed[0] | seed[1] | seed[2] | seed[3])) globalThis.crypto.getRandomValues(seed);
  const mixed = seed[0] ^ (seed[0] << 11);
  seed.copyWithin(0, 1);
  seed[3] ^= (seed[3] >>> 19) ^ mixed ^ (mixed >>> 8);
  return seed[3];
}

const [log, warn] = [printer("stdout"), printer("stderr")];
const cancel = (/** @type {number} */ id) => void timers.delete(id);
define(Math, { random: () => ((nextWord() >>> 5) * 2 ** 26 + (nextWord() >>> 6)) / 2 ** 53 });
Object.defineProperty(globalThis, Symbol.for("stockade.require"), { value: findModule });
define(globalThis, {
  console: {
    ...{ log, info: log, debug: log, dir: log, table: log, group: log, groupEnd() {} },
    ...{ warn, error: warn, trace: warn },
    assert: (/** @type {unknown} */ holds, /** @type {unknown[]} */ ...values) =>
      holds ? undefined : warn(`Assertion failed${values.length ? ":" : ""}`, ...values),
    time: (label = "default") => void stopwatches.set(label, performance.now()),
    timeEnd: (label = "default") =>
      log(`${label}: ${(performance.now() - (stopwatches.get(label) ?? NaN)).toFixed(3)}ms`),
  },
  global: globalThis,
  display: (/** @type {unknown[]} */ ...values) => values.forEach((value) => show(value, false)),
  fetch: request,
  require: findModule,
  process: MODULES.process,
  Buffer: Bytes,
  setTimeout: scheduler(false),
  setInterval: scheduler(true),
  setImmediate: (/** @type {Function} */ action, /** @type {unknown[]} */ ...rest) =>
    scheduler(false)(action, 0, ...rest),
  clearTimeout: cancel,
  clearInterval: cancel,
  clearImmediate: cancel,
});
// It starts in the copy, so that no two calls share the state of its generator.
Object.defineProperty(globalThis, "crypto", {
  configurable: true,
  set(value) {
    define(globalThis, { crypto: value });
  },
  get() {
    Reflect.deleteProperty(globalThis, "crypto");
    startCrypto();
    return globalThis.crypto;
  },
});
