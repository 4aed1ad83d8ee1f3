// The demo inbox. It listens to /notify, signed in by cookie, and shows each event as a mail.
// Whatever arrives is set as `textContent`, so a publisher's markup stays text.

import { listen } from "/doorbell.js";
import { followReceipts, showReceipt } from "./demo.receipts.js";

/** @typedef {{from: string, subject: string, snippet: string}} Mail */

const MAILS_MAX = 200;
const WIRE_LINES_MAX = 6;
/** How often a tab that is signed out looks whether another tab has opened the link. */
const SIGN_IN_CHECK_MS = 1500;
/** The token has expired, is invalid, or was never presented. */
const SIGNED_OUT_CODES = [3005, 3500, 3502];
const SIGN_IN_HINT = "Open the link that “doorbell demo” printed. Each time that it starts, it prints a new one.";

/** @type {Mail[]} */
const SAMPLES = [
  { from: "Calendar", subject: "Design review in 15 minutes", snippet: "Second floor, the room with the good whiteboard." },
  { from: "Parcel desk", subject: "Your package is at the door", snippet: "We rang once. There was no need to keep checking." },
  { from: "Build server", subject: "main is green again", snippet: "Every check passed, and the release is ready to tag." },
  { from: "Library", subject: "The book you reserved has arrived", snippet: "We will keep it at the front desk until Friday." },
  { from: "Monitoring", subject: "A quiet night", snippet: "No alerts, no restarts, and nobody was woken up." },
];

const state = find("#state", HTMLElement);
const notice = find("#notice", HTMLElement);
const gap = find("#gap", HTMLElement);
const logo = find("#logo", SVGElement);
const mails = find("#mails", HTMLElement);
const unread = find("#unread", HTMLElement);
const wire = find("#wire", HTMLElement);
const sendButton = find("#send", HTMLButtonElement);
const readAllButton = find("#read-all", HTMLButtonElement);
const template = find("#mail", HTMLTemplateElement);

let samplesSent = 0;
let hasListened = false;

find("#origin", HTMLElement).textContent = location.host;
logo.addEventListener("animationend", () => logo.classList.remove("ringing"));
sendButton.addEventListener("click", sendSample);
readAllButton.addEventListener("click", () => markRead(mails.querySelectorAll(".unread")));

find("#gap button", HTMLElement).addEventListener("click", () => (gap.hidden = true));
start();

/** Listens as soon as the browser has a cookie that this run of the demo accepts. */
async function start() {
  const response = await fetch("/demo/journal", { cache: "no-store" }).catch(() => undefined);
  if (response?.status === 401) {
    showState("closed", "Not signed in");
    showNotice(SIGN_IN_HINT);
    return void setTimeout(start, SIGN_IN_CHECK_MS);
  }
  let isSignedOut = false;
  const listener = listen("/notify", {
    onEvent(event) {
      showCall("onEvent", event);
      showMail(event);
    },
    onResync(reason) {
      showCall("onResync", reason);
      if (hasListened) gap.hidden = false;
      hasListened = true;
    },
    onStatus(status) {
      showCall("onStatus", status);
      if (isSignedOut) return;
      isSignedOut = SIGNED_OUT_CODES.includes(status.code ?? 0);
      if (!isSignedOut) return showStatus(status);
      listener.close();
      showState("connecting", "Reconnecting");
      setTimeout(start, SIGN_IN_CHECK_MS);
    },
  });
}

/** @param {import("/doorbell.js").Status} status */
function showStatus({ state, code, reason }) {
  if (state === "live") {
    showState("live", "Connected");
    showNotice("");
    followReceipts();
  } else if (state === "closed") {
    showState("closed", "Disconnected");
    showNotice(code ? `The gateway closed the connection: ${reason} (${code}).` : `Stopped listening: ${reason}.`);
  } else {
    showState("connecting", reason ? "Reconnecting" : "Connecting");
  }
}

/**
 * @param {string} callback
 * @param {unknown} value
 */
function showCall(callback, value) {
  const textContent = `${callback} ${JSON.stringify(value)}`;
  prepend(wire, Object.assign(document.createElement("li"), { textContent }), WIRE_LINES_MAX);
}

/** Asks the gateway to publish a mail. It reaches the page over the socket, like any other. */
async function sendSample() {
  try {
    const response = await fetch("/demo/send", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(SAMPLES[samplesSent++ % SAMPLES.length]),
    });
    showNotice(response.ok ? "" : `The gateway did not confirm the mail: status ${response.status}.`);
  } catch {
    showNotice("The gateway did not answer, so the mail may not have been sent.");
  }
}

/** @param {import("/doorbell.js").Publication} event A mail, or any other payload, which is shown as JSON. */
function showMail({ data, id }) {
  const mail = asMail(data);
  const { from, subject, snippet } = mail ?? { from: "Event", subject: "", snippet: JSON.stringify(data) };
  const item = find("li", HTMLElement, document.importNode(template.content, true));
  const row = find(".mail", HTMLElement, item);
  const avatar = find(".avatar", HTMLElement, row);

  avatar.textContent = mail ? [...from][0].toUpperCase() : "{ }";
  avatar.style.setProperty("--hue", String(hue(from)));
  find(".from", HTMLElement, row).textContent = from;
  find(".subject", HTMLElement, row).textContent = subject;
  find(".snippet", HTMLElement, row).textContent = snippet;
  find("time", HTMLElement, row).textContent = new Date().toLocaleTimeString([], { timeStyle: "short" });
  row.classList.toggle("json", !mail);
  row.addEventListener("click", () => markRead([row]));

  prepend(mails, item, MAILS_MAX);
  if (id) showReceipt(id, find(".receipt", HTMLElement, row));
  logo.classList.add("ringing");
  showUnreadCount();
}

/**
 * @param {unknown} data
 * @returns {Mail | undefined}
 */
function asMail(data) {
  const { from = "", subject, snippet = "" } = /** @type {Record<string, unknown>} */ (data ?? {});
  if (typeof from !== "string" || typeof subject !== "string" || typeof snippet !== "string") {
    return undefined;
  }
  return { from: from || "Unknown sender", subject, snippet };
}

/** @param {Iterable<Element>} rows */
function markRead(rows) {
  for (const row of rows) row.classList.remove("unread");
  showUnreadCount();
}

function showUnreadCount() {
  const count = mails.querySelectorAll(".unread").length;
  unread.textContent = `${count} unread`;
  unread.hidden = readAllButton.disabled = count === 0;
  document.title = `${count ? `(${count}) ` : ""}Inbox · Doorbell`;
}

/**
 * @param {"connecting" | "live" | "closed"} name
 * @param {string} label
 */
function showState(name, label) {
  state.dataset.state = name;
  state.textContent = label;
  sendButton.disabled = name !== "live";
}

/** @param {string} text Empty to hide the notice. */
function showNotice(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

/**
 * Puts `item` first in `list`, dropping the last one if that makes more than `max`.
 * @param {Element} list
 * @param {Element} item
 * @param {number} max
 */
function prepend(list, item, max) {
  list.prepend(item);
  list.children[max]?.remove();
}

/**
 * A hue for a sender's initial. Steps of the golden angle keep neighbouring letters apart.
 * @param {string} name
 * @returns {number}
 */
function hue(name) {
  return (name.charCodeAt(0) * 137.5) % 360;
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} parent
 * @returns {T}
 */
function find(selector, type, parent = document) {
  const element = parent.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}
