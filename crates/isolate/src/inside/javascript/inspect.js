// Shows values much as Node does, so that output changes little between tiers.

const DEPTH = 2;
const MAX_ITEMS = 100;
const WIDTH = 72;

/** @param {string} text */
function quote(text) {
  const escaped = stringify(text).slice(1, -1).replaceAll('\\"', '"');
  const mark = [..."'\"`"].find((mark) => !text.includes(mark));
  return mark ? mark + escaped + mark : `'${escaped.replaceAll("'", "\\'")}'`;
}

/** @param {Error} error */
function traceOf(error) {
  const frames = String(error.stack ?? "").split("\n");
  // Below the code's own frames, the engine's are those that called it.
  const own = frames.slice(0, frames.findLastIndex((frame) => frame.includes("<call-")) + 1);
  return [String(error), ...own.filter((frame) => !frame.includes("<driver>"))].join("\n");
}

/**
 * @param {any} value
 * @param {object[]} above The objects that it is in.
 * @returns {string}
 */
function inspect(value, above = []) {
  if (typeof value === "string") return quote(value);
  if (typeof value === "bigint") return `${value}n`;
  if (Object(value) !== value) return Object.is(value, -0) ? "-0" : String(value);
  if (above.includes(value)) return "[Circular]";
  if (typeof value === "function") {
    if (/^class\b/.test(Function.prototype.toString.call(value))) return `[class ${value.name}]`;
    return value.name ? `[Function: ${value.name}]` : "[Function (anonymous)]";
  }
  if (value instanceof Date) return isNaN(+value) ? "Invalid Date" : value.toISOString();
  if (value instanceof RegExp) return String(value);
  if (value instanceof Error) return traceOf(value);
  const name = Object.getPrototypeOf(value)?.constructor?.name ?? "[Object: null prototype]";
  if (above.length > DEPTH) return `[${name}]`;
  const show = (/** @type {unknown} */ item) => inspect(item, [...above, value]);
  if (Array.isArray(value) || (ArrayBuffer.isView(value) && !(value instanceof DataView))) {
    const list = /** @type {unknown[]} */ (value);
    const items = Array.from({ length: Math.min(list.length, MAX_ITEMS) }, (_, at) => show(list[at]));
    const more = list.length - items.length;
    if (more) items.push(`... ${more} more item${more > 1 ? "s" : ""}`);
    return bracket(name === "Array" ? "" : `${name}(${list.length}) `, "[]", items);
  }
  if (value instanceof Set) return bracket(`${name}(${value.size}) `, "{}", [...value].map(show));
  if (value instanceof Map) {
    const pairs = [...value].map((pair) => pair.map(show).join(" => "));
    return bracket(`${name}(${value.size}) `, "{}", pairs);
  }
  const fields = Object.keys(value).map((key) => {
    const field = Object.getOwnPropertyDescriptor(value, key);
    const shown = field?.get ? "[Getter]" : show(field?.value);
    return `${/^[a-z_][\w]*$/i.test(key) ? key : quote(key)}: ${shown}`;
  });
  return bracket(name === "Object" ? "" : `${name} `, "{}", fields);
}

/**
 * @param {string} label
 * @param {string} brackets
 * @param {string[]} items
 */
function bracket(label, [open, close], items) {
  const line = items.join(", ");
  if (!line) return label + open + close;
  if (line.length <= WIDTH && !line.includes("\n")) return `${label}${open} ${line} ${close}`;
  const isDense = open === "[" && items.slice(0, MAX_ITEMS).every((item) => /^[-\w.]+$/.test(item));
  const lines = isDense ? line.replace(/(.{60,}?,) /g, "$1\n") : items.join(",\n");
  return `${label}${open}\n${lines.replace(/^/gm, "  ")}\n${close}`;
}

/** @param {any[]} values */
function format(...values) {
  const plain = (/** @type {unknown} */ value) => (typeof value === "string" ? value : inspect(value));
  if (typeof values[0] === "string" && values.length > 1) {
    /** @type {Record<string, (value: any) => unknown>} */
    const forms = { s: plain, d: Number, i: parseInt, f: parseFloat, j: stringify, c: () => "" };
    const text = values[0].replace(/%([sdifjoOc%])/g, (all, kind) => {
      if (kind === "%") return kind;
      return values.length > 1 ? String((forms[kind] ?? inspect)(values.splice(1, 1)[0])) : all;
    });
    values[0] = text;
  }
  return values.map(plain).join(" ");
}
