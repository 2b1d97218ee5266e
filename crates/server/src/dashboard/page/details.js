// A sandbox's settings.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { bytes, count, mib, moment, plural } from "./format.js";
import { block, empty, facts, lines, notice, sandboxLink } from "./parts.js";
import { messageOf } from "./status.js";

/** @import {Watched} from "./sandbox.js" */
/** @import {Sandbox} from "./types.js" */

/** @param {Sandbox} it */
function settings(it) {
  const { cpus, memory_mib, disk_mib, pids } = it.limits;
  return facts({
    Id: h("span", "mono", it.id),
    Tier: it.tier,
    Limits: `${plural(cpus, "core")}, ${mib(memory_mib)} of memory, ${mib(disk_mib)} of disk, ${count(pids)} processes`,
    "Not enforced": it.unenforced.join(", "),
    "Disk used": it.disk_used_bytes !== null && bytes(it.disk_used_bytes),
    Workspace: it.workspace && (it.awaits_review ? "It has changes that await review" : "Nothing awaits review"),
    Volumes: lines(it.volumes.map(({ name, path }) => `${name} at ${path}`)),
    Labels: lines(Object.entries(it.labels).map(([name, value]) => `${name}=${value}`)),
    "Made from": it.parent && sandboxLink(it.parent),
    Expires: it.expires_at ? moment(it.expires_at) : "Never",
    Policy: it.policy ? block(it.policy) : "None, so nothing may leave it",
  });
}

/**
 * Asked for once, since the server measures the disk for it.
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 * @param {Watched} sandbox
 */
export async function showDetails(root, signal, { id, state }) {
  if (state() === "deleted") {
    return fill(root, empty("This sandbox is deleted", "Its timeline and its usage are kept."));
  }
  try {
    /** @type {Sandbox} */
    const it = await get(`/sandboxes/${id}`, signal);
    const problems = [it.failure, it.budget_reached].map((text) => text && notice("bad", text));
    fill(root, ...problems, h("div", "card", settings(it)));
  } catch (error) {
    fill(root, notice("bad", messageOf(error)));
  }
}
