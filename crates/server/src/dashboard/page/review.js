// A sandbox's changes. To compare pauses the sandbox for a moment, so that is done only on request.

import { get, getText, hasCode, post } from "./api.js";
import { diff } from "./diff.js";
import { fill, h } from "./dom.js";
import { moment, plural } from "./format.js";
import { button, code, empty, facts, notice, snippet } from "./parts.js";
import { splitPatch } from "./patch.js";
import { messageOf } from "./status.js";

/** @import {Watched} from "./sandbox.js" */
/** @import {Review} from "./types.js" */

const MOST_PATCH = 8 * 2 ** 20;

/** @param {Review} review */
function summary({ hash, sandbox, path, changes, commits, created_at }) {
  const held = changes.filter((change) => change.held).length;
  const tips = commits.map(({ id, names }) => h("div", "mono", `${id.slice(0, 12)} ${names.join(", ")}`));
  return h(
    "div",
    "card stack",
    facts({
      Changes: h("span", "", `${plural(changes.length, "file")} in `, code(path), `, as of ${moment(created_at)}`),
      "New commits": tips.length > 0 && h("div", "", ...tips),
      "Held back": held > 0 && h("span", "", `${plural(held, "file")}, promoted only with `, code("--release PATH")),
    }),
    h("p", "muted", "To write exactly these changes to your folder, run:"),
    snippet(`stockade promote ${sandbox} --review ${hash}`),
  );
}

/**
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 * @param {Watched} sandbox
 * @param {string} wanted A hash, or `latest`.
 */
export function showReview(root, signal, { id, state }, wanted) {
  if (state() === "deleted") return fill(root, empty("This sandbox is deleted", "Its reviews went with it."));
  const reviews = `/sandboxes/${id}/reviews`;
  const shown = h("div", "stack");
  let turn = 0;

  /** @param {Promise<Review>} coming */
  async function show(coming) {
    const own = ++turn;
    const content = await contentOf(coming).catch((error) => [explain(error)]);
    if (own === turn) fill(shown, ...content);
  }

  /** @param {Promise<Review>} coming */
  async function contentOf(coming) {
    const review = await coming;
    const outdated = review.outdated && notice("warn", "The folder has changed since this review was made.");
    if (review.changes.length === 0 && review.commits.length === 0) {
      return [outdated, empty("No changes", `Nothing in ${review.path} differed at ${moment(review.created_at)}.`)];
    }
    const { text, isWhole } = await getText(`${reviews}/${review.hash}/patch`, signal, MOST_PATCH);
    return [outdated, summary(review), diff(review.changes, splitPatch(text, isWhole))];
  }

  /** @param {unknown} error */
  function explain(error) {
    if (!hasCode(error, "review_not_found") || wanted !== "latest") return notice("bad", messageOf(error));
    const explanation = "Compare now to see what the sandbox has changed in its workspace, or run:";
    return empty("No review yet", explanation, `stockade diff ${id}`);
  }

  const folder = h("input", { placeholder: "/workspace", "aria-label": "Folder to compare", spellcheck: "false" });
  const compare = button(
    "Compare now",
    () => show(post(reviews, { path: folder.value.trim() || undefined })),
    "primary",
  );
  folder.addEventListener("keydown", (event) => event.key === "Enter" && compare.click());
  root.append(h("div", "controls", folder, compare, h("span", "muted", "It pauses the sandbox for a moment.")), shown);
  show(get(`${reviews}/${wanted}`, signal));
}
