// One conversation: its history, its new messages, and whether the other person is here.

import { markGap, showMessage } from "./log.js";
import { Outbox } from "./outbox.js";

/** @typedef {import("../messages.js").Message} Message */

const { Centrifuge } = /** @type {typeof import("centrifuge")} */ (/** @type {unknown} */ (globalThis));

const REQUEST_TIMEOUT_MS = 10_000;
const RETRY_MS = 2000;

const query = new URLSearchParams(location.search);
const user = query.get("user") ?? "";
const peer = query.get("peer") ?? "";

if (user && peer) start();
else element("start").hidden = false;

async function start() {
  element("chat").hidden = false;
  element("peer").textContent = peer;
  element("avatar").textContent = peer[0];
  element("swap").setAttribute("href", `?${new URLSearchParams({ user: peer, peer: user })}`);

  let session = await keepTrying("Cannot sign in", signIn);
  const client = new Centrifuge(session.endpoint, {
    token: session.token,
    getToken: async () => (session = await signIn()).token,
  });
  const subscription = client.newSubscription(session.channel);

  /**
   * Calls the backend as the user. The token is renewed if it has expired meanwhile.
   * @param {string} path
   * @param {object} body
   */
  async function call(path, body) {
    const response = await post(path, body, session.token);
    return accepted(response.status === 401 ? await post(path, body, (session = await signIn()).token) : response);
  }

  const outbox = new Outbox(user, peer, async (draft) => {
    const message = await (await call("messages", { to: peer, ...draft })).json();
    if (outbox.has(message.id)) showMessage(message, user);
  });

  /** @type {Message[]} The latest that came from the gateway or the store, with no gap between them. */
  let received = [];
  let hasSubscribed = false;

  /** @param {Message} message */
  function receive(message) {
    received = [...received.slice(-session.latestCount), message];
    outbox.remove(message.id);
    showMessage(message, user);
  }

  /** @returns {Promise<Message[]>} */
  async function readLatest() {
    if (session.isStored) return (await call("latest", { peer })).json();
    return (await subscription.history({ limit: -1 })).publications.map(({ data }) => data);
  }

  /** Reads the latest messages, and says so if they do not reach back to the last that was received. */
  async function catchUp() {
    const last = received.at(-1);
    const gap = hasSubscribed ? markGap() : undefined;
    received = [];
    const latest = await keepTrying("Cannot read earlier messages", readLatest);
    const newer = received.filter(({ id }) => !latest.some((message) => message.id === id));
    [...latest, ...newer].forEach(receive);
    const isWhole = session.isStored && latest.length < session.latestCount;
    if (isWhole || latest.some(({ id }) => id === last?.id)) gap?.remove();
  }

  async function showPresence() {
    const present = await subscription.presence().catch(() => undefined);
    if (subscription.state !== "subscribed") return;
    if (!present) return showStatus("Connected");
    showStatus(Object.values(present.clients).some((info) => info.user === peer) ? "Online" : "Offline");
  }

  subscription.on("subscribed", ({ recovered }) => {
    // After a short break, the SDK replays what was missed by itself.
    if (!recovered) catchUp();
    hasSubscribed = true;
    showPresence();
    outbox.flush();
  });
  subscription.on("publication", ({ data }) => receive(data));
  subscription.on("join", showPresence);
  subscription.on("leave", showPresence);
  subscription.on("subscribing", () => showStatus("Connecting…"));
  subscription.on("unsubscribed", ({ reason }) => showStatus(`Closed: ${reason}`));
  client.on("disconnected", ({ reason }) => showStatus(`Closed: ${reason}`));
  subscription.subscribe();
  client.connect();

  const input = /** @type {HTMLInputElement} */ (element("text"));
  element("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    if (input.value.trim()) outbox.add(input.value);
    input.value = "";
  });
  element("composer").inert = false;
  input.focus();
}

/** @returns {Promise<{ token: string, endpoint: string, channel: string, isStored: boolean, latestCount: number }>} */
async function signIn() {
  return (await accepted(await post("session", { user, peer }))).json();
}

/**
 * @param {string} path
 * @param {object} body
 */
function post(path, body, token = "") {
  return fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
}

/**
 * The backend explains a 400 in words for the user, which become the error's `cause`.
 * @param {Response} response
 */
async function accepted(response) {
  if (response.ok) return response;
  throw new Error(`status ${response.status}`, { cause: response.status === 400 ? await response.text() : undefined });
}

/**
 * Shows the problem for as long as it lasts.
 * @template T
 * @param {string} problem
 * @param {() => Promise<T>} attempt
 * @returns {Promise<T>}
 */
async function keepTrying(problem, attempt) {
  for (;;) {
    try {
      const result = await attempt();
      element("problem").textContent = "";
      return result;
    } catch (error) {
      element("problem").textContent = `${problem}. ${/** @type {Error} */ (error).cause ?? "Trying again…"}`;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/** @param {string} status */
function showStatus(status) {
  element("status").textContent = status;
  element("status").classList.toggle("online", status === "Online");
}

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
