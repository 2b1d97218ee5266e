import { runCli } from "./link/cli.js";
import type { Content } from "./link/exchange.js";
import { type Abortable, asQuery, type Transport } from "./link/transport.js";
import type { SandboxFields, Upload } from "./wire/sandboxes.js";

export interface FolderOptions extends Abortable {
  /** Patterns for files to upload although git ignores them. */
  include?: readonly string[];
  /** The disk of the sandbox that it is for, if that is not the default. */
  disk_mib?: number;
}

export interface ArchiveOptions extends Abortable {
  /** The id of an earlier upload, if the archive has only the changes since. */
  base?: string;
  disk_mib?: number;
  project?: string;
}

export async function uploadFolder(transport: Transport, folder: string, options: FolderOptions): Promise<Upload> {
  const { include, disk_mib, signal } = options;
  const flags = { include, disk: disk_mib === undefined ? undefined : `${disk_mib}M`, json: true };
  return JSON.parse(await runCli(transport.settings, "upload", { flags, operands: [folder], signal })) as Upload;
}

export function uploadArchive(transport: Transport, archive: Content, options: ArchiveOptions): Promise<Upload> {
  return transport.call("POST", "/workspaces", { ...asQuery(options), body: archive });
}

/** The same options as the API takes them, with an upload's id for `workspace`. */
export async function withUpload<T extends SandboxFields & Abortable>(
  transport: Transport,
  { workspace, include, ...rest }: T,
): Promise<Omit<T, "workspace" | "include"> & { workspace?: string }> {
  const options = { include, disk_mib: rest.limits?.disk_mib, signal: rest.signal };
  const upload = typeof workspace === "string" ? await uploadFolder(transport, workspace, options) : workspace;
  return { ...rest, workspace: upload?.id };
}
