// All tests run in this one process, so that they share servers, and so that the last sees every request of the others.

import { readdirSync } from "node:fs";

import "./harness/requests.js";

const SUFFIX = ".test.js";
const LAST = "coverage";

const files = readdirSync(new URL(".", import.meta.url)).filter((name) => name.endsWith(SUFFIX));
const all = [...files.map((name) => name.slice(0, -SUFFIX.length)).filter((name) => name !== LAST), LAST];
const chosen = process.argv.length > 2 ? process.argv.slice(2) : all;

// One module that imports them all: Node may take a pause between two imports for the end of the tests.
const imports = chosen.map((name) => `import ${JSON.stringify(new URL(name + SUFFIX, import.meta.url))};`);
await import(`data:text/javascript,${encodeURIComponent(imports.join(""))}`);
