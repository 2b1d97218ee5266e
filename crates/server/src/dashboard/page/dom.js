// Builds and updates elements. A string only ever becomes text, with its hidden characters shown.

import { escaped, visible } from "./visible.js";

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** @param {Child[]} children */
const nodes = (children) => children.flatMap((child) => (typeof child === "string" ? visible(child) : child || []));

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    const text = value === true ? "" : escaped(String(value));
    if (value === undefined || value === false) element.removeAttribute(name);
    else if (element.getAttribute(name) !== text) element.setAttribute(name, text);
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes] Or only its class.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  element.append(...nodes(children));
  return setAttributes(element, typeof attributes === "string" ? { class: attributes || undefined } : attributes);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Node[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.append(...children);
  return setAttributes(element, attributes);
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Replaces the content. If that had the focus, the element takes it, so that the keyboard keeps its place.
 * @param {HTMLElement} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const focused = document.activeElement;
  const hadFocus = element.contains(focused);
  element.replaceChildren(...nodes(children));
  if (hadFocus) focus(focused instanceof HTMLElement && focused.isConnected ? focused : element);
}

/**
 * Like `fill`, but leaves equal content alone, and with it the focus and the selection. Listeners are not compared.
 * @param {HTMLElement} element
 * @param {Child[]} children
 */
export function refill(element, ...children) {
  const wanted = /** @type {HTMLElement} */ (element.cloneNode());
  wanted.append(...nodes(children));
  wanted.normalize();
  if (!wanted.isEqualNode(element)) fill(element, ...wanted.childNodes);
}

/** @param {HTMLElement} element */
export function focus(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/**
 * @template Item
 * @typedef {{element: HTMLElement, update?: (item: Item) => void}} Row
 */

/**
 * Gives a function that makes `parent` have one child for each item. A child lasts for as long as its key does, and
 * the one that has the focus is never moved, since that would take the focus from it.
 * @template Item
 * @param {HTMLElement} parent
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => Row<Item>} make
 */
export function keyed(parent, keyOf, make) {
  /** @type {Map<string, Row<Item>>} */
  const rows = new Map();
  return (/** @type {Item[]} */ items) => {
    const wanted = new Map(items.map((item) => [keyOf(item), item]));
    for (const [key, { element }] of rows) {
      if (wanted.has(key)) continue;
      if (element.contains(document.activeElement)) focus(parent);
      element.remove();
      rows.delete(key);
    }
    let next = parent.firstChild;
    for (const [key, item] of wanted) {
      const row = rows.get(key) ?? make(item);
      rows.set(key, row);
      row.update?.(item);
      if (row.element === next || row.element.contains(document.activeElement)) next = row.element.nextSibling;
      else parent.insertBefore(row.element, next);
    }
  };
}
