// A command's output. To read it counts as use of the sandbox and wakes it, so that is done only on request.

import { get, hasCode } from "./api.js";
import { fill, h } from "./dom.js";
import { clock } from "./format.js";
import { block, button, code, notice } from "./parts.js";
import { messageOf } from "./status.js";

/** @import {TimelineEvent} from "./events.js" */
/** @import {Watched} from "./sandbox.js" */
/** @import {ProcessOutput} from "./types.js" */

const MOST_BYTES = 64 * 1024;
const GONE = "The output is no longer kept. It goes when the sandbox stops, or after many later commands.";

/**
 * @param {string} name
 * @param {string} text
 */
const stream = (name, text) => text && h("div", `output ${name}`, h("div", "muted small", name), block(text));

/**
 * Null for an event that has none.
 * @param {TimelineEvent} event
 * @param {Watched} sandbox
 * @param {AbortSignal} signal
 */
export function outputOf({ kind, target, detail }, sandbox, signal) {
  if ((kind !== "exec" && kind !== "process") || !target || !/^[a-z0-9]+$/.test(target) || detail.error) return null;
  const element = h("div", "stack");
  const say = (/** @type {string} */ text) => fill(element, h("p", "muted", text));

  /** @param {boolean} mayWake */
  async function read(mayWake) {
    if (sandbox.state() === "paused" && !mayWake) {
      const wake = button("Wake it and read the output", () => read(true));
      return fill(element, h("div", "controls", h("span", "muted", "The sandbox is paused."), wake));
    }
    if (!["running", "paused"].includes(sandbox.state())) return say(GONE);
    try {
      const path = `/sandboxes/${sandbox.id}/processes/${target}/output`;
      /** @type {ProcessOutput} */
      const { state, stdout, stderr, truncated } = await get(path, signal, { max_output_bytes: MOST_BYTES });
      const again = button("Read again", () => read(false));
      const unfinished = h("span", "muted", `It was still running at ${clock(new Date().toISOString())}.`);
      fill(
        element,
        stream("stdout", stdout),
        stream("stderr", stderr),
        !stdout && !stderr && h("p", "muted", "No output."),
        Boolean(truncated) && h("p", "muted", code(`stockade logs ${sandbox.id} ${target}`), " has the rest."),
        state === "running" && h("div", "controls", unfinished, again),
      );
    } catch (error) {
      if (hasCode(error, "process_not_found")) say(GONE);
      else fill(element, notice("bad", messageOf(error)));
    }
  }

  if (detail.stdout?.bytes === 0 && detail.stderr?.bytes === 0) say("No output.");
  else read(false);
  return element;
}
