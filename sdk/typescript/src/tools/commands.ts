import type { Sandbox } from "../sandbox.js";
import type { RichResult } from "../wire/commands.js";
import { BUDGET_BYTES, tool } from "./tool.js";

/** A model that starts something endless gets its turn back. */
const TIMEOUT_S = 120;
const MAX_DISPLAYED = 16;

const timeout = { type: "integer", description: `Seconds until it is ended. By default ${TIMEOUT_S}.` } as const;
const processId = { type: "string", description: "The `process` of an earlier result." } as const;

/** The buffered route, whose output the server shortens for a model. */
function lean(sandbox: Sandbox, fields: object, signal: AbortSignal | undefined): Promise<{ results?: RichResult[] }> {
  const { transport, path } = sandbox.link;
  return transport.call("POST", `${path}/exec`, { json: { timeout_s: TIMEOUT_S, ...fields }, signal });
}

export const commandTools = {
  run_command: tool({
    description:
      "Run a shell command in a Linux sandbox, and get its exit code and output. Files stay from call to call; the " +
      "working folder and variables do not. Long output is cut in the middle, and read_output has the rest.",
    required: { command: { type: "string", description: "Shell text." } },
    optional: {
      cwd: { type: "string", description: "The folder to run it in." },
      timeout_s: timeout,
      background: {
        type: "boolean",
        description: "Return its `process` at once and leave it running, with no default timeout. Use it for servers.",
      },
    },
    async run(sandbox, { background, ...fields }, signal) {
      if (!background) return lean(sandbox, fields, signal);
      const { command, ...options } = fields;
      return { process: (await sandbox.start(command, { ...options, signal })).id };
    },
  }),

  read_output: tool({
    description: "Get the state and output of a background command, or more of an output that was cut.",
    required: { process: processId },
    optional: {
      stdout_offset: { type: "integer", description: "The byte to start at. `next` has the one to go on from." },
      stderr_offset: { type: "integer", description: "The same for standard error." },
      length: { type: "integer", description: "The most bytes to read of each. Up to 8000 come uncut." },
      wait_s: { type: "integer", description: "First wait up to this many seconds for the command to end." },
    },
    async run(sandbox, { process, ...options }, signal) {
      return (await sandbox.processes.get(process, { signal })).output({ ...options, signal });
    },
  }),

  kill_process: tool({
    description: "End a background command, with all that it started.",
    required: { process: processId },
    optional: {},
    async run(sandbox, { process }, signal) {
      await (await sandbox.processes.get(process, { signal })).kill(9, { signal });
      return { killed: process };
    },
  }),

  run_code: tool({
    description:
      "Run Python or JavaScript in the sandbox, and get its output and the value of its last expression. Variables " +
      "and imports stay from call to call.",
    required: { code: { type: "string", description: "Source text." } },
    optional: {
      lang: { type: "string", description: "By default python.", enum: ["python", "javascript"] },
      timeout_s: timeout,
    },
    async run(sandbox, fields, signal) {
      const { results, ...result } = await lean(sandbox, fields, signal);
      // A picture in base64 would fill the context window, and tell the model nothing.
      const displayed = results?.slice(0, MAX_DISPLAYED).map(({ formats }) => ({
        text: formats["text/plain"]?.slice(0, BUDGET_BYTES / MAX_DISPLAYED),
        formats: Object.keys(formats),
      }));
      const more = (results?.length ?? 0) - MAX_DISPLAYED;
      return { ...result, displayed, ...(more > 0 && { more_displayed: more }) };
    },
  }),
};
