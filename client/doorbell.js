// Doorbell's browser client. doorbell.d.ts describes the API.
// `listen` is one tab's view, `stayConnected` runs in the tab that owns the connection, and each
// transport only carries pushes one way and receipts the other.

/** @import { Listener, Options, Publication, Status, Transport } from "./doorbell.js" */
/** @import { Attempt, Client, Ending, Note, Position, Push } from "./internal.js" */

const RETRY_MIN_MS = 2000;
const RETRY_MAX_MS = 30_000;
/** Only a connection that lasts this long resets the backoff. */
const STABLE_MS = 10_000;
/** How late a greeting or a heartbeat may be. */
const SLACK_MS = 8000;
/** A timer that fires late may run ahead of messages that are waiting. This lets them in. */
const GRACE_MS = 2000;
/** A day, since a delay that overflows 31 bits fires at once. */
const DELAY_MAX_MS = 86_400_000;
/** How often a new tab that is refused at the user's connection limit asks the owner to make room. */
const ROOM_REQUESTS_MAX = 3;
/** The longest wait after each of those requests. */
const ROOM_WAIT_MS = 1000;
/** How many ids of handled events are remembered. */
const RECEIPTS_MAX = 10_000;
/** Receipts from this long before a break are sent again. By default, a break is noticed within 35 s. */
const RECEIPT_DOUBT_MS = 60_000;
/** That is under 4 KiB, which the gateway reads fastest. */
const IDS_PER_MESSAGE = 100;
/** The gateway's limit. Each post signs in, so fewer are cheaper. */
const IDS_PER_POST = 1000;
const POST_ATTEMPTS_MAX = 4;
const EXPIRED = 3005;
const FINAL_MIN = 3500;
const INVALID_TOKEN = 3500;
const STALE = 3502;
const CONNECTION_LIMIT = 3504;
/** @type {Ending} */
const USER_CHANGED = { reason: "user changed", stopsTab: true };
/** @type {Ending} */
const LOGGED_OUT = { reason: "logged out", stopsTab: true };
const TRANSPORTS = { websocket, sse, poll };

/**
 * @template [T=unknown]
 * @param {string | URL} url
 * @param {Options<T>} options
 * @returns {Listener}
 */
