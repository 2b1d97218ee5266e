import type { Denial } from "./commands.js";

export interface TemplateSettings {
  /** Shell text that runs whenever a sandbox starts. Empty text removes it. */
  start?: string;
  /** Shell text that must succeed before a create returns. */
  ready?: string;
  ready_timeout_s?: number;
  pool?: number;
}

export interface Template {
  name: string;
  digest: string;
  origin: "imported" | "pulled" | "built" | "cached";
  image: string | null;
  size_bytes: number;
  settings: TemplateSettings;
  created_at: string;
  used_at: string;
}

/** A newer server may send other types too. */
export type TemplateEvent =
  | { type: "progress"; done_bytes: number; total_bytes: number }
  | { type: "step"; line: number; text: string; cached: boolean }
  | { type: "log"; text: string }
  | ({ type: "denied" } & Denial);
