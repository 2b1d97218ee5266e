import { hasCode, invalid, StockadeError } from "../errors.js";
import type { Abortable } from "../link/transport.js";
import type { Sandbox } from "../sandbox.js";
import { readArguments, type Schema } from "./arguments.js";
import { commandTools } from "./commands.js";
import { fileTools } from "./files.js";
import type { Tool } from "./tool.js";

const ALL = { ...commandTools, ...fileTools };
/** No other call that a model could make would get past these. */
const FATAL = ["unreachable", "unauthenticated", "sandbox_not_found", "budget_exceeded", "cli_not_installed"];

export type ToolName = keyof typeof ALL;

export interface ToolResult {
  /** JSON, for the model. */
  content: string;
  /** The call was refused. A command that ran and failed is no error. */
  is_error: boolean;
}

type Definition = { name: string; description: string; parameters: Schema };

/** Lets a model use one sandbox. */
export class Tools {
  readonly #sandbox: Sandbox;
  readonly #tools = new Map<string, Tool>();

  /** With `only`, the other tools are neither defined nor run. */
  constructor(sandbox: Sandbox, { only }: { only?: readonly ToolName[] } = {}) {
    this.#sandbox = sandbox;
    const all = new Map<string, Tool>(Object.entries(ALL));
    for (const name of only ?? all.keys()) this.#tools.set(name, find(all, name));
  }

  /** For `tools` in OpenAI's Chat Completions API. */
  openai(): { type: "function"; function: Definition }[] {
    return this.#definitions().map((definition) => ({ type: "function", function: definition }));
  }

  /** For `tools` in OpenAI's Responses API. */
  openaiResponses(): ({ type: "function"; strict: false } & Definition)[] {
    return this.#definitions().map((definition) => ({ type: "function", strict: false, ...definition }));
  }

  /** For `tools` in Anthropic's Messages API. */
  anthropic(): { name: string; description: string; input_schema: Schema }[] {
    return this.#definitions().map(({ parameters, ...rest }) => ({ ...rest, input_schema: parameters }));
  }

  /** Runs a model's call, whose `input` is an object or its JSON. A mistake of the model's is a result. */
  async call(name: string, input: unknown, { signal }: Abortable = {}): Promise<ToolResult> {
    try {
      const tool = find(this.#tools, name);
      const result = await tool.run(this.#sandbox, readArguments(input, tool.schema), signal);
      return { content: JSON.stringify(result), is_error: false };
    } catch (error) {
      if (!(error instanceof StockadeError) || hasCode(error, ...FATAL)) throw error;
      const { code, message, hint } = error;
      return { content: JSON.stringify({ error: { code, message, hint } }), is_error: true };
    }
  }

  #definitions(): Definition[] {
    return [...this.#tools].map(([name, { description, schema }]) => ({
      name,
      description,
      parameters: structuredClone(schema),
    }));
  }
}

function find(tools: Map<string, Tool>, name: string): Tool {
  const tool = tools.get(name);
  if (!tool) throw invalid(`there is no tool \`${name}\``, `use one of ${[...tools.keys()].join(", ")}`);
  return tool;
}