export function listen(url, options = {}) {
  const { getToken, user, share = "", transports = ["websocket", "sse", "poll"] } = options;
  const endpoint = new URL(url, globalThis.location?.href);
  endpoint.protocol = endpoint.protocol.replace("ws", "http");
  if (!transports.length || !transports.every((name) => Object.hasOwn(TRANSPORTS, name))) {
    throw new TypeError(`transports must be some of ${Object.keys(TRANSPORTS)}`);
  }

  const tab = Math.random();
  const lifetime = new AbortController();
  let visit = new AbortController();
  let closed = false;
  /** The last push was a greeting that could not resume. */
  let isLost = false;
  /** @type {Map<string, Position>} */
  let positions = new Map();
  /** @type {Status} */
  let status = { state: "connecting" };
  /** @type {BroadcastChannel | undefined} */
  let tabs;
  /** @type {Client} */
  const client = {
    endpoint,
    transports,
    getToken,
    user: user?.toString(),
    positions: () => positions,
    isShared: () => Boolean(tabs),
    announce(signIn) {
      tabs?.postMessage({ signIn });
    },
  };
  const receipts = keepReceipts((ids) => (client.sendReceipts ? client.sendReceipts(ids) : post({ receipts: ids })));

  const { signal } = lifetime;
  globalThis.addEventListener?.("pagehide", leave, { signal });
  globalThis.addEventListener?.("pageshow", rejoin, { signal });
  globalThis.document?.addEventListener("freeze", leave, { signal });
  globalThis.document?.addEventListener("resume", rejoin, { signal });
  join();
  return {
    close() {
      closed = true;
      lifetime.abort();
      // If this is called from `onEvent`, that event is still acknowledged.
      queueMicrotask(leave);
    },
  };

  function join() {
    const { signal } = (visit = new AbortController());
    const locks = globalThis.navigator?.locks;
    /** @type {number | undefined} The tab that has the connection. */
    let owner;
    if (share === false || !locks) return void own();

    const group = `doorbell 3 ${JSON.stringify([endpoint, share])}`;
    const lock = () => `${group} ${client.user}`;
    tabs = new BroadcastChannel(group);
    tabs.onmessage = ({ data }) => handleNote(data);
    if (client.user === undefined) identify();
    else follow();

    /**
     * Only the gateway can say whose credentials these are, so a new tab signs in by itself. It
     * keeps that connection unless another tab has one for the same user.
     */
    function identify() {
      const trial = new AbortController();
      signal.addEventListener("abort", () => trial.abort());
      /** @type {Note[]} What comes between the greeting and the answer about the lock. */
      const held = [];
      const connection = stayConnected(client, trial.signal, (note) => {
        if (owner === tab) tell(note);
        else if (client.user === undefined) hear(note);
        else if (held.push(note) === 1) contend();
      });

      function contend() {
        locks
          .request(lock(), { ifAvailable: true }, (granted) => (granted ? keep() : giveUp()))
          .catch(() => goAlone(keep));
      }

      function giveUp() {
        trial.abort();
        follow();
      }

      function keep() {
        if (signal.aborted) return;
        claim();
        held.splice(0).forEach(tell);
        return connection;
      }
    }

    /** Hears the tab that has the user's connection, and waits in line to take its place. */
    function follow() {
      if (signal.aborted) return;
      post({ hello: true });
      locks.request(lock(), { signal }, own).catch(() => goAlone(own));
    }

    /**
     * A page that is denied storage gets no lock, so it shares nothing.
     * @param {() => unknown} connect
     */
    function goAlone(connect) {
      if (signal.aborted) return;
      tabs?.close();
      tabs = undefined;
      connect();
    }

    function own() {
      if (signal.aborted) return;
      claim();
      return stayConnected(client, signal, tell);
    }

    function claim() {
      owner = tab;
      tell({ claim: true, status: { state: "connecting" } });
    }

    /** @param {Note} note */
    function handleNote(note) {
      if (note.signIn) {
        client.onOtherSignIn?.(note.signIn);
      } else if (note.user !== client.user) {
        return;
      } else if (note.receipts) {
        client.sendReceipts?.(note.receipts);
      } else if (note.hello) {
        if (owner !== tab) return;
        const push = status.state === "live" ? { connect: { subs: Object.fromEntries(positions) } } : undefined;
        post({ to: note.from, claim: true, status, push });
      } else if (owner && note.status?.state === "closed") {
        // The lock can get here before its last holder's final word does.
        tell({ status: note.status });
      } else if (owner !== tab && (!note.to || (note.to === tab && !owner))) {
        if (note.claim) owner = note.from;
        if (note.from === owner) hear(note);
      }
    }
  }

  /** Holds nothing open, so that the page may enter the back/forward cache. */
  function leave() {
    receipts.flush();
    receipts.noteBreak();
    visit.abort();
    tabs?.close();
    tabs = undefined;
  }

  function rejoin() {
    if (!visit.signal.aborted) return;
    hear({ status: { state: "connecting" } });
    join();
  }

  /** @param {Note} note */
  function tell(note) {
    if (!note.isPrivate) post(note);
    hear(note);
  }

  /** @param {Note} note */
  function post(note) {
    tabs?.postMessage({ ...note, from: tab, user: client.user });
  }

  /** @param {Note} note */
  function hear(note) {
    if (note.status) call(options.onStatus, (status = note.status));
    if (status.state !== "live") receipts.noteBreak();
    if (note.push) apply(note.push);
    if (status.state === "closed") {
      lifetime.abort();
      leave();
    }
  }

  /**
   * Each tab keeps its own positions, since tabs can differ by a few events when the owner changes.
   * @param {Push} push
   */
  function apply({ connect, channel = "", pub, subscribe, unsubscribe, resync }) {
    const wasLost = isLost;
    isLost = false;
    if (connect) {
      receipts.repeatDoubtful();
      const before = positions;
      let hasGap = false;
      positions = new Map();
      for (const [name, { epoch, offset = 0, was_recovering, recovered }] of Object.entries(connect.subs)) {
        const mine = before.get(name);
        const lost = Boolean(was_recovering && !recovered);
        const continues = mine && epoch && !lost && mine.epoch === epoch && mine.offset >= offset;
        positions.set(name, { epoch, offset, seen: continues ? Math.max(mine.offset, mine.seen) : 0 });
        hasGap ||= !continues;
        isLost ||= lost;
      }
      // What the backend granted by its API ended with the connection that it was granted to.
      const ended = [...before.keys()].filter((name) => !positions.has(name));
      for (const name of ended) call(options.onUnsubscribe, name);
      // The gateway's own `resync` comes next, but the connection may break before it does.
      if (!before.size) call(options.onResync, "start");
      else if (isLost || hasGap) call(options.onResync, isLost ? "history" : "reconnect");
      else if (ended.length) call(options.onResync, "unsubscribe");
    }
    if (pub) {
      const { data, b64data, tags, id, offset, coalesced } = pub;
      const position = positions.get(channel);
      if (position && offset) {
        position.offset = offset;
        if (offset <= position.seen) return receipts.repeat(id);
        position.seen = 0;
      }
      const payload = /** @type {T} */ (b64data === undefined ? data : fromBase64(b64data));
      call(deliver, { channel, data: payload, tags, id, offset, ...(coalesced && { coalesced }) });
    }
    if (subscribe) {
      positions.set(channel, { epoch: subscribe.epoch, offset: subscribe.offset ?? 0, seen: 0 });
      call(options.onResync, "subscribe");
    }
    if (unsubscribe && positions.delete(channel)) {
      call(options.onUnsubscribe, channel);
      call(options.onResync, "unsubscribe");
    }
    if (resync && !(wasLost && resync.reason === "history")) {
      // Offsets may start again.
      for (const position of positions.values()) position.seen = 0;
      call(options.onResync, resync.reason);
    }
  }

  /**
   * Gives an event to the page, and acknowledges it unless the page fails. A failure is left
   * uncaught, for the browser to report.
   * @param {Publication<T>} event
   */
  function deliver(event) {
    const { id } = event;
    const { onEvent } = options;
    if (!onEvent) return;
    const result = /** @type {Partial<PromiseLike<unknown>> | undefined} */ (onEvent(event));
    if (!id) return;
    if (typeof result?.then === "function") result.then(() => receipts.add(id));
    else receipts.add(id);
  }

  /**
   * Calls the page's code apart from ours, so that it may throw or close us.
   * @template V
   * @param {((value: V) => void) | undefined} callback
   * @param {V} value
   */
  function call(callback, value) {
    queueMicrotask(() => closed || callback?.(value));
  }
}

