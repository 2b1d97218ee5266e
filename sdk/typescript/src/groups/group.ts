import type { Abortable, Transport } from "../link/transport.js";

export interface InProject extends Abortable {
  /** By default the key's. Only the administrator may name another. */
  project?: string;
}

/** The routes for one kind of thing. */
export abstract class Group {
  /** @internal */
  protected readonly transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.transport = transport;
  }
}
