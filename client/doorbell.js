// Doorbell's browser client. doorbell.d.ts describes the API.
// `listen` is one tab's view, `stayConnected` runs in the tab that owns the connection, and each
// transport only carries pushes.

/** @import { Listener, Options, Status, Transport } from "./doorbell.js" */
/** @import { Attempt, Ending, Note, Position, Push } from "./internal.js" */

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
const EXPIRED = 3005;
const FINAL_MIN = 3500;
const TRANSPORTS = { websocket, sse, poll };

/**
 * @param {string | URL} url
 * @param {Options} options
 * @returns {Listener}
 */
export function listen(url, options = {}) {
  const { share = "", transports = ["websocket", "sse", "poll"] } = options;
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
    const own = () => {
      if (signal.aborted) return;
      owner = tab;
      tell({ claim: true, status: { state: "connecting" } });
      return stayConnected(endpoint, transports, options.getToken, () => positions, tell, signal);
    };
    if (share === false || !locks) return void own();

    const name = `doorbell 1 ${endpoint} ${share}`;
    tabs = new BroadcastChannel(name);
    tabs.onmessage = (/** @type {MessageEvent<Note>} */ { data: note }) => {
      if (note.hello) {
        if (owner !== tab) return;
        const push = status.state === "live" ? { connect: { subs: Object.fromEntries(positions) } } : undefined;
        tabs?.postMessage({ from: tab, to: note.from, claim: true, status, push });
      } else if (owner && note.status?.state === "closed") {
        // The lock can get here before its last holder's final word does.
        tell({ status: note.status });
      } else if (owner !== tab && (!note.to || (note.to === tab && !owner))) {
        if (note.claim) owner = note.from;
        if (note.from === owner) hear(note);
      }
    };
    tabs.postMessage({ from: tab, hello: true });
    locks.request(name, { signal }, own).catch((error) => {
      if (!signal.aborted) throw error;
    });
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
    tabs?.postMessage({ ...note, from: tab });
    hear(note);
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
      const bytes = b64data === undefined ? undefined : Uint8Array.from(atob(b64data), (byte) => byte.charCodeAt(0));
      call(options.onEvent, { channel, data: bytes ?? data, tags });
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
 * @param {URL} endpoint
 * @param {Transport[]} transports
 * @param {Options["getToken"]} getToken
 * @param {() => Map<string, Position>} positions
 * @param {(note: Note) => void} tell
 * @param {AbortSignal} signal
 */
async function stayConnected(endpoint, transports, getToken, positions, tell, signal) {
  /** @type {string | undefined} Kept between attempts, so that an outage is no load on the backend. */
  let token;
  let failures = 0;
  let index = 0;

  while (!signal.aborted) {
    const started = performance.now();
    const { code, reason, hintMs = 0, blocked, renewed, wasLive } = await attempt(transports[index]);
    if (signal.aborted) return;
    if (code && code >= FINAL_MIN) return tell({ status: { state: "closed", code, reason } });
    if (code === EXPIRED) token = undefined;
    if (wasLive && performance.now() - started >= STABLE_MS) failures = 0;
    if (renewed || (blocked && ++index < transports.length)) continue;

    // Each round starts with the best transport, so an outage leaves nobody on a fallback.
    index = 0;
    const retryMs = Math.round(hintMs + jitter(Math.min(RETRY_MIN_MS * 2 ** failures++, RETRY_MAX_MS)));
    tell({ status: { state: "connecting", code, reason, retryMs } });
    await new Promise((resolve) => {
      const wake = () => resolve((clearTimeout(timer), signal.removeEventListener("abort", wake)));
      const timer = setTimeout(wake, retryMs);
      signal.addEventListener("abort", wake);
    });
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
      watch();
      dial().catch(fail);

      async function dial() {
        link.token = token ??= await getToken?.();
        if (over.signal.aborted) return;
        const known = [...positions()].filter(([, { epoch }]) => epoch);
        const subs = Object.fromEntries(known.map(([name, { epoch, offset }]) => [name, { recover: true, epoch, offset }]));
        if (known.length) link.url.searchParams.set("cf_connect", JSON.stringify({ subs }));
        isDialing = true;
        watch();
        await TRANSPORTS[transport](link);
      }

      /** @param {Push} push */
      function receive(push) {
        if (over.signal.aborted) return;
        const { connect, refresh, disconnect } = push;
        if (disconnect) return end(disconnect);
        if (connect) {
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
            const fresh = await getToken?.();
            if (over.signal.aborted) return;
            token = fresh;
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

/** @param {number} ms */
function jitter(ms) {
  return (ms * (1 + Math.random())) / 2;
}
