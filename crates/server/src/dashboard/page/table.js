// A table that shows one page of its items, and updates in place.

import { list } from "./api.js";
import { h, keyed, refill } from "./dom.js";
import { pager } from "./parts.js";
import { poll } from "./poll.js";

/** @import {Child} from "./dom.js" */

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [kind] `number` aligns it right, and `extra` leaves it out on a narrow screen.
 * @property {(item: Item) => Child | Child[]} cell
 */

const PAGE = 50;

/**
 * @template Item
 * @param {string} label
 * @param {(item: Item) => string} keyOf
 * @param {Column<Item>[]} columns
 */
export function table(label, keyOf, columns) {
  /** @type {Item[]} */
  let items = [];
  const body = h("tbody");
  const setRows = keyed(body, keyOf, () => {
    const cells = columns.map((column) => h("td", column.kind));
    return {
      element: h("tr", "", ...cells),
      update: (item) => columns.forEach((column, at) => refill(cells[at], ...[column.cell(item)].flat())),
    };
  });
  const draw = () => setRows(pages.cut(items));
  const pages = pager(PAGE, draw);
  const head = h("tr", "", ...columns.map((column) => h("th", { scope: "col", class: column.kind }, column.title)));
  const grid = h("table", { "aria-label": label }, h("thead", "", head), body);
  const element = h("div", { class: "card flush", hidden: true }, pages.element, h("div", "scrolls", grid));
  return {
    element,
    rewind: pages.rewind,
    /** @param {Item[]} all */
    show(all) {
      items = all;
      element.hidden = all.length === 0;
      draw();
    },
  };
}

/**
 * A table of a listing that seldom changes, and what stands in its place while that is empty.
 * @template Item
 * @param {string} label
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(item: Item) => string} keyOf
 * @param {Column<Item>[]} columns
 * @param {HTMLElement} none
 */
export function liveTable(label, path, signal, keyOf, columns, none) {
  const rows = table(label, keyOf, columns);
  none.hidden = true;
  poll(signal, 5000, async () => {
    const all = await list(path, signal);
    rows.show(all);
    none.hidden = all.length > 0;
  });
  return [rows.element, none];
}
