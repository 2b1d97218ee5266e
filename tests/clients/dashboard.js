// The dashboard in Chromium, on a real server with real sandboxes. Each step builds on those before it.
// It needs an empty STOCKADE_DATA_DIR, a folder to work in, and a network namespace that has only loopback.
/* global document, window, getComputedStyle, sessionStorage */
"use strict";
const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const { promisify } = require("node:util");
const { launch } = require("./chromium.js");

const CONFIG = `pool = 0
resolve = ["a.test=127.0.0.1"]
[rates]
cpu_active_hour = 0.04
memory_provisioned_gib_hour = 0.005`;
const MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>";
const HOSTILE = `${MARKUP}\x1b[2J\u202egnp.exe`;
const HOSTILE_AS_SHOWN = `${MARKUP}\\x1b[2J\\u{202e}gnp.exe`;
const MOST_TABS = 60;

/** The page, its origin, and the origin of a site that is not the dashboard. */
let page, origin, elsewhere;

const start = (...args) => {
  const running = promisify(execFile)(process.env.STOCKADE_TEST_BINARY, args);
  running.child.stdin.end();
  return running;
};
const stockade = async (...args) => (await start(...args)).stdout.trim();
const ending = (...args) => start(...args).catch((failure) => failure);
const stateOf = async (name) => JSON.parse(await stockade("inspect", name)).state;

const see = (text, within = page) => within.getByText(text).filter({ visible: true }).first().waitFor();
const link = (name) => page.getByRole("link", { name, exact: true });
const button = (name) => page.getByRole("button", { name, exact: true });
const row = (text) => page.getByRole("row").filter({ hasText: text });
const event = (text) => page.locator(".timeline > li").filter({ has: page.locator("summary", { hasText: text }) });
const visit = (path) => page.goto(`${origin}/dashboard/#/${path}`);
const token = () => page.evaluate(() => JSON.parse(sessionStorage.getItem("stockade.session")).token);

/** Tabs to the element, and presses Enter. */
async function press(target) {
  await target.waitFor();
  for (let tabs = 0; !(await target.evaluate((it) => it === document.activeElement)); tabs++) {
    assert(tabs < MOST_TABS, `the keyboard does not reach ${target}`);
    await page.keyboard.press("Tab");
  }
  assert.equal(await target.evaluate((it) => getComputedStyle(it).outlineStyle), "solid");
  await page.keyboard.press("Enter");
}

async function assertOnlyText() {
  assert.equal(await page.locator("main :is(img, script)").count(), 0);
  const text = await page.locator("body").textContent();
  assert(!text.includes("\x1b") && !text.includes("\u202e"));
}

/** Runs `look` on a tab that has no session, and whose console may complain. */
async function inOtherTab(url, look) {
  const other = await page.context().newPage();
  await other.goto(url);
  await look(other);
  await other.close();
}

