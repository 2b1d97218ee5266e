// What was used and what it cost: over time, by group, against budgets, and on hosted services.

import { get } from "./api.js";
import { budgets } from "./budgets.js";
import { h, refill } from "./dom.js";
import { allTokens, compact, count, duration, plural, sum, usd } from "./format.js";
import { choice, code, empty, heading, notice, sandboxLink, snippet, subheading, tile } from "./parts.js";
import { barPlot, meter } from "./plots.js";
import { poll } from "./poll.js";
import { table } from "./table.js";

/** @import {CostGroup, CostReport} from "./types.js" */
/** @typedef {{label: string, names: string[], parts: (group: CostGroup) => number[], format: (value: number) => string}} Measure */

const RATES = "[rates]\ncpu_active_hour = 0.04\nmemory_provisioned_gib_hour = 0.005";
const HOUR_MS = 3600_000;

const STEP_MS = { hour: HOUR_MS, day: 24 * HOUR_MS };

/** @satisfies {Record<string, {label: string, by: keyof STEP_MS, steps: number}>} */
const PERIODS = {
  day: { label: "24 hours", by: "hour", steps: 24 },
  week: { label: "7 days", by: "day", steps: 7 },
  month: { label: "30 days", by: "day", steps: 30 },
};

/** @satisfies {Record<string, Measure>} */
const MEASURES = {
  cost: {
    label: "Cost",
    names: ["Compute", "Tokens", "Outside"],
    parts: (it) => [it.compute_usd, it.tokens_usd, it.outside_usd],
    format: usd,
  },
  cpu: { label: "CPU time", names: ["CPU time"], parts: (it) => [it.usage.cpu_active_s], format: duration },
  running: { label: "Running time", names: ["Running time"], parts: (it) => [it.usage.running_s], format: duration },
  commands: { label: "Commands", names: ["Commands"], parts: (it) => [it.usage.commands], format: compact },
  tokens: { label: "Tokens", names: ["Tokens"], parts: (it) => [allTokens(it.usage)], format: compact },
};

const GROUPS = {
  task: "Task",
  sandbox: "Sandbox",
  "label:model": "Model label",
  project: "Project",
  hour: "Hour",
  day: "Day",
};

/**
 * The start of each step of a period that ends now.
 * @param {keyof PERIODS} period
 */
function stepsOf(period) {
  const { by, steps } = PERIODS[period];
  const ms = STEP_MS[by];
  const first = (Math.floor(Date.now() / ms) - steps + 1) * ms;
  return Array.from({ length: steps }, (_, at) => new Date(first + at * ms).toISOString());
}

/** @param {CostReport} report */
function totals({ total, has_rates }) {
  const { usage, per_completed_task_usd: each } = total;
  const tasks = `${count(total.completed_tasks)} of ${plural(total.tasks, "task")} completed`;
  return [
    (has_rates || total.total_usd > 0) &&
      tile("Total", usd(total.total_usd), plural(total.sandboxes, "sandbox", "sandboxes")),
    has_rates && tile("Per completed task", each === null ? "–" : usd(each), tasks),
    tile("CPU time", duration(usage.cpu_active_s), `in ${duration(usage.running_s)} of running`),
    tile("Commands", count(usage.commands)),
    tile("Tokens", compact(allTokens(usage))),
  ];
}

/**
 * @param {CostReport} report
 * @param {keyof PERIODS} period
 * @param {Measure} measure
 */
function overTime(report, period, { label, names, parts, format }) {
  const { by } = PERIODS[period];
  const bars = stepsOf(period).map((time) => {
    const group = report.groups.find(({ key }) => Date.parse(key ?? "") === Date.parse(time));
    return { label: by === "hour" ? time.slice(11, 16) : time.slice(0, 10), parts: group ? parts(group) : [] };
  });
  const peak = Math.max(...bars.map((bar) => sum(bar.parts)));
  const units = format === duration ? [3600, 60, 0.01] : [format === usd ? 0.0001 : 1];
  const unit = units.find((it) => peak >= 2 * it) ?? Math.min(...units);
  const title = `${label} by ${by}, in UTC`;
  return [h("p", "muted", title), ...barPlot(`${title}: at most ${format(peak)}`, bars, names, format, unit)];
}

