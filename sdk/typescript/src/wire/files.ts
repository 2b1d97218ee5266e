export interface NamedFile {
  path: string;
  /** Percent-encoded. It is there when the name is not UTF-8, so that `path` is not exact. */
  raw_path?: string;
}

/** Text, any bytes, or an entry from a listing, a search or a watch. */
export type Path = string | Uint8Array | NamedFile;

export interface FileEntry extends NamedFile {
  type: "file" | "folder" | "symlink" | "other";
  size: number;
  /** In octal. */
  mode: string;
  uid: number;
  gid: number;
  modified_at: string;
  target?: string;
}

export interface Match extends NamedFile {
  line: number;
  text: string;
}

export interface FileChange extends NamedFile {
  /** After `overflow`, some changes are missing. */
  type: "create" | "write" | "remove" | "rename" | "attributes" | "overflow";
  from?: string;
}

export interface FileVersion {
  mode: "100644" | "100755" | "120000";
  size_bytes: number;
  sha256: string;
  setuid?: boolean;
}

export interface ChangedFile extends NamedFile {
  old: FileVersion | null;
  new: FileVersion | null;
  target?: string;
  /** Why it is promoted only if `release` names it. */
  held?: "secret" | "symlink" | "setuid" | "autorun";
  promoted?: string;
}

/** A sandbox's changes at one moment. */
export interface Review {
  hash: string;
  sandbox: string;
  path: string;
  changes: ChangedFile[];
  commits: { id: string; names: string[] }[];
  outdated: boolean;
  promoted: boolean;
  created_at: string;
}

export interface Promotion {
  review: string;
  paths: string[];
  held_back: string[];
  branch: string | null;
  commit: string | null;
}
