// The live list of sandboxes.

import { list } from "./api.js";
import { h, refill } from "./dom.js";
import { ago, count, plural, sum, usd } from "./format.js";
import { choice, empty, heading, sandboxLink, stateBadge, tile } from "./parts.js";
import { CPU, MEMORY, line, livePlot } from "./plots.js";
import { poll } from "./poll.js";
import { table } from "./table.js";

/** @import {SandboxUsage} from "./types.js" */
/** @typedef {(a: SandboxUsage, b: SandboxUsage) => number} Order */

const SECONDS = 60;
const STATES = { all: "All", running: "Running", paused: "Paused", stopped: "Stopped", failed: "Failed" };

/** @param {number[]} values */
const latest = (values) => values.at(-1) ?? 0;

/** @param {SandboxUsage} it */
const nameOf = (it) => it.name ?? it.sandbox;

/** @satisfies {Record<string, {label: string, order: Order}>} */
const ORDERS = {
  newest: { label: "Newest", order: (a, b) => Date.parse(b.created_at) - Date.parse(a.created_at) },
  name: { label: "Name", order: (a, b) => nameOf(a).localeCompare(nameOf(b)) },
  cpu: { label: "CPU", order: (a, b) => latest(b.recent_cpus) - latest(a.recent_cpus) },
  memory: { label: "Memory", order: (a, b) => latest(b.recent_memory_mib) - latest(a.recent_memory_mib) },
  cost: { label: "Cost", order: (a, b) => (b.cost_usd ?? 0) - (a.cost_usd ?? 0) },
};

/**
 * It outlasts the view, so that the list is the same after a look at one sandbox.
 * @type {{text: string, state: keyof STATES, order: keyof ORDERS}}
 */
const chosen = { text: "", state: "all", order: "newest" };

/**
 * @param {number[]} values
 * @param {typeof CPU} measure
 * @param {number} least The least value at the upper edge.
 */
function spark(values, { kind, format }, least) {
  if (values.length === 0) return h("span", "muted", "–");
  return h("div", "spark", line(values, SECONDS, Math.max(least, ...values), kind), format(latest(values)));
}

/**
 * Adds up series that end at the same second.
 * @param {number[][]} series
 */
function total(series) {
  const sums = new Array(series.reduce((longest, values) => Math.max(longest, values.length), 0)).fill(0);
  for (const values of series) values.forEach((value, at) => (sums[sums.length - values.length + at] += value));
  return sums;
}

/** @param {SandboxUsage[]} all */
function summary(all) {
  const inState = (/** @type {string} */ state) => all.filter((it) => it.state === state).length;
  const others = ["creating", "paused", "stopped", "failed"].filter(inState).map((it) => `${count(inState(it))} ${it}`);
  const commands = plural(sum(all.map((it) => it.usage.commands)), "command");
  return [
    tile("Running", count(inState("running")), [...others, commands].join(" · ")),
    h("div", "card", ...livePlot(CPU, total(all.map((it) => it.recent_cpus)), SECONDS, "cores")),
    h("div", "card", ...livePlot(MEMORY, total(all.map((it) => it.recent_memory_mib)), SECONDS, "")),
  ];
}

/** @param {SandboxUsage[]} all */
function matching(all) {
  const words = chosen.text.toLowerCase().split(/\s+/);
  const matches = (/** @type {SandboxUsage} */ it) => {
    const text = [it.sandbox, it.name, it.template, it.task].join(" ").toLowerCase();
    return (chosen.state === "all" || it.state === chosen.state) && words.every((word) => text.includes(word));
  };
  return all.filter(matches).sort(ORDERS[chosen.order].order);
}

/**
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 */
export function showSandboxes(root, signal) {
  /** @type {SandboxUsage[]} */
  let all = [];
  const rows = table("Sandboxes", (/** @type {SandboxUsage} */ it) => it.sandbox, [
    { title: "Sandbox", cell: (it) => sandboxLink(it.sandbox, it.name) },
    { title: "State", cell: (it) => stateBadge(it.state) },
    { title: "Template", kind: "extra", cell: (it) => it.template },
    { title: "Task", kind: "extra", cell: (it) => it.task },
    { title: "CPU", kind: "number", cell: (it) => spark(it.recent_cpus, CPU, 1) },
    { title: "Memory", kind: "number", cell: (it) => spark(it.recent_memory_mib, MEMORY, 64) },
    { title: "Commands", kind: "number extra", cell: (it) => count(it.usage.commands) },
    { title: "Cost", kind: "number extra", cell: (it) => (it.cost_usd === null ? "–" : usd(it.cost_usd)) },
    { title: "Created", kind: "number extra", cell: (it) => ago(it.created_at) },
  ]);
  const overview = h("div", "overview");
  const noMatch = h("p", { class: "card muted", hidden: true }, "No sandbox matches.");
  const none = empty("No sandboxes yet", "One shows here as soon as it is made.", "stockade create --name scratch");
  const filter = h("input", {
    type: "search",
    value: chosen.text,
    placeholder: "Filter by name, id, template or task",
    "aria-label": "Filter",
    "aria-keyshortcuts": "/",
  });

  function draw() {
    const shown = matching(all);
    rows.show(shown);
    noMatch.hidden = shown.length > 0;
  }

  /** @param {Partial<typeof chosen>} change */
  function choose(change) {
    Object.assign(chosen, change);
    rows.rewind();
    draw();
  }

  filter.addEventListener("input", () => choose({ text: filter.value }));
  const goToFilter = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "/" || event.target === filter) return;
    event.preventDefault();
    filter.select();
  };
  document.addEventListener("keydown", goToFilter, { signal });

  const controls = h(
    "div",
    "controls",
    filter,
    choice("State", STATES, chosen.state, (state) => choose({ state })),
    choice("Order", ORDERS, chosen.order, (order) => choose({ order })),
  );
  const some = h("div", "stack", overview, controls, rows.element, noMatch);
  some.hidden = none.hidden = true;
  root.append(heading("Sandboxes"), some, none);

  poll(signal, 2000, async () => {
    all = await list("/usage", signal, { recent_s: SECONDS });
    [some.hidden, none.hidden] = [all.length === 0, all.length > 0];
    refill(overview, ...summary(all));
    draw();
  });
}
