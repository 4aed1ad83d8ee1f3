// One conversation: its history, its new messages, and whether the other person is here.

/** @typedef {import("../messages.js").Message} Message */

const { Centrifuge } = /** @type {typeof import("centrifuge")} */ (/** @type {unknown} */ (globalThis));

const query = new URLSearchParams(location.search);
const user = query.get("user") ?? "";
const peer = query.get("peer") ?? "";

/** @type {Map<string, HTMLElement>} The messages on the page, by id. */
const bubbles = new Map();

if (user && peer) start().catch(report);
else element("start").hidden = false;

async function start() {
  element("chat").hidden = false;
  element("peer").textContent = peer;
  element("avatar").textContent = peer[0];
  element("swap").setAttribute("href", `?${new URLSearchParams({ user: peer, peer: user })}`);

  let session = await signIn();
  const client = new Centrifuge(session.endpoint, {
    token: session.token,
    getToken: async () => (session = await signIn()).token,
  });
  const subscription = client.newSubscription(session.channel);

  async function showPresence() {
    const { clients } = await subscription.presence();
    showStatus(Object.values(clients).some((info) => info.user === peer) ? "Online" : "Offline");
  }

  async function showHistory() {
    const { publications } = await subscription.history({ limit: -1 });
    for (const { data } of publications) showMessage(data);
  }

  subscription.on("subscribed", ({ recovered }) => {
    showPresence().catch(report);
    // After a short break, the SDK replays what was missed by itself.
    if (!recovered) showHistory().catch(report);
  });
  subscription.on("publication", ({ data }) => showMessage(data));
  subscription.on("join", () => showPresence().catch(report));
  subscription.on("leave", () => showPresence().catch(report));
  subscription.on("subscribing", () => showStatus("Connecting…"));
  subscription.on("unsubscribed", ({ reason }) => showStatus(`Closed: ${reason}`));
  client.on("disconnected", ({ reason }) => showStatus(`Closed: ${reason}`));
  subscription.subscribe();
  client.connect();

  const input = /** @type {HTMLInputElement} */ (element("text"));
  input.focus();
  element("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    const text = input.value;
    input.value = element("problem").textContent = "";
    post("messages", { to: peer, text }, { Authorization: `Bearer ${session.token}` }).catch((error) => {
      input.value ||= text;
      report(error);
    });
  });
}

/** @returns {Promise<{ token: string, endpoint: string, channel: string }>} */
async function signIn() {
  return (await post("session", { user, peer })).json();
}

/**
 * @param {string} path
 * @param {object} body
 * @param {Record<string, string>} headers
 */
async function post(path, body, headers = {}) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json", ...headers },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/**
 * Puts a message last. One that came live and comes again with the history moves to its place.
 * @param {Message} message
 */
function showMessage(message) {
  const bubble = bubbles.get(message.id) ?? newBubble(message);
  bubbles.set(message.id, bubble);
  element("messages").append(bubble);
  bubble.scrollIntoView({ block: "nearest" });
}

/** @param {Message} message */
function newBubble({ from, text, sentAt }) {
  const bubble = document.createElement("article");
  bubble.classList.toggle("mine", from === user);
  bubble.ariaLabel = from;
  bubble.appendChild(document.createElement("p")).textContent = text;
  const time = bubble.appendChild(document.createElement("time"));
  time.dateTime = sentAt;
  time.textContent = new Date(sentAt).toLocaleTimeString([], { timeStyle: "short" });
  return bubble;
}

/** @param {string} status */
function showStatus(status) {
  element("status").textContent = status;
  element("status").classList.toggle("online", status === "Online");
}

/** @param {{ message: string }} error */
function report({ message }) {
  element("problem").textContent = message;
}

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
