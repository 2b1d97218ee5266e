import { describe, invalid } from "../errors.js";

interface Kinds {
  string: string;
  integer: number;
  boolean: boolean;
}

// Aliases, since an interface would not fit the open-ended types of OpenAI's and Anthropic's packages.
type Parameter = { type: keyof Kinds; description: string; enum?: readonly string[] };
export type Parameters = Record<string, Parameter>;
export type Schema = { type: "object"; properties: Parameters; required: string[]; additionalProperties: false };

export type Values<P extends Parameters> = { [Name in keyof P]: Kinds[P[Name]["type"]] };

/** Checks what a model wrote. Only the schema's fields pass, so it cannot choose a user or another option. */
export function readArguments(input: unknown, { properties, required }: Schema): object {
  const value = typeof input === "string" ? parse(input.trim() || "{}") : input;
  const hint = `give an object with these fields: ${Object.keys(properties).join(", ")}`;
  if (typeof value !== "object" || value === null || Array.isArray(value)) {
    throw invalid("the arguments are not an object", hint);
  }
  // Models often write null for what they leave out.
  const given = Object.entries(value).filter(([, field]) => field !== null && field !== undefined);
  for (const [name, field] of given) {
    const parameter = Object.hasOwn(properties, name) ? properties[name] : undefined;
    if (!parameter) throw invalid(`there is no argument \`${name.slice(0, 100)}\``, hint);
    if (!fits(field, parameter)) {
      const wanted = parameter.enum ? `one of ${parameter.enum.join(", ")}` : `a JSON ${parameter.type}`;
      throw invalid(`\`${name}\` has a wrong value`, `give ${wanted}`);
    }
  }
  const missing = required.find((name) => given.every(([other]) => other !== name));
  if (missing) throw invalid(`\`${missing}\` is missing`, hint);
  return Object.fromEntries(given);
}

function fits(value: unknown, parameter: Parameter): boolean {
  if (parameter.enum) return parameter.enum.some((choice) => choice === value);
  return parameter.type === "integer" ? Number.isSafeInteger(value) : typeof value === parameter.type;
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw invalid(`the arguments are not JSON: ${describe(error)}`, "give one JSON object");
  }
}
