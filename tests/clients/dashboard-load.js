// Times the dashboard's list in Chromium, on the server that `stockade` reaches. Make the sandboxes first:
//   seq 1000 | xargs -P2 -I{} stockade create --name load-{}
//   NODE_PATH="$(scripts/client-fixtures)/node_modules" node tests/clients/dashboard-load.js
/* global document, window, requestAnimationFrame, scrollBy */
"use strict";
const { execSync } = require("node:child_process");
const { launch } = require("./chromium.js");

const POLLING_MS = 30_000;
const KEYS = Array(5).fill([..."load-99", ...Array(7).fill("Backspace")]).flat();
const FRAMES = 300;

function report(name, values) {
  const [median, most] = [values.length >> 1, -1].map((at) => values.toSorted((a, b) => a - b).at(at).toFixed(0));
  console.log(`${name}: median ${median} ms, at most ${most} ms, of ${values.length}`);
}

/** In the page: the first frame that has rows. */
async function timeOfRows() {
  while (!document.querySelector("td")) await new Promise(requestAnimationFrame);
  return new Promise((resolve) => setTimeout(() => resolve(performance.now())));
}

/** In the page: from each key to the task that follows the next frame. */
function timeKeys() {
  window.keys = [];
  const painted = (key) => setTimeout(() => window.keys.push(performance.now() - key.timeStamp));
  window.addEventListener("keydown", (key) => requestAnimationFrame(() => painted(key)));
}

/** In the page: the time between frames, down and up again. */
async function scroll(frames) {
  const times = [];
  for (let frame = 0; frame <= frames; frame++) {
    scrollBy(0, frame % 100 < 50 ? 30 : -30);
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, at) => time - times[at]);
}

async function main() {
  const browser = await launch();
  const page = await (await browser.newContext({ viewport: { width: 1280, height: 800 } })).newPage();
  const firstRows = [];
  for (let load = 0; load < 5; load++) {
    await page.goto("about:blank");
    await page.goto(execSync("stockade dashboard --print", { encoding: "utf8" }).trim());
    firstRows.push(await page.evaluate(timeOfRows));
  }
  console.log(await page.locator(".pager span").textContent());
  report("from navigation to the first rows", firstRows);

  await browser.startTracing(page, { categories: ["devtools.timeline", "disabled-by-default-devtools.timeline"] });
  await page.waitForTimeout(POLLING_MS);
  const { traceEvents } = JSON.parse(await browser.stopTracing());
  const { pid, tid } = traceEvents.find((it) => it.name === "Layout");
  const tasks = traceEvents.filter((it) => it.name === "RunTask" && it.pid === pid && it.tid === tid && it.dur > 1000);
  report("main-thread tasks of over 1 ms while polling", tasks.map((it) => it.dur / 1000));
  report("the CPU time of those tasks", tasks.map((it) => (it.tdur ?? it.dur) / 1000));

  await page.getByLabel("Filter").focus();
  await page.evaluate(timeKeys);
  for (const key of KEYS) await page.keyboard.press(key, { delay: 150 });
  report("from a key in the filter to its frame", await page.evaluate(() => window.keys));
  report("between frames while scrolling", await page.evaluate(scroll, FRAMES));
  await browser.close();
}

main();
