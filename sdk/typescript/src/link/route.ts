/** A value that is percent-encoded already. */
export class Escaped {
  constructor(readonly text: string) {}
}

type Value = string | number | boolean | Uint8Array | Date | Escaped;

function escape(value: Value): string {
  if (value instanceof Escaped) return value.text.replace(/[^\w%.]+/g, escape);
  if (value instanceof Date) return escape(value.toJSON());
  const bytes = value instanceof Uint8Array ? Buffer.from(value) : Buffer.from(String(value));
  return bytes.toString("latin1").replace(/\W/g, (byte) => `%${byte.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

/** A tag for a route's path, which escapes what is put into it. */
export function route(parts: TemplateStringsArray, ...values: Value[]): string {
  return String.raw(parts, ...values.map(escape));
}

export function queryString(parameters: object = {}): string {
  const given = Object.entries(parameters as Record<string, Value | null | undefined>);
  const pairs = given.flatMap(([name, value]) =>
    value === undefined || value === null ? [] : route`${name}=${value}`,
  );
  return pairs.length > 0 ? `?${pairs.join("&")}` : "";
}