const STEPS = {
  async "a link signs in once, and leaves no ticket or cookie"() {
    const url = await stockade("dashboard", "--print");
    origin = new URL(url).origin;
    const reply = await page.goto(url);
    assert.match(reply.headers()["content-security-policy"], /^default-src 'none'; script-src 'self';/);
    await see("admin in default");
    assert.equal(page.url(), `${origin}/dashboard/#/sandboxes`);
    assert.deepEqual(await page.context().cookies(), []);
    await inOtherTab(url, async (other) => {
      await see("That link has been used", other);
      assert.equal(await other.getByRole("navigation").count(), 0);
    });
    await page.reload();
    await see("admin in default");
  },

  async "an empty view says what fills it"() {
    for (const [name, ...texts] of [
      ["Approvals", "Nothing waits for an answer", 'action = "ask"'],
      ["Cost", "No usage in this period", "stockade run --task", "No budgets"],
      ["Templates", "No templates yet", "stockade template pull"],
      ["Snapshots", "No snapshots yet", "stockade snapshot create", "No volumes yet"],
      ["Sandboxes", "No sandboxes yet", "stockade create"],
    ]) {
      await press(link(name));
      for (const text of texts) await see(text);
    }
  },

  async "new sandboxes appear, with plots of what they use"() {
    fs.mkdirSync("project");
    fs.writeFileSync("project/notes.txt", "kept\nbefore\n");
    fs.writeFileSync("project/gone.txt", "gone\n");
    const network = `[[network]]\nhost = "a.test:${new URL(elsewhere).port}"\nmethods = ["GET"]`;
    fs.writeFileSync("policy.toml", `${network}\n[[commands]]\nmatch = "echo held*"\naction = "ask"`);
    const options = ["--workspace", "project", "--policy-file", "policy.toml", "--label", `model=${MARKUP}\u202e`];
    await stockade("create", "--name", "busy", "--task", "mend", ...options);
    await stockade("create", "--name", "quiet");
    const burn =
      "import time\nheld = b'x' * (80 << 20)\nprint('burning', flush=True)\nwhile 1: sum(range(10**6)); time.sleep(.03)";
    const process = await stockade("exec", "--detach", "busy", "--", "python3", "-c", burn);
    await see(/^(?!0\.00)\d\.\d\d$/, row("busy"));
    await see(/^([89]\d|1\d\d)(\.\d)? MiB$/, row("busy"));
    const heights = async (kind) => (await row("busy").locator(`.${kind} polyline`).getAttribute("points")).split(" ");
    for (const kind of ["cpu", "memory"]) assert((await heights(kind)).some((point) => !point.endsWith(",100.0")));

    await page.keyboard.press("/");
    await page.keyboard.type("mend");
    await row("quiet").waitFor({ state: "detached" });
    await press(link("busy"));
    await page.getByRole("heading", { name: "busy running" }).waitFor();
    await page.getByRole("img", { name: /^CPU in the last 120 seconds: .* and (?!0\.00)[\d.]+ at most/ }).waitFor();
    await press(event("burning").locator("summary"));
    await see(/^burning\s*$/, event("burning"));
    await see("It was still running at");
    await stockade("kill", "busy", process);
    await see(/^exit 1\d\d$/, event("burning"));
  },

  async "the timeline has commands, their output and network decisions"() {
    const site = `a.test:${new URL(elsewhere).port}`;
    await stockade("exec", "busy", "-c", `curl -s http://${site}/allowed; getent hosts b.test; true`);
    await see("allowed", event(`GET ${site}/allowed`).locator(".verdict"));
    await see("refused", event(/Look-up\s*b\.test/).first().locator(".verdict"));

    await ending("exec", "busy", "--", "sh", "-c", 'echo "$0"; echo "went" "wrong" >&2; exit 3', HOSTILE);
    await see("exit 3", event("wrong"));
    await press(event("wrong").locator("summary"));
    await see("went wrong", page.locator(".stderr"));
    await see(MARKUP, event("wrong").locator(".stdout"));
    await see("\\u{202e}gnp.exe", event("wrong").locator(".stdout"));
    await assertOnlyText();

    await page.getByLabel("Show").selectOption("Network");
    await event("wrong").waitFor({ state: "detached" });
    await event(`GET ${site}/allowed`).waitFor();
  },

  async "the keyboard alone approves and denies"() {
    const approved = ending("exec", "busy", "--", "echo", "held", HOSTILE);
    await press(link("Approvals 1"));
    await see(HOSTILE_AS_SHOWN, page.locator(".held"));
    await page.getByRole("heading", { name: "Run a command from busy" }).waitFor();
    assert.equal(await page.title(), "(1) Approvals · Stockade");
    await assertOnlyText();
    await press(button("Approve once"));
    assert.equal((await approved).stdout, `held ${HOSTILE}\n`);
    await see("Nothing waits for an answer");

    const denied = ending("exec", "busy", "--", "echo", "held", "again");
    await see("held again");
    await press(button("Deny"));
    const { code, stdout } = await denied;
    assert.deepEqual([code, stdout], [125, ""]);
    await see("Nothing waits for an answer");

    await visit("sandboxes/busy");
    await see("approved", event(/Ask\s*echo held .*img/).locator(".verdict"));
    await see("policy denied", event(/Ask\s*echo held again/).locator(".verdict"));
  },

  async "a diff shows each change, as text"() {
    const change = 'sed -i s/before/after/ notes.txt; rm gone.txt; echo "$0" >"$1"; printf "\\0\\1" >blob';
    await stockade("exec", "busy", "--", "sh", "-c", change, HOSTILE, "<img src=x onerror=alert(3)>\n\u202e\"é");
    await press(link("Changes"));
    await see("No review yet");
    await press(button("Compare now"));
    const file = (name) => page.locator(".file").filter({ has: page.locator("summary", { hasText: name }) });
    await see("4 files in /workspace");
    assert.deepEqual(await file("notes.txt").locator(".lines > *").allTextContents(), [
      "@@ -1,2 +1,2 @@",
      "11kept",
      "2−before",
      "2+after",
    ]);
    await see("deleted", file("gone.txt"));
    await see("Binary content", file("blob"));
    await see(HOSTILE_AS_SHOWN, file('<img src=x onerror=alert(3)>\\n\\u{202e}"é').locator(".added"));
    await see(`--review ${JSON.parse(await stockade("diff", "busy", "--review", "latest", "--json")).hash}`);
    await assertOnlyText();
  },

  async "details show labels as text"() {
    await press(link("Details"));
    await see(`model=${MARKUP}\\u{202e}`);
    await see("echo held*");
    await assertOnlyText();
  },

  async "cost is plotted, grouped and set against budgets"() {
    await stockade("task", "finish", "mend", "--outcome", "pass", "--outside-usd", "1.25");
    await stockade("budget", "set", "task", "mend", "--commands", "100");
    await press(link("Cost"));
    await see("1 of 1 task completed");
    await see("$1.25", page.getByRole("table", { name: "Cost by group" }).locator("tr", { hasText: "mend" }));
    await page.getByRole("img", { name: "Cost by hour, in UTC: at most $1.25" }).waitFor();
    assert(await page.locator(".bars .series-2").evaluateAll((bars) => bars.some((it) => it.offsetHeight > 100)));
    await see(/^[1-9] of 100$/, row("task mend"));
    await page.getByLabel("By", { exact: true }).selectOption("Model label");
    await row(`${MARKUP}\\u{202e}`).waitFor();
    await assertOnlyText();
  },

  async "templates, snapshots and volumes are listed"() {
    const digest = await stockade("template", "import", "plain", "project");
    await stockade("volume", "create", "cache");
    const snapshot = await stockade("snapshot", "create", "quiet", "--name", "ready");
    await press(link("Templates"));
    await see(digest.replace("sha256:", "").slice(0, 12), row("plain"));
    await press(link("Snapshots"));
    await see(snapshot, row("ready"));
    await see("0 sandboxes", row("cache"));
  },

  async "looking neither keeps a sandbox from going idle nor wakes it"() {
    await stockade("create", "--name", "drowsy", "--idle", "3s", "--on-idle", "pause", "--workspace", "project");
    await stockade("exec", "drowsy", "--", "expr", "6", "*", "7");
    await visit("sandboxes/drowsy");
    const inState = (state) => page.getByRole("heading", { name: `drowsy ${state}` }).waitFor();
    const lookAround = async (withOutput) => {
      await link("Changes").click();
      await see("No review yet");
      await link("Details").click();
      await see("Expires");
      await link("Timeline").click();
      await event("expr").locator("summary").click();
      await see(withOutput);
    };
    await inState("paused");
    await lookAround("The sandbox is paused.");
    assert.equal(await stateOf("drowsy"), "paused");
    await button("Wake it and read the output").click();
    await see("42", page.locator(".stdout"));

    page.once("dialog", (question) => question.accept());
    await button("Stop").click();
    await inState("stopped");
    await lookAround("The output is no longer kept.");
    assert.equal(await stateOf("drowsy"), "stopped");
    await button("Resume").click();
    await page.getByRole("heading", { name: /drowsy (running|paused)/ }).waitFor();
    await stockade("rm", "drowsy");
    await inState("deleted");
    await event("Delete").waitFor();
  },

  async "it is light or dark as the system is, or as chosen"() {
    const isDark = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 128);
    assert.equal(await isDark(), false);
    await page.emulateMedia({ colorScheme: "dark" });
    assert.equal(await isDark(), true);
    await page.getByLabel("Theme").selectOption("Light");
    await page.reload();
    await see("admin in default");
    assert.equal(await isDark(), false);
    await page.getByLabel("Theme").selectOption("System");
    await page.emulateMedia({ colorScheme: "light" });
  },

  async "no view is wider than a phone"() {
    const wide = page.viewportSize();
    await page.setViewportSize({ width: 375, height: 700 });
    for (const [path, text] of [
      ["sandboxes", "quiet"],
      ["sandboxes/busy", "exit 3"],
      ["sandboxes/busy/changes", "notes.txt"],
      ["cost", "task mend"],
    ]) {
      await visit(path);
      await see(text);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, path);
    }
    await page.setViewportSize(wide);
  },

  async "a session runs nothing and makes no key"() {
    const headers = { authorization: `Bearer ${await token()}`, "content-type": "application/json" };
    const status = async (method, path, body) =>
      (await fetch(`${origin}/api/v1${path}`, { method, headers, body: JSON.stringify(body) })).status;
    assert.equal(await status("GET", "/usage"), 200);
    assert.equal(await status("POST", "/sandboxes/busy/exec", { command: "true" }), 403);
    for (const path of ["/sandboxes", "/keys", "/dashboard"]) assert.equal(await status("POST", path, {}), 403, path);
  },

  // Playwright answers preflights itself in a tab whose requests it intercepts, so none may be intercepted here.
  async "another site can neither use the API nor frame the page"() {
    const held = ending("exec", "busy", "--", "echo", "held", "from elsewhere");
    await link("Approvals 1").click();
    const waiting = async () => JSON.parse(await stockade("approvals", "--json")).items.map((it) => it.id);
    const [id] = await waiting();
    const given = { api: `${origin}/api/v1`, id, headers: { authorization: `Bearer ${await token()}` } };
    await inOtherTab(elsewhere, async (other) => {
      const attempts = await other.evaluate(async ({ api, id, headers }) => {
        const approve = `${api}/approvals/${id}/approve`;
        await fetch(approve, { method: "POST", mode: "no-cors", credentials: "include", body: "{}" }).catch(() => {});
        const readable = [
          fetch("/"),
          fetch(`${api}/usage`, { credentials: "include" }),
          fetch(`${api}/usage`, { headers }),
          fetch(approve, { method: "POST", headers }),
        ];
        return (await Promise.allSettled(readable)).map((it) => it.status);
      }, given);
      assert.deepEqual(attempts, ["fulfilled", "rejected", "rejected", "rejected"]);

      const refusal = other.waitForEvent("requestfailed", (request) => request.url() === `${origin}/dashboard/`);
      const frame = (src) => document.body.append(Object.assign(document.createElement("iframe"), { src }));
      await other.evaluate(frame, `${origin}/dashboard/`);
      assert.equal((await refusal).failure().errorText, "net::ERR_BLOCKED_BY_RESPONSE");
    });
    assert.deepEqual(await waiting(), [id]);
    await button("Deny").click();
    assert.equal((await held).code, 125);
  },

  async "a session has its key's project and rights, and ends with the key"() {
    const { id, key } = JSON.parse(await stockade("key", "create", "--project", "other", "--json"));
    const headers = { authorization: `Bearer ${key}` };
    const reply = await fetch(`${origin}/api/v1/dashboard`, { method: "POST", headers });
    await inOtherTab((await reply.json()).url, async (other) => {
      await see("No sandboxes yet", other);
      await other.getByRole("link", { name: "Approvals" }).click();
      await see("This key can only deny.", other);
      await stockade("key", "rm", id);
      await see("The session has ended.", other);
    });
  },
};

