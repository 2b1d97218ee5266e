import assert from "node:assert/strict";
import { test } from "node:test";

import * as sdk from "stockade";

import { compiled, complaintsAbout, declarations } from "./harness/compiler.js";
import { openApi } from "./harness/fixtures.js";

const SAME_NAME = `Approval ChangedFile Denial Exception Explanation FileChange FileEntry FileVersion Key Limits Match
  NamedPolicy Outcome ProcessOutput Recovery Review RichResult Secret Snapshot Template TemplateSettings Volume VolumeMount
  AuditRecord Budget BudgetUse CostGroup CostReport FinishedTask Receipt SandboxUsage Tokens Usage`;

/** For a schema: the types that stand for it, and its fields that the SDK takes as arguments or sets by itself. */
const COUNTERPARTS = {
  ...Object.fromEntries(SAME_NAME.split(/\s+/).map((name) => [name, [[name]]])),
  Sandbox: [["SandboxInfo"]],
  Process: [["ProcessInfo"]],
  CreateSandbox: [["CreateOptions"]],
  ExecRequest: [
    ["StartOptions", "CodeOptions"],
    ["command", "argv", "code", "detach", "raw", "sftp"],
  ],
  ForkRequest: [["ForkOptions"]],
  PruneRequest: [["PruneOptions"]],
  BuildRequest: [["BuildOptions"], ["name"]],
  CreateKey: [["KeyOptions"]],
  SetSecret: [["SecretOptions"], ["value"]],
  ExplainRequest: [["ExplainOptions"]],
  FinishTask: [["FinishOptions"], ["outcome"]],
  BudgetLimits: [["BudgetOptions"]],
};

function fieldsOfSchema({ $ref, properties = {}, allOf = [], oneOf = [] }) {
  if ($ref) return fieldsOfSchema(openApi.components.schemas[$ref.split("/").at(-1)]);
  return [...Object.keys(properties), ...[...allOf, ...oneOf].flatMap(fieldsOfSchema)];
}

function fieldsOfType(name) {
  const declaration = declarations.flatMap((file) => [...file.statements]).find((node) => node.name?.text === name);
  return compiled
    .getTypeChecker()
    .getTypeAtLocation(declaration)
    .getProperties()
    .map((field) => field.name);
}

test("the package exports these values and no other", () => {
  const errors = "Capacity Command Conflict InvalidRequest NotFound PermissionDenied Stockade Unreachable".split(" ");
  assert.deepEqual(Object.keys(sdk), ["Client", "Sandbox", "Tools", ...errors.map((kind) => `${kind}Error`)].sort());
});

test("the declarations compile without their internal parts", () => {
  assert(declarations.length > 0);
  assert.equal(declarations.map(complaintsAbout).join(""), "");
});

test("the types have every field of the OpenAPI document's schemas", () => {
  const lacking = Object.entries(COUNTERPARTS).flatMap(([schema, [types, elsewhere = []]]) => {
    const known = [...types.flatMap(fieldsOfType), ...elsewhere];
    const fields = fieldsOfSchema(openApi.components.schemas[schema]);
    assert(fields.length > 0, schema);
    return fields.filter((field) => !known.includes(field)).map((field) => `${schema}.${field}`);
  });
  assert.deepEqual(lacking, []);
});
