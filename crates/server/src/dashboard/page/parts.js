// Small pieces that several views have.

import { fill, focus, h, setAttributes } from "./dom.js";
import { count, plural } from "./format.js";
import { announce, messageOf } from "./status.js";
import { visible } from "./visible.js";

/** @import {Child} from "./dom.js" */

/** How much of a long text is shown at first, and with each press. */
const STRETCH = 20_000;

/** @type {Record<string, string>} */
const STATE_TONES = { running: "good", creating: "info", paused: "warn", failed: "bad" };

/**
 * A button that is busy until its action ends, and reports a failure. It stays focusable meanwhile.
 * @param {string} label
 * @param {() => unknown} action
 * @param {string} [kind]
 */
export function button(label, action, kind) {
  const element = h("button", { type: "button", class: kind }, label);
  element.addEventListener("click", async () => {
    if (element.hasAttribute("aria-disabled") || element.hasAttribute("aria-busy")) return;
    setAttributes(element, { "aria-busy": "true" });
    try {
      await action();
    } catch (error) {
      if (element.isConnected) announce(messageOf(error), "bad");
    }
    setAttributes(element, { "aria-busy": false });
  });
  return element;
}

/**
 * Unlike `disabled`, this leaves the focus where it is.
 * @param {HTMLElement} element
 * @param {boolean} isEnabled
 */
export const enable = (element, isEnabled) => setAttributes(element, { "aria-disabled": !isEnabled && "true" });

/**
 * @template {string} Value
 * @param {string} label
 * @param {Record<Value, string | {label: string}>} options
 * @param {Value} chosen
 * @param {(value: Value) => void} onChange
 */
export function choice(label, options, chosen, onChange) {
  const select = h("select", { "aria-label": label });
  for (const value in options) {
    const option = options[value];
    select.append(h("option", { value }, typeof option === "string" ? option : option.label));
  }
  select.value = chosen;
  select.addEventListener("change", () => onChange(/** @type {Value} */ (select.value)));
  return h("label", "choice", h("span", "muted", label), select);
}

/**
 * @param {string} text
 * @param {string} [tone]
 */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/** @param {string} state */
export const stateBadge = (state) => badge(state, `state ${STATE_TONES[state] ?? ""}`);

/** @param {string} text */
export const code = (text) => h("code", "", text);

/**
 * Each item on a line of its own, which no line break in it can feign. False if there are none.
 * @param {string[]} items
 */
export const lines = (items) => items.length > 0 && h("ul", "items", ...items.map((item) => h("li", "mono", item)));

/**
 * @param {string} tone
 * @param {Child[]} children
 */
export const notice = (tone, ...children) => h("p", `notice ${tone}`, ...children);

/**
 * @param {string} id
 * @param {string | null} [name]
 */
export const sandboxLink = (id, name) => h("a", { href: `#/sandboxes/${id}`, class: !name && "mono" }, name ?? id);

/**
 * @param {string} title
 * @param {Child[]} controls
 */
export const heading = (title, ...controls) =>
  h("div", "heading", h("h1", "", title), h("div", "controls", ...controls));

/**
 * @param {string} title
 * @param {Child[]} controls
 */
export const subheading = (title, ...controls) =>
  h("div", "heading", h("h2", "", title), h("div", "controls", ...controls));

/**
 * Text to paste into a terminal or a file, so nothing that a sandbox wrote may be in it.
 * @param {string} text
 */
export function snippet(text) {
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    announce("Copied.");
  };
  return h("div", "snippet", block(text), isSecureContext && button("Copy", copy, "quiet"));
}

/**
 * @param {string} title
 * @param {string} explanation
 * @param {string[]} snippets What makes the missing thing.
 */
export const empty = (title, explanation, ...snippets) =>
  h("div", "card empty", h("h2", "", title), h("p", "muted", explanation), ...snippets.map(snippet));

/**
 * Text with its lines and tabs. A long one comes in stretches, and says how much is left.
 * @param {string} text
 * @param {number} [stretch]
 */
export function block(text, stretch = STRETCH) {
  const element = h("pre");
  let shown = 0;
  const showMore = () => {
    const end = shown + stretch;
    // A character of two code units stays whole.
    const piece = text.slice(shown, (text.codePointAt(end - 1) ?? 0) > 0xffff ? end + 1 : end);
    shown += piece.length;
    element.append(...visible(piece, "\n\t"));
    if (shown === text.length) return;
    const more = button(`Show more: ${plural(text.length - shown, "character")} left`, () => {
      more.remove();
      showMore();
      focus(element.querySelector("button") ?? element);
    });
    element.append(more);
  };
  showMore();
  return element;
}

/**
 * Appends a stretch of the items, and a button for the next.
 * @template Item
 * @param {HTMLElement} parent
 * @param {Item[]} items
 * @param {number} stretch
 * @param {string} noun
 * @param {(item: Item) => HTMLElement} make
 */
export function appendInStretches(parent, items, stretch, noun, make) {
  const made = items.slice(0, stretch).map(make);
  parent.append(...made);
  if (items.length <= stretch) return made;
  const showMore = () => {
    more.remove();
    focus(appendInStretches(parent, items.slice(stretch), stretch, noun, make)[0]);
  };
  const more = h("div", "more", button(`Show more: ${plural(items.length - stretch, noun)} left`, showMore));
  parent.append(more);
  return made;
}

/**
 * Terms and their values. One without a value is left out.
 * @param {Record<string, Child>} pairs
 */
export const facts = (pairs) =>
  h("dl", "facts", ...Object.entries(pairs).flatMap(([term, it]) => (it ? [h("dt", "", term), h("dd", "", it)] : [])));

/**
 * @param {string} label
 * @param {string} value
 * @param {string} [note]
 */
export const tile = (label, value, note) =>
  h("div", "card tile", h("div", "muted", label), h("div", "figure", value), note && h("div", "muted small", note));

/**
 * Controls that step through a long list.
 * @param {number} size
 * @param {() => void} onTurn
 */
export function pager(size, onTurn) {
  let page = 0;
  const turn = (/** @type {number} */ by) => () => {
    page += by;
    onTurn();
  };
  const [range, previous, next] = [h("span", "muted"), button("Previous", turn(-1)), button("Next", turn(1))];
  const element = h("div", { class: "pager", hidden: true }, range, previous, next);
  return {
    element,
    rewind: () => void (page = 0),
    /**
     * @template Item
     * @param {Item[]} items
     */
    cut(items) {
      page = Math.max(Math.min(page, Math.ceil(items.length / size) - 1), 0);
      const [from, to] = [page * size, Math.min((page + 1) * size, items.length)];
      element.hidden = items.length <= size;
      fill(range, `${count(from + 1)} to ${count(to)} of ${count(items.length)}`);
      enable(previous, from > 0);
      enable(next, to < items.length);
      return items.slice(from, to);
    },
  };
}
