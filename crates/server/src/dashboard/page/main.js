// Signs in, and shows the view that the address names.

import { hasCode, session, sessionEvents, signIn } from "./api.js";
import { showApprovals } from "./approvals.js";
import { showCost } from "./cost.js";
import { byId, fill, focus } from "./dom.js";
import { inbox, watchInbox } from "./inbox.js";
import { empty } from "./parts.js";
import { showSandbox } from "./sandbox.js";
import { showSandboxes } from "./sandboxes.js";
import { showSnapshots } from "./snapshots.js";
import { messageOf } from "./status.js";
import { showTemplates } from "./templates.js";
import { offerThemes } from "./theme.js";

/** @typedef {(root: HTMLElement, signal: AbortSignal, ...parts: string[]) => void} View */

/**
 * What a pattern captures goes into a request's path, so it takes only ids and names.
 * @type {[RegExp, string, View][]}
 */
const ROUTES = [
  [/^#\/sandboxes$/, "Sandboxes", showSandboxes],
  [/^#\/sandboxes\/([a-z0-9][\w.-]*)(?:\/(changes|details)(?:\/([0-9a-f]+))?)?$/i, "Sandbox", showSandbox],
  [/^#\/approvals$/, "Approvals", showApprovals],
  [/^#\/cost$/, "Cost", showCost],
  [/^#\/templates$/, "Templates", showTemplates],
  [/^#\/snapshots$/, "Snapshots", showSnapshots],
];
const HOME = "#/sandboxes";

const root = byId("view");
let ofSession = new AbortController();
let ofView = new AbortController();
let title = "";

function showTitle() {
  const waiting = session() ? (inbox.waiting?.length ?? 0) : 0;
  document.title = `${waiting ? `(${waiting}) ` : ""}${title} · Stockade`;
  fill(byId("waiting"), String(waiting));
  byId("waiting").hidden = !waiting;
}

function route() {
  ofView.abort();
  ofView = new AbortController();
  if (!ROUTES.some(([pattern]) => pattern.test(location.hash))) history.replaceState(null, "", HOME);
  for (const link of byId("sections").querySelectorAll("a")) {
    link.ariaCurrent = location.hash.startsWith(link.hash) ? "page" : null;
  }
  for (const [pattern, name, show] of ROUTES) {
    const match = pattern.exec(location.hash);
    if (!match) continue;
    title = name;
    fill(root);
    show(root, ofView.signal, ...match.slice(1));
  }
  showTitle();
}

/** @param {string} [why] Why there may be no session. */
function start(why = "This tab is not signed in.") {
  ofSession.abort();
  ofView.abort();
  const signedIn = session();
  byId("sections").hidden = !signedIn;
  fill(byId("who"), signedIn && `${signedIn.actor} in ${signedIn.project}`);
  if (signedIn) {
    ofSession = new AbortController();
    watchInbox(ofSession.signal);
    return route();
  }
  title = "Sign in";
  showTitle();
  fill(root, empty(title, `${why} This command opens the dashboard, signed in:`, "stockade dashboard"));
}

/** Trades the ticket in the address, if there is one, for a session. */
async function enter() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket === null) return start();
  history.replaceState(null, "", HOME);
  try {
    await signIn(ticket);
    start();
  } catch (error) {
    start(hasCode(error, "unauthenticated") ? "That link has been used, or has expired." : messageOf(error));
  }
}

addEventListener("hashchange", () => {
  if (location.hash.startsWith("#ticket=")) return void enter();
  if (!session()) return;
  route();
  if (!root.contains(document.activeElement)) focus(root);
  scrollTo(0, 0);
});
sessionEvents.addEventListener("ended", () => start("The session has ended."));
inbox.events.addEventListener("change", showTitle);
byId("skip").addEventListener("click", () => focus(root));
offerThemes(/** @type {HTMLSelectElement} */ (byId("theme")));
enter();
