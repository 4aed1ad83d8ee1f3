// Types that only doorbell.js itself uses.

import type { Status } from "./doorbell.js";

/** A message from `/notify`. */
export interface Push {
  connect?: { subs: Record<string, Subscription>; ping?: number; ttl?: number };
  channel?: string;
  pub?: { data?: unknown; b64data?: string; tags?: Record<string, string>; offset?: number };
  subscribe?: Subscription;
  unsubscribe?: object;
  resync?: { reason: string };
  refresh?: { ttl?: number };
  disconnect?: { code: number; reason: string };
}

interface Subscription {
  epoch?: string;
  offset?: number;
  was_recovering?: boolean;
  recovered?: boolean;
}

export interface Position {
  /** Absent where the channel has no history. */
  epoch?: string;
  offset: number;
  /** A replay up to this offset repeats what the tab has had already. */
  seen: number;
}

/** What tabs say to each other. A change here needs a new version in the channel's name. */
export interface Note {
  from?: number;
  to?: number;
  /** The sender has just come, and asks where the connection stands. */
  hello?: boolean;
  /** The sender has the connection. */
  claim?: boolean;
  status?: Status;
  push?: Push;
}

/** What a transport is given. It runs until `signal` is aborted, and rejects if it breaks. */
export interface Attempt {
  url: URL;
  token?: string;
  signal: AbortSignal;
  receive(push: Push): void;
  end(ending: Ending): void;
  /** Set by a transport that can talk back. */
  send?: (message: object) => void;
}

export interface Ending {
  code?: number;
  reason?: string;
  /** From `Retry-After`. */
  hintMs?: number;
  /** Nothing came from the gateway, so another transport may do better. */
  blocked?: boolean;
  /** It ended only so that a new token can be shown. */
  renewed?: boolean;
  wasLive?: boolean;
}
