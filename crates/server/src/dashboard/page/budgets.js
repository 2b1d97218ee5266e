// Budgets, and how much of each is used.

import { h } from "./dom.js";
import { count, usd } from "./format.js";
import { badge, empty, sandboxLink, subheading } from "./parts.js";
import { meter } from "./plots.js";
import { liveTable } from "./table.js";

/** @import {Column} from "./table.js" */
/** @import {Budget, Budgeted} from "./types.js" */

/** @type {[Budgeted, string, (value: number) => string][]} */
const LIMITS = [
  ["spend_usd", "Spend", usd],
  ["tokens", "Tokens", count],
  ["commands", "Commands", count],
  ["sandboxes", "Sandboxes", count],
];

/** @param {Budget} budget */
const meters = ({ limits, used }) =>
  LIMITS.map(([name, label, format]) => {
    const limit = limits[name] ?? null;
    if (limit === null) return null;
    const bar = used[name] >= limit ? meter(1, "full") : meter(used[name] / limit);
    return h(
      "div",
      "measured",
      h("span", "", label),
      bar,
      h("span", "number", `${format(used[name])} of ${format(limit)}`),
    );
  });

/** @type {Column<Budget>[]} */
const COLUMNS = [
  { title: "For", cell: (it) => [`${it.scope} `, it.scope === "sandbox" ? sandboxLink(it.name) : it.name] },
  { title: "Set by", kind: "extra", cell: (it) => it.set_by },
  { title: "Used", cell: meters },
  { title: "State", kind: "extra", cell: (it) => (it.reached ? badge("reached", "bad") : badge("within", "good")) },
];

/** @param {Budget} it */
const keyOf = (it) => `${it.project} ${it.scope} ${it.name} ${it.set_by}`;

/** @param {AbortSignal} signal */
export function budgets(signal) {
  const none = empty(
    "No budgets",
    "A budget bounds what a sandbox, a task or a project may use.",
    "stockade budget --help",
  );
  return [subheading("Budgets"), ...liveTable("Budgets", "/budgets", signal, keyOf, COLUMNS, none)];
}