/**
 * The ids of the events that one tab has handled. Nothing confirms a receipt on a WebSocket or to
 * another tab, so each new connection is given the recent ones again. The gateway ignores repeats.
 * @param {(ids: string[]) => void} send Drops the ids if there is no connection.
 */
function keepReceipts(send) {
  /** @type {Map<string, number>} When each event was handled, oldest first. */
  const handled = new Map();
  /** @type {string[]} */
  const due = [];
  /** @type {number | undefined} When the last connection ended, if no other has begun since. */
  let brokeAt;

  return {
    flush,
    /** @param {string} id */
    add(id) {
      handled.set(id, performance.now());
      forgetOldest(handled);
      queue(id);
    },
    /** @param {string | undefined} id Of a replayed event. It is skipped unless the page has handled it. */
    repeat(id) {
      if (id && handled.has(id)) queue(id);
    },
    noteBreak() {
      brokeAt ??= performance.now();
    },
    repeatDoubtful() {
      const since = (brokeAt ?? performance.now()) - RECEIPT_DOUBT_MS;
      brokeAt = undefined;
      for (const [id, handledAt] of handled) if (handledAt >= since) queue(id);
    },
  };

  /** @param {string} id */
  function queue(id) {
    if (due.push(id) > 1) return;
    // The rest of a burst is handled before this message. A timer would be held up in a hidden tab.
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => {
      port1.close();
      flush();
    };
    port2.postMessage(null);
  }

  function flush() {
    if (due.length) send(due.splice(0));
  }
}

/**
 * Connects again and again, until `signal` is aborted.
 * @param {Client} client
 * @param {AbortSignal} signal
 * @param {(note: Note) => void} tell
 */
