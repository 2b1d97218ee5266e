import { hasCode } from "../errors.js";
import { route } from "../link/route.js";
import type { Transport } from "../link/transport.js";
import type { SandboxInfo } from "../wire/sandboxes.js";

export type Released = Pick<SandboxInfo, "id" | "workspace">;

/** It is no error if the sandbox is gone already. */
export async function remove(transport: Transport, id: string, signal?: AbortSignal): Promise<void> {
  await transport.call("DELETE", route`/sandboxes/${id}`, { isRepeatable: true, signal }).catch(unlessGone);
}

/** Deletes a sandbox that nobody needs any more. One with unreviewed changes is stopped instead, with a warning. */
export async function release(transport: Transport, { id, workspace }: Released): Promise<void> {
  const path = route`/sandboxes/${id}`;
  const info = workspace ? await transport.call<SandboxInfo>("GET", path).catch(unlessGone) : undefined;
  if (!info?.awaits_review) return remove(transport, id);
  await transport.call("POST", `${path}/stop`, { isRepeatable: true });
  const advice = `See them with \`stockade diff ${id}\`. To discard such changes, call delete().`;
  warn(`sandbox ${id} was stopped and kept, since its workspace has changes that were not promoted. ${advice}`);
}

export function warn(message: string): void {
  process.emitWarning(message, "StockadeWarning");
}

function unlessGone(error: unknown): undefined {
  if (!hasCode(error, "sandbox_not_found")) throw error;
}
