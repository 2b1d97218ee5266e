// The way to the host. The scripts of this folder share one scope, which the code cannot see.

const { parse, stringify } = JSON;

const [encoder, decoder] = [new TextEncoder(), new TextDecoder("utf-8", { ignoreBOM: true })];

/** @param {unknown} data */
function toBytes(data) {
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return encoder.encode(String(data));
}

/** @param {Uint8Array[]} parts */
function joinBytes(parts) {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  parts.reduce((at, part) => (whole.set(part, at), at + part.length), 0);
  return whole;
}

/**
 * @param {string} verb
 * @param {unknown} data
 */
function ask(verb, text = "", data = "") {
  if (text.includes("\0")) throw new TypeError("a path cannot hold a null character");
  const answer = askHost(joinBytes([toBytes(`${verb}\0${text}\0`), toBytes(data)]));
  if (answer[0]) throw new Error(decoder.decode(answer.subarray(1)));
  return answer.subarray(1);
}

/**
 * @param {object} target
 * @param {Record<string, unknown>} values
 */
function define(target, values) {
  for (const [name, value] of Object.entries(values)) {
    Object.defineProperty(target, name, { value, configurable: true, writable: true });
  }
}
