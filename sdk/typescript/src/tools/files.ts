import { isUtf8 } from "node:buffer";
import type { Readable } from "node:stream";
import { StringDecoder } from "node:string_decoder";

import { StockadeError } from "../errors.js";
import type { FileEntry } from "../wire/files.js";
import { BUDGET_BYTES, tool } from "./tool.js";

const NEWLINE = 10;
const MAX_ITEMS = 200;

const file = { type: "string", description: "The file. A relative path starts where commands do." } as const;
const folder = { type: "string", description: "The folder. By default the one where commands start." } as const;

export const fileTools = {
  read_file: tool({
    description: "Read a text file in the sandbox. If it is long, `next_line` says where to go on.",
    required: { path: file },
    optional: {
      line: { type: "integer", description: "The first line to read, counting from 1." },
      lines: { type: "integer", description: "The most lines to read." },
    },
    async run(sandbox, { path, ...range }, signal) {
      const bytes = await beginning(await sandbox.files.readStream(path, { ...range, signal }));
      if (bytes.length <= BUDGET_BYTES) return { content: asText(bytes) };
      const first = range.line ?? 1;
      const wholeLines = bytes.subarray(0, bytes.lastIndexOf(NEWLINE, BUDGET_BYTES - 1) + 1);
      if (wholeLines.length === 0) {
        const content = new StringDecoder().write(bytes.subarray(0, BUDGET_BYTES));
        return { content: asText(bytes.subarray(0, Buffer.byteLength(content))), line_cut: true, next_line: first + 1 };
      }
      const content = asText(wholeLines);
      return { content, next_line: first + content.split("\n").length - 1 };
    },
  }),

  write_file: tool({
    description: "Create or replace a text file in the sandbox. Missing folders are made.",
    required: { path: file, content: { type: "string", description: "All of its text." } },
    optional: {},
    async run(sandbox, { path, content }, signal) {
      await sandbox.files.write(path, content, { signal });
      return { written_bytes: Buffer.byteLength(content) };
    },
  }),

  edit_file: tool({
    description: "Replace a piece of text in a file in the sandbox.",
    required: {
      path: file,
      old: { type: "string", description: "The exact text to replace. It must be in the file once only." },
      new: { type: "string", description: "What takes its place." },
    },
    optional: { all: { type: "boolean", description: "Replace it wherever it is." } },
    run: (sandbox, { path, ...edit }, signal) => sandbox.files.edit(path, { ...edit, signal }),
  }),

  list_files: tool({
    description: "List a folder in the sandbox, or find files below it by name.",
    required: {},
    optional: { path: folder, glob: { type: "string", description: "A pattern, such as **/*.py." } },
    async run(sandbox, { path = ".", glob }, signal) {
      const { transport, path: route } = sandbox.link;
      const request = { query: { path, glob, limit: MAX_ITEMS }, signal };
      const page = await transport.call<{ items: FileEntry[]; next: unknown }>("GET", `${route}/files/list`, request);
      const entries = page.items.map(({ path, type, size }) => ({ path, type, size }));
      return withinBudget(entries, Boolean(page.next));
    },
  }),

  search_files: tool({
    description: "Find the lines that match a regular expression in the sandbox's files, less those that git ignores.",
    required: { pattern: { type: "string", description: "A regular expression, for one line at a time." } },
    optional: {
      path: folder,
      glob: { type: "string", description: "Search only files that match this, such as *.py." },
      ignore_case: { type: "boolean", description: "Match upper and lower case alike." },
    },
    async run(sandbox, { path = ".", pattern, ...options }, signal) {
      const { items, truncated } = await sandbox.files.search(path, pattern, { ...options, limit: MAX_ITEMS, signal });
      return withinBudget(items, truncated ?? false);
    },
  }),
};

/** All of it, or else somewhat more than the budget. */
async function beginning(stream: Readable): Promise<Buffer> {
  let bytes = Buffer.alloc(0);
  for await (const chunk of stream as AsyncIterable<Buffer>) {
    bytes = Buffer.concat([bytes, chunk]);
    if (bytes.length > BUDGET_BYTES) break;
  }
  return bytes;
}

function asText(bytes: Buffer): string {
  if (isUtf8(bytes) && !bytes.includes(0)) return bytes.toString();
  throw new StockadeError("not_text", "the file is not UTF-8 text", "look at it with a command, such as `od -c`");
}

function withinBudget(all: object[], hasMore: boolean): object {
  let size = 0;
  const items = all.filter((item) => (size += Buffer.byteLength(JSON.stringify(item))) <= BUDGET_BYTES);
  return { items, ...((hasMore || items.length < all.length) && { truncated: true }) };
}
