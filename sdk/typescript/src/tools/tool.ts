import type { Sandbox } from "../sandbox.js";
import type { Parameters, Schema, Values } from "./arguments.js";

/** About the most that a tool gives a model at once, as for the server's lean results. */
export const BUDGET_BYTES = 16 * 1024;

export interface Tool {
  description: string;
  schema: Schema;
  /** `input` must fit the schema. */
  run(sandbox: Sandbox, input: object, signal: AbortSignal | undefined): Promise<object>;
}

interface Declaration<R extends Parameters, O extends Parameters> {
  description: string;
  required: R;
  optional: O;
  run: (sandbox: Sandbox, input: Values<R> & Partial<Values<O>>, signal: AbortSignal | undefined) => Promise<object>;
}

/** Gives `run` the type of input that the parameters describe. */
export function tool<R extends Parameters, O extends Parameters>(declaration: Declaration<R, O>): Tool {
  const { description, required, optional, run } = declaration;
  const properties = { ...required, ...optional };
  return {
    description,
    schema: { type: "object", properties, required: Object.keys(required), additionalProperties: false },
    run,
  };
}
