// The inbox: all that each approval holds, and then its answers.

import { get, post, session } from "./api.js";
import { fill, focus, h, keyed, refill } from "./dom.js";
import { bytes, count, plural, within } from "./format.js";
import { inbox } from "./inbox.js";
import { badge, block, button, code, empty, enable, facts, heading, lines, notice, sandboxLink } from "./parts.js";
import { announce } from "./status.js";

/** @import {Child, Row} from "./dom.js" */
/** @import {Approval, Payload} from "./types.js" */

const SHOWN = 20;
/** When one approval takes another's place, a click that was meant for the first must not answer it. */
const SETTLE_MS = 700;
const TITLES = {
  request: "Send a request",
  connection: "Open a connection",
  command: "Run a command",
  promotion: "Promote changes",
};
const EXAMPLE = '[[commands]]\nmatch = "git push *"\naction = "ask"';

/**
 * @param {Payload} payload
 * @param {() => Promise<void>} fetchWhole
 */
function content({ size_bytes, text, data }, fetchWhole) {
  if (size_bytes === 0) return null;
  if (text !== undefined) return block(text);
  if (data === undefined) return h("div", "", button(`Show all ${bytes(size_bytes)}`, fetchWhole));
  const escaped = atob(data).replace(/[^ -~\n]/g, (byte) => `\\x${byte.charCodeAt(0).toString(16).padStart(2, "0")}`);
  return h("div", "", h("p", "muted", `${bytes(size_bytes)} that are not UTF-8:`), block(escaped));
}

/**
 * @param {Approval} approval
 * @param {() => Promise<void>} fetchWhole
 * @returns {[string, Record<string, Child>]} The thing itself, and what goes with it.
 */
function describe({ subject: it, sandbox }, fetchWhole) {
  switch (it.type) {
    case "request":
      return [
        `${it.method} ${it.url}`,
        {
          Secrets: it.secrets.length > 0 && badge(it.secrets.join(", "), "warn"),
          Headers: lines(it.headers.map(([name, value]) => `${name}: ${value}`)),
          Body: content(it.body, fetchWhole),
        },
      ];
    case "connection":
      return [`${it.host}:${it.port}`, { Content: "Not known. Once it is open, it may carry anything." }];
    case "command":
      return [
        it.command,
        {
          Folder: it.cwd && code(it.cwd),
          User: it.user && code(it.user),
          Variables: lines(Object.entries(it.env).map(([name, value]) => `${name}=${value}`)),
          Input: content(it.stdin, fetchWhole),
          "More input": it.open_stdin && "It can be given more once it runs.",
        },
      ];
    case "promotion":
      return [
        it.commit ? `The commit ${it.commit}` : plural(it.count, "change"),
        {
          Review: h("a", { href: `#/sandboxes/${sandbox}/changes/${it.review}`, class: "mono" }, it.review),
          Paths: lines(it.paths),
          "Not listed": it.count > it.paths.length && plural(it.count - it.paths.length, "more path"),
          Released: lines(it.released),
        },
      ];
  }
}

/**
 * @param {Approval} approval
 * @param {AbortSignal} signal
 * @returns {Row<Approval>}
 */
function card(approval, signal) {
  const { id, project, sandbox, subject, rule, covers, expires_at } = approval;
  const [origin, deadline, held] = [h("span"), h("span", "muted"), h("div", "stack")];
  const title = h("h2", { id: `approval-${id}` }, `${TITLES[subject.type]} from `, origin);

  /** @param {Approval} shown */
  function draw(shown) {
    const [thing, more] = describe(shown, async () => draw(await get(`/approvals/${id}`, signal)));
    fill(held, h("div", "held", block(thing)), facts({ ...more, Rule: code(rule), "Always covers": code(covers) }));
  }
  draw(approval);

  // The administrator answers for every project, and sees the sandboxes of only one.
  if (project === session()?.project) {
    fill(origin, sandboxLink(sandbox));
    const named = (/** @type {{name: string | null}} */ { name }) => refill(origin, sandboxLink(sandbox, name));
    get(`/sandboxes/${sandbox}/usage`, signal).then(named, () => {});
  } else {
    fill(origin, `${sandbox} in ${project}`);
  }

  /**
   * @param {string} route
   * @param {object | undefined} body
   * @param {string} said
   */
  const answer = (route, body, said) => async () => {
    await post(`/approvals/${id}/${route}`, body).finally(inbox.refresh);
    announce(said);
    buttons.forEach((it) => enable(it, false));
  };
  const buttons = [
    button("Deny", answer("deny", undefined, "Denied."), "danger"),
    button("Approve once", answer("approve", { scope: "once" }, "Approved."), "primary"),
    button("Approve always", answer("approve", { scope: "sandbox" }, "Approved for the sandbox's life.")),
  ];
  buttons.slice(1).forEach((it) => enable(it, session()?.may_approve === true));

  const parts = [h("div", "heading", title, deadline), held, h("div", "controls", ...buttons)];
  return {
    element: h("article", { class: "card stack approval", "aria-labelledby": title.id }, ...parts),
    update: () => refill(deadline, `With no answer, it is denied ${within(expires_at)}`),
  };
}

/**
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 */
export function showApprovals(root, signal) {
  const [cards, rest] = [h("div", "stack"), h("p", "muted")];
  const setCards = keyed(
    cards,
    (/** @type {Approval} */ it) => it.id,
    (it) => card(it, signal),
  );
  const none = empty(
    "Nothing waits for an answer",
    "A rule that asks holds a command or a request here. Put one in policy.toml, and give that to a sandbox:",
    EXAMPLE,
    "stockade create --policy-file policy.toml",
  );
  none.hidden = true;
  /** @type {Approval[]} */
  let shown = [];
  let timer = 0;

  function draw() {
    if (!inbox.waiting) return;
    const next = inbox.waiting.slice(0, SHOWN);
    if (shown.some(({ id }, at) => next[at]?.id !== id)) {
      cards.classList.add("settling");
      clearTimeout(timer);
      timer = setTimeout(() => cards.classList.remove("settling"), SETTLE_MS);
    }
    shown = next;
    setCards(shown);
    if (shown.length === 0 && document.activeElement === cards) focus(root);
    none.hidden = shown.length > 0;
    refill(rest, inbox.waiting.length > SHOWN && `${count(inbox.waiting.length - SHOWN)} more wait behind these.`);
  }

  const mayOnlyDeny = notice("", "This key can only deny. One made with ", code("--allow-approve"), " can approve.");
  fill(root, heading("Approvals"), !session()?.may_approve && mayOnlyDeny, cards, rest, none);
  inbox.events.addEventListener("change", draw, { signal });
  draw();
}
