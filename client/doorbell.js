// Doorbell's browser client. doorbell.d.ts describes the API.
// `listen` is one tab's view, `stayConnected` runs in the tab that owns the connection, and each
// transport only carries pushes.

/** @import { Listener, Options, Status, Transport } from "./doorbell.js" */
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
/** A new tab at the user's connection limit asks this often for a place, and waits this long each time. */
const KNOCKS_MAX = 3;
const KNOCK_MS = 1000;
const EXPIRED = 3005;
const FINAL_MIN = 3500;
const CONNECTION_LIMIT = 3504;
/** @type {Ending} */
const USER_CHANGED = { reason: "user changed", stopsTab: true };
const TRANSPORTS = { websocket, sse, poll };

/**
 * @param {string | URL} url
 * @param {Options} options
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
    user: user === undefined ? undefined : String(user),
    positions: () => positions,
    knock(isRefused) {
      tabs?.postMessage({ knock: { subject: client.subject, isRefused } });
      return Boolean(tabs);
    },
  };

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
      leave();
    },
  };

  function join() {
    const { signal } = (visit = new AbortController());
    const locks = globalThis.navigator?.locks;
    /** @type {number | undefined} The tab that has the connection. */
    let owner;
    if (share === false || !locks) return void own();

    const group = `doorbell 2 ${JSON.stringify([endpoint, share])}`;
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
        locks.request(lock(), { ifAvailable: true }, (granted) => {
          if (granted) return keep();
          trial.abort();
          follow();
        });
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
      locks.request(lock(), { signal }, own).catch((error) => {
        if (!signal.aborted) throw error;
      });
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
      if (note.knock) {
        if (note.knock.subject === client.subject) client.onKnock?.(note.knock.isRefused);
      } else if (note.user !== client.user) {
        return;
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
      // The gateway's own `resync` comes next, but the connection may break before it does.
      if (!before.size) call(options.onResync, "start");
      else if (isLost || hasGap) call(options.onResync, isLost ? "history" : "reconnect");
    }
    if (pub) {
      const { data, b64data, tags, offset } = pub;
      const position = positions.get(channel);
      if (position && offset) {
        position.offset = offset;
        if (offset <= position.seen) return;
        position.seen = 0;
      }
      call(options.onEvent, { channel, data: b64data === undefined ? data : fromBase64(b64data), tags });
    }
    if (subscribe) {
      positions.set(channel, { epoch: subscribe.epoch, offset: subscribe.offset ?? 0, seen: 0 });
      call(options.onResync, "subscribe");
    }
    if (unsubscribe) positions.delete(channel);
    if (resync && !(wasLost && resync.reason === "history")) {
      // Offsets may start again.
      for (const position of positions.values()) position.seen = 0;
      call(options.onResync, resync.reason);
    }
  }

  /**
   * Calls the page's code apart from ours, so that it may throw or close us.
   * @template T
   * @param {((value: T) => void) | undefined} callback
   * @param {T} value
   */
  function call(callback, value) {
    queueMicrotask(() => closed || callback?.(value));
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
  let failures = 0;
  let index = 0;
  let knocks = 0;
  let knockedAt = -Infinity;

  while (!signal.aborted) {
    const started = performance.now();
    const ending = await attempt(transports[index]);
    if (signal.aborted) return;
    const { code, reason, hintMs = 0, blocked, renewed, wasLive, stopsTab } = ending;
    const turnMs = ending.turnMs ?? (code === CONNECTION_LIMIT ? takeTurns() : undefined);
    if (stopsTab || (code && code >= FINAL_MIN && !turnMs)) {
      return tell({ status: { state: "closed", code, reason }, isPrivate: stopsTab });
    }
    if (code === EXPIRED) token = undefined;
    if (wasLive && performance.now() - started >= STABLE_MS) failures = 0;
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
  }

  /**
   * Where a user may have few connections, a new tab's may displace the owner's, or be refused.
   * @returns {number | undefined} The wait, if that may be why the limit was reached.
   */
  function takeTurns() {
    const isDisplaced = performance.now() - knockedAt < SLACK_MS;
    const hasAsked = client.user === undefined && knocks++ < KNOCKS_MAX && client.knock(true);
    return isDisplaced || hasAsked ? jitter(KNOCK_MS) : undefined;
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
      /** @type {ReturnType<typeof setTimeout> | undefined} */
      let watchdog;
      /** @type {typeof watchdog} */
      let renewal;
      /** @type {Attempt} */
      const link = { url: new URL(endpoint), signal: over.signal, receive, end };

      signal.addEventListener("abort", () => end({}), { signal: over.signal });
      client.onKnock = (isRefused) => {
        if (!isRefused) knockedAt = performance.now();
        else if (wasLive) end({ reason: "making room for a new tab", turnMs: KNOCKS_MAX * KNOCK_MS });
      };
      watch();
      dial().catch(fail);

      async function dial() {
        if (token === undefined) await fetchToken();
        if (over.signal.aborted) return;
        link.token = token;
        if (client.user === undefined) client.knock(false);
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
        const subject = subjectOf(fresh);
        if (subject !== (client.subject ??= subject)) return end(USER_CHANGED);
        token = fresh;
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
          pingMs = (connect.ping ?? 25) * 1000;
          tell({ status: { state: "live", transport }, push });
        } else if (Object.keys(push).length) {
          tell({ push });
        }
        const grant = connect ?? refresh;
        if (grant) clearTimeout(renewal);
        if (grant?.ttl && getToken) renewIn(grant.ttl * 900);
        watch();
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
            if (link.send) link.send({ token });
            else end({ renewed: true });
          } catch {
            renewIn(SLACK_MS);
          }
        }, jitter(Math.min(ms, DELAY_MAX_MS)));
      }

      /** @param {unknown} error */
      function fail(error) {
        end({ reason: String(error), blocked: isDialing && !wasLive });
      }

      /** @param {Ending} ending */
      function end(ending) {
        over.abort();
        clearTimeout(watchdog);
        clearTimeout(renewal);
        resolve({ ...ending, wasLive });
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
  const { body } = await get(link, "text/event-stream");
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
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
 * @param {Attempt} link
 * @param {string} accept
 * @returns {Promise<Response>}
 */
async function get({ url, token, signal, end }, accept) {
  const headers = { accept, ...(token !== undefined && { authorization: `Bearer ${token}` }) };
  const response = await fetch(url, { headers, signal, credentials: "include", cache: "no-store" });
  if (response.ok) return response;
  const reason = `status ${response.status}`;
  const hintMs = Number(response.headers.get("retry-after")) * 1000;
  if (hintMs > 0) end({ reason, hintMs: Math.min(hintMs, DELAY_MAX_MS) });
  throw new Error(reason);
}

/**
 * A JWT's `sub`, unverified. It shows a change of user before the gateway has answered.
 * @param {string} token
 * @returns {string}
 */
function subjectOf(token) {
  const claims = token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/");
  return String(JSON.parse(new TextDecoder().decode(fromBase64(claims))).sub);
}

/** @param {string} text */
function fromBase64(text) {
  return Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));
}

/** @param {number} ms */
function jitter(ms) {
  return (ms * (1 + Math.random())) / 2;
}
