/**
 * Listens to a gateway's `/notify` until it is closed, reconnecting as needed.
 * It hears one user for life, and stops if the credentials become another's.
 * @typeParam T The type of an event's `data`. Nothing checks it at run time.
 * @param url Absolute (`https:` or `wss:`), or relative to the page.
 */
export function listen<T = unknown>(url: string | URL, options?: Options<T>): Listener;

export interface Listener {
  /** Stops this listener, and all its callbacks. Other tabs carry on. */
  close(): void;
}

export interface Options<T = unknown> {
  /**
   * Gets each event once, in its channel's order. An event with an `id` is acknowledged when this
   * returns, or when the promise that it returns is fulfilled. It is not if this throws or rejects.
   */
  onEvent?: (event: Publication<T>) => unknown;
  /** Read your state now: listening has begun (`"start"`), or events may have been missed. */
  onResync?: (reason: string) => void;
  /** A channel is no longer heard: the backend ended it, or it did not outlive the connection. `onResync` follows. */
  onUnsubscribe?: (channel: string) => void;
  onStatus?: (status: Status) => void;
  /**
   * Fetches a fresh JWT, or gives `null` if the user has logged out, which stops the listener.
   * If it throws or gives anything else, it is called again later. Without it, the cookie signs in.
   */
  getToken?: () => string | null | Promise<string | null>;
  /** The id of the user that the page is for. By default, whoever the listener first signs in as. */
  user?: string;
  /** Tabs with the same URL, user and name share a connection. `false` shares nothing. */
  share?: string | false;
  /** Those to try, in order. By default `["websocket", "sse", "poll"]`. */
  transports?: Transport[];
}

export type Transport = "websocket" | "sse" | "poll";

export interface Publication<T = unknown> {
  channel: string;
  /** The parsed JSON, or a `Uint8Array` on a binary channel. */
  data: T;
  tags?: Record<string, string>;
  /** In a channel with `ack_timeout`, the id that the publish was answered with. */
  id?: string;
  /** In a channel with history, the event's place in it. */
  offset?: number;
  /** If the event was held by coalescing, how many events it stands for, itself included. */
  coalesced?: number;
}

export interface Status {
  /** `closed` is final. */
  state: "connecting" | "live" | "closed";
  /** When live, what carries the events. */
  transport?: Transport;
  /** The gateway's close code, if it ended the last connection. */
  code?: number;
  /** Why the last connection ended, for people to read. Programs may test for `"user changed"` and `"logged out"`. */
  reason?: string;
  /** The wait before the next attempt. */
  retryMs?: number;
}
