// Keeps a view up to date.

import { setTrouble } from "./status.js";

/**
 * Runs `refresh` now, and again `everyMs` after each run, until `signal` aborts. Runs never overlap, and a tab that is
 * out of sight makes none. Gives a function that asks for a run at once.
 * @param {AbortSignal} signal
 * @param {number} everyMs
 * @param {() => Promise<void>} refresh
 * @param {{evenHidden?: boolean}} [options]
 */
export function poll(signal, everyMs, refresh, { evenHidden = false } = {}) {
  let timer = 0;
  let isRunning = false;
  let isWanted = false;
  let hasRun = false;

  async function run() {
    clearTimeout(timer);
    isWanted = isRunning;
    if (isRunning || signal.aborted || (hasRun && document.hidden && !evenHidden)) return;
    isRunning = hasRun = true;
    try {
      await refresh();
      setTrouble(refresh);
    } catch (error) {
      if (!signal.aborted) setTrouble(refresh, error);
    }
    isRunning = false;
    timer = setTimeout(run, isWanted ? 0 : everyMs);
  }

  document.addEventListener("visibilitychange", run, { signal });
  signal.addEventListener("abort", () => setTrouble(refresh));
  run();
  return run;
}
