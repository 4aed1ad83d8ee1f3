// Types that only doorbell.js itself uses.

import type { Options, Status, Transport } from "./doorbell.js";

/** What a listener's connections have in common, for as long as the listener lives. */
export interface Client {
  endpoint: URL;
  transports: Transport[];
  getToken: Options["getToken"];
  /** From the options, or else from the first greeting. It never changes. */
  user?: string;
  /** The `sub` of the first token. It never changes. */
  subject?: string;
  positions(): Map<string, Position>;
  /** Whether this listener takes part in sharing a connection. */
  isShared(): boolean;
  /** Tells the other tabs of a sign-in. */
  announce(signIn: SignIn): void;
  onOtherSignIn?: (signIn: SignIn) => void;
  /** Set while this tab has a live connection. */
  sendReceipts?: (ids: string[]) => void;
}

/** A tab has started to sign in, or a new tab was refused at the user's connection limit. */
type SignIn = "started" | "refused";

/** A message from `/notify`. */
export interface Push {
  connect?: { user?: string; subs: Record<string, Subscription>; ping?: number; ttl?: number };
  channel?: string;
  pub?: { data?: unknown; b64data?: string; tags?: Record<string, string>; id?: string; offset?: number; coalesced?: number };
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
  /** The sender's user. Other users' tabs ignore the note. */
  user?: string;
  /** For every user's tabs, since the sender cannot know yet whose credentials it has. */
  signIn?: SignIn;
  /** The sender has just come, and asks where the connection stands. */
  hello?: boolean;
  /** The sender has the connection. */
  claim?: boolean;
  status?: Status;
  push?: Push;
  /** Ids of events that the sender has handled, for the owner to acknowledge. */
  receipts?: string[];
  /** It concerns this tab alone, and is not sent. */
  isPrivate?: boolean;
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
  /** Set by every transport. It may empty the list. */
  acknowledge?: (ids: string[]) => void;
  /** From a stream's `Retry-After`. It counts if the stream ends before the greeting. */
  hintMs?: number;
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
  /** A new token had been sent on the open connection, and was not yet accepted. */
  isRenewing?: boolean;
  /** The wait that lets another tab sign in. It takes the place of the backoff. */
  turnMs?: number;
  /** This tab's credentials are of no more use. Other tabs try their own. */
  stopsTab?: boolean;
}
