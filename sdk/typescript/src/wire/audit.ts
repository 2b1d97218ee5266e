/** An operation has two: one before it is done, and one with its `outcome`. */
export interface AuditRecord {
  seq: number;
  time: string;
  /** Such as `create`, `exec`, `write_file` or `network`. A newer server may have others. */
  kind: string;
  project: string;
  actor: string;
  sandbox?: string;
  task?: string;
  model?: string;
  policy_digest?: string;
  template_digest?: string;
  trace_id?: string;
  /** The same in both records of an operation. */
  operation?: string;
  target?: string;
  outcome?: string;
  detail?: Record<string, unknown>;
  hash: string;
}

/** A DSSE envelope, as it came: `JSON.stringify` gives what a verifier reads. */
export interface Receipt {
  payloadType: string;
  /** An in-toto statement, in base64. */
  payload: string;
  signatures: { keyid: string; sig: string }[];
}