async function stayConnected(client, signal, tell) {
  const { endpoint, transports, getToken, positions } = client;
  /** @type {string | undefined} Kept between attempts, so that an outage is no load on the backend. */
  let token;
  /** The token was fetched since the last wait, so `getToken` has no better one. */
  let isFresh = false;
  let failures = 0;
  let index = 0;
  let roomRequests = 0;
  let otherSignInAt = -Infinity;

  while (!signal.aborted) {
    const started = performance.now();
    const ending = await attempt(transports[index]);
    if (signal.aborted) return;
    const { code, reason, hintMs = 0, renewed, wasLive, stopsTab } = ending;
    const turnMs = ending.turnMs ?? (code === CONNECTION_LIMIT ? await takeTurns(wasLive) : undefined);
    if (signal.aborted) return;
    if (stopsTab || (!turnMs && isVerdict(ending))) {
      return tell({ status: { state: "closed", code, reason }, isPrivate: stopsTab });
    }
    if (code === EXPIRED || code === INVALID_TOKEN) token = undefined;
    if (wasLive && performance.now() - started >= STABLE_MS) failures = 0;
    const blocked = ending.blocked || code === STALE;
    if (renewed || (blocked && ++index < transports.length)) continue;

    // Each round starts with the best transport, so an outage leaves nobody on a fallback.
    index = 0;
    const retryMs = Math.round(turnMs ?? hintMs + jitter(Math.min(RETRY_MIN_MS * 2 ** failures++, RETRY_MAX_MS)));
    tell({ status: { state: "connecting", code, reason, retryMs } });
    await new Promise((resolve) => {
      const wake = () => resolve((clearTimeout(timer), signal.removeEventListener("abort", wake)));
      const timer = setTimeout(wake, retryMs);
      signal.addEventListener("abort", wake);
    });
    isFresh = false;
  }

  /**
   * Whether the gateway has judged this client. Some final codes can also come of a failure.
   * @param {Ending} ending
   */
  function isVerdict({ code = 0, wasLive, isRenewing }) {
    switch (code) {
      case INVALID_TOKEN:
        if (!getToken) return true;
        // The signing key may have changed since the token was fetched. Every poll shows the token
        // again. A renewal is also refused if it is another user's, which only a sign-in reveals.
        return wasLive ? transports[index] !== "poll" && !isRenewing : isFresh;
      case STALE:
        // If there was a token, the network held it up.
        return !getToken;
      case CONNECTION_LIMIT:
        // After a break, the gateway may still count the connection that this one replaces.
        return wasLive || !positions().size;
      default:
        return code >= FINAL_MIN;
    }
  }

  /**
   * Where a user may have few connections, a new tab's may displace the owner's, or be refused.
   * @param {boolean | undefined} wasLive
   * @returns {Promise<number | undefined>} The wait, if that may be why the limit was reached.
   */
  async function takeTurns(wasLive) {
    // The other tab's word that it is signing in can come after the gateway's close.
    if (wasLive && client.isShared()) await new Promise((resolve) => setTimeout(resolve, ROOM_WAIT_MS));
    const isDisplaced = performance.now() - otherSignInAt < SLACK_MS;
    const hasAsked = client.user === undefined && roomRequests++ < ROOM_REQUESTS_MAX && client.isShared();
    if (hasAsked) client.announce("refused");
    return isDisplaced || hasAsked ? jitter(ROOM_WAIT_MS) : undefined;
  }

  /**
   * One connection. It ends without waiting for the transport, which may be half-open.
   * @param {Transport} transport
   * @returns {Promise<Ending>}
   */
  function attempt(transport) {
    return new Promise((resolve) => {
      const over = new AbortController();
      let pingMs = 0;
      let wasLive = false;
      let isDialing = false;
      let isRenewing = false;
      /** @type {ReturnType<typeof setTimeout> | undefined} */
      let watchdog;
      /** @type {typeof watchdog} */
      let renewal;
      /** @type {Set<string>} The ids that this connection has carried. Every tab acknowledges each event. */
      const acknowledged = new Set();
      /** @type {Attempt} */
      const link = { url: new URL(endpoint), signal: over.signal, receive, end };

      signal.addEventListener("abort", () => end({}), { signal: over.signal });
      client.onOtherSignIn = (signIn) => {
        if (signIn === "started") otherSignInAt = performance.now();
        else if (wasLive) end({ reason: "making room for a new tab", turnMs: ROOM_REQUESTS_MAX * ROOM_WAIT_MS });
      };
      watch();
      dial().catch(fail);

      async function dial() {
        if (token === undefined) await fetchToken();
        if (over.signal.aborted) return;
        link.token = token;
        client.announce("started");
        const known = [...positions()].filter(([, { epoch }]) => epoch);
        const subs = Object.fromEntries(known.map(([name, { epoch, offset }]) => [name, { recover: true, epoch, offset }]));
        if (known.length) link.url.searchParams.set("cf_connect", JSON.stringify({ subs }));
        isDialing = true;
        watch();
        await TRANSPORTS[transport](link);
      }

      async function fetchToken() {
        if (!getToken) return;
        const fresh = await getToken();
        if (fresh === null) return end(LOGGED_OUT);
        const subject = subjectOf(fresh);
        client.subject ??= subject;
        // Where the gateway takes the user from another claim, only its greeting can tell.
        const namesUser = client.user === undefined || client.user === client.subject;
        if (namesUser && subject !== client.subject) return end(USER_CHANGED);
        token = fresh;
        isFresh = true;
      }

      /** @param {Push} push */
      function receive(push) {
        if (over.signal.aborted) return;
        const { connect, refresh, disconnect } = push;
        if (disconnect) return end(disconnect);
        if (connect) {
          if (connect.user === undefined) return fail("the greeting names no user");
          if (connect.user !== (client.user ??= connect.user)) return end(USER_CHANGED);
          wasLive = true;
          client.sendReceipts = sendReceipts;
          pingMs = (connect.ping ?? 25) * 1000;
          tell({ status: { state: "live", transport }, push });
        } else if (Object.keys(push).length) {
          tell({ push });
        }
        const grant = connect ?? refresh;
        if (grant) {
          clearTimeout(renewal);
          isFresh = isRenewing = false;
        }
        if (grant?.ttl && getToken) renewIn(grant.ttl * 900);
        watch();
      }

      /** @param {string[]} ids */
      function sendReceipts(ids) {
        const fresh = [...new Set(ids)].filter((id) => !acknowledged.has(id));
        for (const id of fresh) acknowledged.add(id);
        forgetOldest(acknowledged);
        link.acknowledge?.(fresh);
      }

      function watch() {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => (watchdog = setTimeout(fail, GRACE_MS, "timed out")), pingMs + SLACK_MS);
      }

      /** @param {number} ms */
      function renewIn(ms) {
        if (over.signal.aborted) return;
        renewal = setTimeout(async () => {
          try {
            await fetchToken();
            if (over.signal.aborted) return;
            if (!link.send) return end({ renewed: true });
            isRenewing = true;
            link.send({ token });
          } catch {
            renewIn(SLACK_MS);
          }
        }, jitter(Math.min(ms, DELAY_MAX_MS)));
      }

      /** @param {unknown} error */
      function fail(error) {
        if (link.hintMs && !wasLive) end({ reason: "the gateway is unavailable", hintMs: link.hintMs });
        else end({ reason: String(error), blocked: isDialing && !wasLive });
      }

      /** @param {Ending} ending */
      function end(ending) {
        if (client.sendReceipts === sendReceipts) client.sendReceipts = undefined;
        over.abort();
        clearTimeout(watchdog);
        clearTimeout(renewal);
        resolve({ ...ending, wasLive, isRenewing });
      }
    });
  }
}

