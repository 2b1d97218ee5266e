// The package's declarations and the manuals' examples, as a user's compiler sees them.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

import { PACKAGE } from "./programs.js";

// An `import` would first scan all of it for the names that it exports.
export const ts = createRequire(import.meta.url)("typescript");

const MANUALS = ["../../docs/typescript.md", "README.md"];

/** Each is given a path inside the package, from where `stockade` resolves to it. */
export const examples = MANUALS.flatMap((manual) =>
  [...readFileSync(join(PACKAGE, manual), "utf8").matchAll(/^```ts\n(.*?)^```$/gms)].map(([, source], index) => ({
    title: `example ${index + 1} of ${manual.split("/").at(-1)}`,
    source,
  })),
).map((example, index) => ({ ...example, path: join(PACKAGE, `example-${index}.ts`) }));

export const options = {
  strict: true,
  target: ts.ScriptTarget.ES2022,
  module: ts.ModuleKind.Node16,
  lib: ["lib.es2022.d.ts", "lib.esnext.disposable.d.ts"],
  types: ["node"],
};

const host = ts.createCompilerHost(options);
host.jsDocParsingMode = ts.JSDocParsingMode.ParseNone;
const { readFile } = host;
host.readFile = (path) => examples.find((example) => example.path === path)?.source ?? readFile(path);

export const compiled = ts.createProgram(
  examples.map(({ path }) => path),
  options,
  host,
);
export const declarations = compiled
  .getSourceFiles()
  .filter(({ fileName }) => fileName.startsWith(join(PACKAGE, "dist")));

export function complaintsAbout(file) {
  return ts.formatDiagnostics(
    [...compiled.getSyntacticDiagnostics(file), ...compiled.getSemanticDiagnostics(file)],
    host,
  );
}