/** Gives a list that grows with whatever the page should never do. */
async function watchForFaults() {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (it) => it.type() !== "confirm" && faults.push(`a dialog: ${it.message()}`) && it.dismiss());
  page.on("request", (it) => new URL(it.url()).origin !== origin && faults.push(`a request for ${it.url()}`));
  page.on("console", (it) => {
    // The API says with a 404 that there is no review yet, and Chromium logs each.
    const isExpected = it.location().url.endsWith("/reviews/latest") && it.text().includes("404");
    if (!isExpected) faults.push(`${it.text()} at ${it.location().url}`);
  });
  await page.addInitScript(() =>
    window.addEventListener("securitypolicyviolation", (it) => console.error(`against ${it.violatedDirective}`)),
  );
  return faults;
}

async function main() {
  fs.writeFileSync(`${process.env.STOCKADE_DATA_DIR}/config.toml`, CONFIG);
  const site = http.createServer((_, reply) => reply.setHeader("content-type", "text/html").end("<p>Elsewhere"));
  await once(site.listen(0, "127.0.0.1").unref(), "listening");
  elsewhere = `http://127.0.0.1:${site.address().port}`;
  const browser = await launch();
  try {
    page = await (await browser.newContext({ viewport: { width: 1280, height: 800 } })).newPage();
    const faults = await watchForFaults();
    for (const [name, step] of Object.entries(STEPS)) {
      console.log(name);
      await step();
      assert.deepEqual(faults, []);
      assert.equal(await page.locator("#trouble").textContent(), "");
    }
  } catch (error) {
    console.error(`The page says:\n${await page?.locator("body").innerText()}`);
    throw error;
  } finally {
    await browser.close();
  }
  console.log("done");
}

// A command that is held would keep Node from ending.
main().catch((error) => {
  console.error(error);
  process.exit(1);
});