/**
 * @param {Attempt} link
 * @returns {Promise<void>}
 */
function websocket(link) {
  const { url, token, signal, receive, end } = link;
  url.protocol = url.protocol.replace("http", "ws");
  // Proxies log URLs, so the token goes in a message.
  if (token !== undefined) url.searchParams.set("auth", "message");
  return new Promise((_, reject) => {
    const socket = new WebSocket(url);
    const send = (link.send = (message) => socket.send(JSON.stringify(message)));
    link.acknowledge = (ids) => {
      while (ids.length) send({ ack: ids.splice(0, IDS_PER_MESSAGE) });
    };
    signal.addEventListener("abort", () => socket.close());
    socket.onopen = () => token === undefined || send({ token });
    socket.onmessage = ({ data }) => {
      try {
        receive(JSON.parse(data));
      } catch (error) {
        reject(error);
      }
    };
    socket.onclose = ({ code, reason }) => (code >= 3000 ? end({ code, reason }) : reject(`closed with ${code}`));
  });
}

/**
 * Uses `fetch`, since `EventSource` can neither send a token in a header nor read `Retry-After`.
 * @param {Attempt} link
 */
async function sse(link) {
  link.acknowledge = acknowledgeByPost(link);
  const response = await get(link, "text/event-stream");
  // A full or draining node answers 200 and ends the stream, since a 503 stops `EventSource` for good.
  link.hintMs = retryAfterMs(response);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; (chunk = (await reader?.read())?.value) !== undefined; ) {
    const lines = chunk.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) link.receive(JSON.parse(line.slice(5)));
  }
  throw new Error("the stream ended");
}

