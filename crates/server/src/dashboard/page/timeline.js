// What a sandbox has done, from the audit log, the newest first.

import { audit } from "./api.js";
import { fill, h, keyed, refill } from "./dom.js";
import { COMMANDS, FILES, LABELS, NETWORK, fold, labelOf, measureOf, subjectOf, verdictOf } from "./events.js";
import { bytes, clock, count, duration, moment } from "./format.js";
import { outputOf } from "./output.js";
import { badge, block, button, choice, empty, facts } from "./parts.js";
import { poll } from "./poll.js";

/** @import {Child, Row} from "./dom.js" */
/** @import {TimelineEvent} from "./events.js" */
/** @import {Watched} from "./sandbox.js" */
/** @import {AuditRecord} from "./types.js" */

const RECORDS = 200;
const MOST_RECORDS = 2000;
/** More of a subject than this would not fit on its line. */
const BRIEF = 200;

const FILTERS = {
  activity: { label: "Activity", kinds: Object.keys(LABELS) },
  commands: { label: "Commands", kinds: COMMANDS },
  network: { label: "Network", kinds: NETWORK },
  files: { label: "Files", kinds: FILES },
  all: { label: "Every record", kinds: undefined },
};

/**
 * @param {string} name
 * @param {any} value
 * @returns {[string, Child]}
 */
function fact(name, value) {
  if (name === "duration_ms") return ["duration", duration(value / 1000)];
  if (name === "cpu_s") return ["CPU time", duration(value)];
  if (name === "peak_memory_bytes") return ["peak memory", bytes(value)];
  if (value?.sha256)
    return [
      name,
      value.bytes > 0 && h("span", "", bytes(value.bytes), h("span", "mono muted", ` SHA-256 ${value.sha256}`)),
    ];
  return [name.replaceAll("_", " "), block(typeof value === "string" ? value : JSON.stringify(value))];
}

/** @param {TimelineEvent} event */
function factsOf({ time, actor, target, detail }) {
  const known = Object.entries(detail).filter(
    ([name, value]) => value !== null && !["exit_code", "process"].includes(name),
  );
  return facts({
    ...Object.fromEntries(known.map(([name, value]) => fact(name, value))),
    target: target && h("span", "mono", target),
    recorded: `${moment(time)}, by ${actor}`,
  });
}

/**
 * @param {TimelineEvent} event
 * @param {Watched} sandbox
 * @param {AbortSignal} signal
 * @returns {Row<TimelineEvent>}
 */
function row(event, sandbox, signal) {
  const [line, about] = [h("summary"), h("div")];
  const details = h("details", "", line);
  let drawn = "";

  details.addEventListener("toggle", () => {
    if (!details.open) return void details.querySelector(".opened")?.remove();
    fill(about, factsOf(event));
    details.append(h("div", "opened stack", outputOf(event, sandbox, signal), about));
  });

  /** @param {TimelineEvent} now */
  function update(now) {
    const version = `${now.outcome} ${now.times}`;
    if (drawn === version) return;
    [event, drawn] = [now, version];
    const [subject, verdict] = [subjectOf(event), verdictOf(event)];
    fill(
      line,
      h("time", { datetime: event.time, class: "muted" }, clock(event.time)),
      h("span", "kind", labelOf(event)),
      h("code", "subject", subject.length > BRIEF ? `${subject.slice(0, BRIEF)}…` : subject),
      h("span", "muted measure", measureOf(event)),
      h("span", "verdict", verdict && badge(verdict.text, verdict.tone)),
    );
    if (details.open) refill(about, factsOf(event));
  }
  return { element: h("li", "", details), update };
}

/**
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 * @param {Watched} sandbox
 */
export function showTimeline(root, signal, sandbox) {
  /** @type {{filter: keyof FILTERS, last: number, records: AuditRecord[]}} A change of what is wanted replaces it. */
  let held = { filter: "activity", last: RECORDS, records: [] };
  const events = h("ol", { class: "card flush timeline", "aria-label": "Timeline", hidden: true });
  const setEvents = keyed(
    events,
    (/** @type {TimelineEvent} */ event) => event.key,
    (event) => row(event, sandbox, signal),
  );
  const none = empty(
    "Nothing of this kind yet",
    "Commands, file transfers and network decisions show here as they happen.",
    `stockade exec ${sandbox.id} -- uname -a`,
  );
  const older = button("Show older", () => want(held.filter, Math.min(held.last * 2, MOST_RECORDS)));
  const rest = h(
    "p",
    "muted",
    `These are the last ${count(MOST_RECORDS)} records. `,
    h("code", "", "stockade audit"),
    " has all.",
  );
  none.hidden = older.hidden = rest.hidden = true;

  /**
   * @param {keyof FILTERS} filter
   * @param {number} last
   */
  function want(filter, last) {
    held = { filter, last, records: [] };
    refresh();
  }

  const filters = choice("Show", FILTERS, held.filter, (filter) => want(filter, RECORDS));
  root.append(h("div", "controls", filters), events, none, h("div", "", older, rest));

  const refresh = poll(signal, 1000, async () => {
    const asked = held;
    const { filter, last, records } = asked;
    const query = { sandbox: sandbox.id, kind: FILTERS[filter].kinds?.join(), last, after: records.at(-1)?.seq };
    const added = await audit(signal, query);
    if (asked !== held || (added.length === 0 && records.length > 0)) return;
    held.records = [...records, ...added].slice(-last);
    setEvents(fold(held.records).reverse());
    const [isEmpty, isFull] = [held.records.length === 0, held.records.length === last];
    [events.hidden, none.hidden] = [isEmpty, !isEmpty];
    [older.hidden, rest.hidden] = [!isFull || last === MOST_RECORDS, !isFull || last < MOST_RECORDS];
  });
}
