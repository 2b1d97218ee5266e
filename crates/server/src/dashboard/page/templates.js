// The project's templates.

import { h } from "./dom.js";
import { ago, bytes, count } from "./format.js";
import { badge, code, empty, heading } from "./parts.js";
import { liveTable } from "./table.js";

/** @import {Column} from "./table.js" */
/** @import {Template} from "./types.js" */

/** @type {Column<Template>[]} */
const COLUMNS = [
  { title: "Template", cell: (it) => h("strong", "", it.name) },
  { title: "Origin", cell: (it) => [badge(it.origin), it.image !== it.name && it.image && ` ${it.image}`] },
  { title: "Digest", kind: "extra", cell: (it) => code(it.digest.replace("sha256:", "").slice(0, 12)) },
  { title: "Start command", kind: "extra", cell: (it) => it.settings.start && code(it.settings.start) },
  { title: "Warm pool", kind: "number extra", cell: (it) => count(it.settings.pool ?? 0) },
  { title: "Size", kind: "number", cell: (it) => bytes(it.size_bytes) },
  { title: "Last used", kind: "number extra", cell: (it) => ago(it.used_at) },
];

/**
 * @param {HTMLElement} root
 * @param {AbortSignal} signal
 */
export function showTemplates(root, signal) {
  const none = empty(
    "No templates yet",
    "Sandboxes use host, this machine's own programs, until you pull an image or build a Dockerfile:",
    "stockade template pull py python:3.12-slim",
    "stockade template build app .",
  );
  root.append(heading("Templates"), ...liveTable("Templates", "/templates", signal, (it) => it.name, COLUMNS, none));
}