/** @param {Attempt} link */
async function poll(link) {
  link.acknowledge = acknowledgeByPost(link);
  link.url.pathname += "/poll";
  while (!link.signal.aborted) {
    /** @type {{messages: Push[], cursor: string}} */
    const { messages, cursor } = await (await get(link, "application/json")).json();
    // An empty answer is as good as a heartbeat.
    for (const push of [...messages, {}]) link.receive(push);
    link.url.searchParams.delete("cf_connect");
    link.url.searchParams.set("cursor", cursor);
  }
}

/**
 * Posts receipts with the stream's credentials. Those that come during a post wait for the next.
 * @param {Attempt} link
 * @returns {(ids: string[]) => void}
 */
function acknowledgeByPost({ url: streamUrl, token, signal }) {
  const url = new URL(streamUrl);
  url.pathname += "/ack";
  url.searchParams.delete("cf_connect");
  /** @type {string[]} */
  let waiting = [];
  let isPosting = false;
  // A page that is closing will not be there when the post that is under way ends.
  signal.addEventListener("abort", () => waiting.length && post(JSON.stringify({ ack: waiting.splice(0, IDS_PER_POST) })));

  return async (ids) => {
    waiting = waiting.concat(ids).slice(-RECEIPTS_MAX);
    if (isPosting) return;
    isPosting = true;
    while (waiting.length) await post(JSON.stringify({ ack: waiting.splice(0, IDS_PER_POST) }));
    isPosting = false;
  };

  /** @param {string} body */
  async function post(body) {
    for (let attempts = 1; ; attempts++) {
      // With `keepalive`, the request outlives a page that is closing.
      const request = { method: "POST", headers: authorization(token), body, keepalive: true };
      const status = await fetch(url, { ...request, credentials: "include", signal: AbortSignal.timeout(SLACK_MS) }).then(
        (response) => response.status,
        () => 503,
      );
      const mayPass = status === 429 || status >= 500;
      if (!mayPass || attempts === POST_ATTEMPTS_MAX || signal.aborted) return;
      await new Promise((resolve) => setTimeout(resolve, jitter(250 * 2 ** attempts)));
    }
  }
}

/**
 * @param {Attempt} link
 * @param {string} accept
 * @returns {Promise<Response>}
 */
async function get({ url, token, signal, end }, accept) {
  const headers = { accept, ...authorization(token) };
  const response = await fetch(url, { headers, signal, credentials: "include", cache: "no-store" });
  if (response.ok) return response;
  const reason = `status ${response.status}`;
  const hintMs = retryAfterMs(response);
  if (hintMs) end({ reason, hintMs });
  throw new Error(reason);
}

/**
 * @param {string | undefined} token
 * @returns {Record<string, string>}
 */
function authorization(token) {
  return token === undefined ? {} : { authorization: `Bearer ${token}` };
}

/**
 * @param {Response} response
 * @returns {number} 0 if there is no such header in seconds.
 */
function retryAfterMs({ headers }) {
  const ms = Number(headers.get("retry-after")) * 1000;
  return ms > 0 ? Math.min(ms, DELAY_MAX_MS) : 0;
}

/**
 * A JWT's `sub`, unverified. It shows a change of user before the gateway has answered.
 * Anything else throws, so that a backend's error page is not sent and refused as a token.
 * @param {string} token
 * @returns {string}
 */
function subjectOf(token) {
  try {
    const claims = token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/");
    return String(JSON.parse(new TextDecoder().decode(fromBase64(claims))).sub);
  } catch {
    throw new TypeError("getToken gave neither a JWT nor null");
  }
}

/** @param {string} text */
function fromBase64(text) {
  return Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));
}

/** @param {Set<string> | Map<string, unknown>} ids */
function forgetOldest(ids) {
  for (const id of ids.keys()) {
    if (ids.size <= RECEIPTS_MAX) return;
    ids.delete(id);
  }
}

/** @param {number} ms */
function jitter(ms) {
  return (ms * (1 + Math.random())) / 2;
}