/** @param {CostReport} report */
function elsewhere({ total, has_rates, compared_on }) {
  const hosted = Object.entries(total.elsewhere_usd).sort(([, a], [, b]) => a - b);
  const most = Math.max(total.compute_usd, ...hosted.map(([, cost]) => cost));
  const row = (/** @type {string} */ name, /** @type {number} */ cost, /** @type {string} */ kind) =>
    h("div", "measured", h("span", "", name), meter(cost / most, kind), h("span", "number", usd(cost)));
  if (hosted.length === 0) return [];
  return [
    subheading("The same compute elsewhere"),
    h(
      "div",
      "card stack",
      has_rates && row("Here", total.compute_usd, "series-0"),
      ...hosted.map(([name, cost]) => row(name, cost, "neutral")),
      h("p", "muted small", `At the rates that they had published on ${compared_on}.`),
    ),
  ];
}

/**
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 */
export function showCost(root, signal) {
  /** @type {{period: keyof PERIODS, measure?: keyof MEASURES, by: keyof GROUPS}} A choice replaces it. */
  let chosen = { period: "day", by: "task" };
  /** @type {keyof GROUPS} */
  let groupedBy = chosen.by;
  const choose = (/** @type {Partial<typeof chosen>} */ change) => {
    chosen = { ...chosen, ...change };
    groups.rewind();
    refresh();
  };

  const groups = table("Cost by group", (/** @type {CostGroup} */ it) => it.key ?? "", [
    {
      title: "Group",
      cell: ({ key }) => (!key ? h("span", "muted", "None") : groupedBy === "sandbox" ? sandboxLink(key) : key),
    },
    { title: "Sandboxes", kind: "number extra", cell: (it) => count(it.sandboxes) },
    {
      title: "Tasks passed",
      kind: "number extra",
      cell: (it) => (it.tasks ? `${count(it.completed_tasks)} of ${count(it.tasks)}` : "–"),
    },
    { title: "Commands", kind: "number extra", cell: (it) => count(it.usage.commands) },
    { title: "CPU time", kind: "number", cell: (it) => duration(it.usage.cpu_active_s) },
    { title: "Tokens", kind: "number extra", cell: (it) => compact(allTokens(it.usage)) },
    { title: "Cost", kind: "number", cell: (it) => usd(it.total_usd) },
  ]);
  const [tiles, plot, unpriced, hosted] = [h("div", "tiles"), h("div", "card stack tall"), h("div"), h("div", "stack")];
  const noRates = h(
    "div",
    "card stack",
    h("p", "", "This server has no rate card, so its usage has no price. Add one to its ", code("config.toml"), ":"),
    snippet(RATES),
  );
  const none = empty(
    "No usage in this period",
    "Name a task to see what it costs:",
    "stockade run --task demo -- uname -a",
  );
  const measures = choice("Plot", MEASURES, "cost", (measure) => choose({ measure }));
  const grouping = subheading(
    "Breakdown",
    choice("By", GROUPS, chosen.by, (by) => choose({ by })),
  );
  const some = h("div", "stack", tiles, unpriced, plot, grouping, groups.element, hosted);
  some.hidden = none.hidden = noRates.hidden = true;
  const periods = choice("Period", PERIODS, chosen.period, (period) => choose({ period }));
  root.append(heading("Cost", measures, periods), noRates, none, some, ...budgets(signal));

  const refresh = poll(signal, 10_000, async () => {
    const asked = chosen;
    const [since] = stepsOf(asked.period);
    /** @type {CostReport[]} */
    const [report, grouped] = await Promise.all([
      get("/cost", signal, { by: PERIODS[asked.period].by, since, compare: true }),
      get("/cost", signal, { by: asked.by, since }),
    ]);
    if (asked !== chosen) return;
    const measure = asked.measure ?? (report.has_rates ? "cost" : "cpu");
    for (const select of measures.querySelectorAll("select")) select.value = measure;
    noRates.hidden = report.has_rates;
    [some.hidden, none.hidden] = [report.groups.length === 0, report.groups.length > 0];
    refill(tiles, ...totals(report));
    const models = report.has_rates && report.unpriced_models.join(", ");
    refill(unpriced, models && notice("warn", `The rate card has no price for the tokens of ${models}.`));
    refill(plot, ...overTime(report, asked.period, MEASURES[measure]));
    refill(hosted, ...elsewhere(report));
    groupedBy = asked.by;
    const size = (/** @type {CostGroup} */ it) => sum(MEASURES[measure].parts(it));
    groups.show(asked.by in STEP_MS ? grouped.groups.reverse() : grouped.groups.sort((a, b) => size(b) - size(a)));
  });
}
