// Line and bar plots. They stretch to their place, and their labels are ordinary text.

import { h, svg } from "./dom.js";
import { cores, mib, sum } from "./format.js";

/** @typedef {(value: number) => string} Format */

/**
 * The least round number that is no less than `value`, and whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {number[]} values One for each second, the newest last.
 * @param {number} seconds The width.
 * @param {number} top The value at the upper edge.
 * @param {string} kind
 */
export function line(values, seconds, top, kind) {
  const from = seconds - values.length;
  const points = values
    .map((value, at) => `${from + at},${(100 - Math.min(value / top, 1) * 100).toFixed(1)}`)
    .join(" ");
  const frame = { class: `line ${kind}`, viewBox: `0 0 ${seconds - 1} 100`, preserveAspectRatio: "none" };
  return svg(
    "svg",
    { ...frame, "aria-hidden": "true" },
    svg("polygon", { points: `${from},100 ${points} ${seconds - 1},100` }),
    svg("polyline", { points }),
  );
}

/**
 * @param {string} description For those who do not see it.
 * @param {number} top
 * @param {Format} format
 * @param {string[]} across
 * @param {Element} marks
 */
function withAxes(description, top, format, across, marks) {
  return h(
    "div",
    { class: "plot", role: "img", "aria-label": description },
    h("div", "up", ...[top, top / 2, 0].map((value) => h("span", "", format(value)))),
    h("div", "field", marks),
    h("div", "across", ...across.map((label) => h("span", "", label))),
  );
}

/**
 * @param {{title: string, kind: string, format: Format, top: (peak: number) => number}} measure
 * @param {number[]} values
 * @param {number} seconds
 * @param {string} note What follows the present value.
 */
export function livePlot({ title, kind, format, top }, values, seconds, note) {
  const [now, peak] = [values.at(-1) ?? 0, Math.max(0, ...values)];
  const description = `${title} in the last ${seconds} seconds: ${format(now)} now, and ${format(peak)} at most`;
  return [
    h("div", "plot-title", h("span", "muted", title), h("span", "figure", format(now)), h("span", "muted small", note)),
    withAxes(description, top(peak), format, [`${seconds} s ago`, "now"], line(values, seconds, top(peak), kind)),
  ];
}

export const CPU = {
  title: "CPU",
  kind: "cpu",
  format: cores,
  top: (/** @type {number} */ peak) => roundUp(Math.max(peak, 0.1)),
};

export const MEMORY = {
  title: "Memory",
  kind: "memory",
  format: mib,
  top: (/** @type {number} */ peak) => 2 ** Math.ceil(Math.log2(Math.max(peak, 16))),
};

/**
 * @param {string} description
 * @param {{label: string, parts: number[]}[]} bars The parts of each are stacked.
 * @param {string[]} names Of the parts.
 * @param {Format} format
 * @param {number} unit The axis has round numbers of this, and at least two.
 */
export function barPlot(description, bars, names, format, unit) {
  const top = unit * roundUp(Math.max(2, ...bars.map((bar) => sum(bar.parts) / unit)));
  const columns = bars.map(({ label, parts }) => {
    const pieces = parts.map((value, at) => {
      const piece = h("div", `series-${at}`);
      piece.style.height = `${(value / top) * 100}%`;
      return piece;
    });
    const title = `${label}: ${parts.map((value, at) => `${names[at]} ${format(value)}`).join(", ")}`;
    return h("div", { title }, ...pieces);
  });
  const across = [0, bars.length >> 1, bars.length - 1].map((at) => bars[at].label);
  return [
    withAxes(description, top, format, across, h("div", "bars", ...columns)),
    names.length > 1 && h("div", "legend", ...names.map((name, at) => h("span", "", h("i", `series-${at}`), name))),
  ];
}

/**
 * @param {number} share From 0 to 1.
 * @param {string} [kind]
 */
export function meter(share, kind = "series-0") {
  const filled = h("div", kind);
  filled.style.width = `${Math.min(share || 0, 1) * 100}%`;
  return h("div", "meter", filled);
}
