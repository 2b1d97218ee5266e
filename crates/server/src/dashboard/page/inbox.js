// The approvals that wait. Every view shows their number.

import { list } from "./api.js";
import { poll } from "./poll.js";

/** @import {Approval} from "./types.js" */

export const inbox = {
  /** @type {Approval[] | null} The oldest first. Null until they are known. */
  waiting: null,
  /** Has the event `change` after each refresh. */
  events: new EventTarget(),
  refresh: async () => {},
};

/** @param {AbortSignal} signal */
export function watchInbox(signal) {
  const refresh = async () => {
    inbox.waiting = await list("/approvals", signal);
    inbox.events.dispatchEvent(new Event("change"));
  };
  inbox.waiting = null;
  // The tab's title has the number, which matters most when the tab is out of sight.
  inbox.refresh = poll(signal, 2000, refresh, { evenHidden: true });
}
