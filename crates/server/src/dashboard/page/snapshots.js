// The project's snapshots and volumes.

import { h } from "./dom.js";
import { ago, bytes, mib, plural } from "./format.js";
import { code, empty, heading, sandboxLink, subheading } from "./parts.js";
import { liveTable } from "./table.js";

/** @import {Column} from "./table.js" */
/** @import {Snapshot, Volume} from "./types.js" */

/** @type {Column<Snapshot>[]} */
const SNAPSHOTS = [
  { title: "Snapshot", cell: (it) => (it.name ? h("strong", "", it.name) : code(it.id)) },
  { title: "Id", kind: "extra", cell: (it) => code(it.id) },
  { title: "Of", cell: (it) => sandboxLink(it.sandbox) },
  { title: "Template", kind: "extra", cell: (it) => it.template },
  { title: "Size", kind: "number", cell: (it) => bytes(it.size_bytes) },
  { title: "Created", kind: "number extra", cell: (it) => ago(it.created_at) },
];

/** @type {Column<Volume>[]} */
const VOLUMES = [
  { title: "Volume", cell: (it) => h("strong", "", it.name) },
  { title: "Mounted by", cell: (it) => plural(it.sandboxes.length, "sandbox", "sandboxes") },
  { title: "Used", kind: "number", cell: (it) => (it.used_bytes === null ? "–" : bytes(it.used_bytes)) },
  { title: "Size", kind: "number", cell: (it) => (it.size_mib === null ? "–" : mib(it.size_mib)) },
  { title: "Created", kind: "number extra", cell: (it) => ago(it.created_at) },
];

/**
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 */
export function showSnapshots(root, signal) {
  const noSnapshots = empty(
    "No snapshots yet",
    "A snapshot keeps a sandbox's files, to go back to or to start others from.",
    "stockade snapshot create SANDBOX --name ready",
  );
  const noVolumes = empty(
    "No volumes yet",
    "A volume is a disk that outlives sandboxes.",
    "stockade volume create cache",
  );
  root.append(
    heading("Snapshots"),
    ...liveTable("Snapshots", "/snapshots", signal, (it) => it.id, SNAPSHOTS, noSnapshots),
    subheading("Volumes"),
    ...liveTable("Volumes", "/volumes", signal, (it) => it.name, VOLUMES, noVolumes),
  );
}
