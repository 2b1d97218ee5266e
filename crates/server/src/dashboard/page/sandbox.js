// One sandbox: its plots and controls, above its timeline, its changes or its details.

import { get, hasCode, post } from "./api.js";
import { showDetails } from "./details.js";
import { fill, focus, h, refill } from "./dom.js";
import { allTokens, bytes, compact, count, duration, mib, moment, plural, usd } from "./format.js";
import { button, empty, enable, facts, notice, stateBadge } from "./parts.js";
import { CPU, MEMORY, livePlot } from "./plots.js";
import { poll } from "./poll.js";
import { showReview } from "./review.js";
import { showTimeline } from "./timeline.js";

/** @import {SandboxUsage} from "./types.js" */
/** @typedef {{id: string, state: () => string}} Watched A sandbox, and its state at the last refresh. */

const SECONDS = 120;
const TABS = { "": "Timeline", changes: "Changes", details: "Details" };
const ACTIONS = [
  { label: "Pause", route: "pause", from: ["running"] },
  { label: "Resume", route: "resume", from: ["paused", "stopped"] },
  {
    label: "Stop",
    route: "stop",
    from: ["running", "paused"],
    question: "Stop it? Its processes end, and its files stay.",
  },
];

/** @param {SandboxUsage} it */
function summary({ usage, limits, cost_usd, recent_cpus, recent_memory_mib }) {
  const totals = facts({
    Commands: count(usage.commands),
    "CPU time": duration(usage.cpu_active_s),
    Network: `${bytes(usage.received_bytes)} in, ${bytes(usage.sent_bytes)} out`,
    Tokens: allTokens(usage) > 0 && compact(allTokens(usage)),
    Cost: cost_usd !== null && usd(cost_usd),
  });
  return [
    h("div", "card", totals),
    h("div", "card", ...livePlot(CPU, recent_cpus, SECONDS, `of ${plural(limits.cpus, "core")}`)),
    h("div", "card", ...livePlot(MEMORY, recent_memory_mib, SECONDS, `of ${mib(limits.memory_mib)}`)),
  ];
}

/**
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 * @param {string} reference A name or an id.
 * @param {string} [tab]
 * @param {string} [review]
 */
export function showSandbox(root, signal, reference, tab = "", review = "latest") {
  /** @type {SandboxUsage | undefined} */
  let sandbox;
  const [title, about, overview, panel] = [h("h1"), h("p", "muted"), h("div", "overview"), h("div", "stack")];
  const buttons = ACTIONS.map(({ label, route, question }) =>
    button(label, async () => {
      if (question && !confirm(question)) return;
      await post(`/sandboxes/${sandbox?.sandbox}/${route}`);
      refresh();
    }),
  );

  /** @param {SandboxUsage} first */
  function open({ sandbox: id, self_reported }) {
    const links = Object.entries(TABS).map(([name, label]) =>
      h("a", { href: `#/sandboxes/${id}${name && "/"}${name}`, "aria-current": name === tab && "page" }, label),
    );
    fill(
      root,
      h("div", "heading", h("div", "", title, about), h("div", "controls", ...buttons)),
      overview,
      self_reported && notice("", "This host has no cgroup for the sandbox, so CPU and memory are as it reports them."),
      h("nav", { class: "tabs", "aria-label": "This sandbox" }, ...links),
      panel,
    );
    const link = links.find((it) => it.ariaCurrent);
    if (tab && link && document.activeElement === root) focus(link);
    const watched = { id, state: () => sandbox?.state ?? "" };
    if (tab === "changes") showReview(panel, signal, watched, review);
    else if (tab === "details") showDetails(panel, signal, watched);
    else showTimeline(panel, signal, watched);
  }

  const refresh = poll(signal, 1000, async () => {
    const isFirst = !sandbox;
    /** @type {SandboxUsage} */
    let now;
    try {
      now = sandbox = await get(`/sandboxes/${sandbox?.sandbox ?? reference}/usage`, signal, { recent_s: SECONDS });
    } catch (error) {
      if (!isFirst || !hasCode(error, "sandbox_not_found")) throw error;
      return refill(root, empty("No such sandbox", `This project has no sandbox ${reference}.`));
    }
    if (isFirst) open(now);
    refill(title, now.name ?? now.sandbox, " ", stateBadge(now.state));
    const said = [
      now.name && now.sandbox,
      now.template,
      now.task && `task ${now.task}`,
      `created ${moment(now.created_at)}`,
    ];
    refill(about, said.filter(Boolean).join(" · "));
    refill(overview, ...summary(now));
    ACTIONS.forEach(({ from }, at) => enable(buttons[at], from.includes(now.state)));
  });
}
