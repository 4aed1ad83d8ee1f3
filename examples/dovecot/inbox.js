// Keeps each folder's counts right, and lists mail as it arrives. The browser sends the session's
// cookie by itself.

/** @typedef {{folder: string, unseen: number, messages: number}} Counts */
/** @typedef {Counts & {user: string, event: string, from?: string, subject?: string}} Change */

// A real site has one name, and a balancer behind it.
const NODES = ["ws://127.0.0.1:8000", "ws://127.0.0.1:8001"];

const status = /** @type {HTMLElement} */ (document.querySelector("[role=status]"));
const table = /** @type {HTMLTableSectionElement} */ (document.querySelector("tbody"));
const list = /** @type {HTMLElement} */ (document.querySelector("ul"));
/** @type {string | undefined} Whose mail the page shows. */
let user;
/** @type {Map<string, Counts>} */
let folders = new Map();
/** @type {Change[] | undefined} What has come since the page began to read the folders. */
let changesSinceReading;

function listen() {
  const socket = new WebSocket(`${NODES[Math.floor(Math.random() * NODES.length)]}/notify`);
  socket.onmessage = ({ data }) => {
    const { connect, resync, pub } = JSON.parse(data);
    if (connect && connect.user !== (user ??= connect.user)) {
      status.textContent = "Someone else has logged in";
      socket.onclose = null;
      return socket.close();
    }
    if (connect || resync) readFolders();
    if (pub) show(pub.data, pub.coalesced ?? 1);
  };
  socket.onclose = ({ code }) => {
    changesSinceReading = undefined;
    status.textContent = code < 3500 ? "Connecting" : "Logged out";
    if (code < 3500) setTimeout(listen, 1000 + Math.random() * 9000);
  };
}

async function readFolders() {
  /** @type {Change[]} */
  const changes = (changesSinceReading = []);
  /** @type {Counts[] | undefined} */
  const all = await fetch("/folders").then((response) => response.json()).catch(() => undefined);
  if (changes !== changesSinceReading) return;
  changesSinceReading = undefined;
  status.textContent = all ? "Connected" : "Cannot read the folders";
  if (!all) return;
  // An event that came meanwhile may be newer than the answer.
  folders = new Map(all.map((counts) => [counts.folder, counts]));
  changes.forEach(count);
  draw();
}

/**
 * @param {Change} change
 * @param {number} changes How many it stands for. The others' subjects did not come.
 */
function show(change, changes) {
  changesSinceReading?.push(change);
  count(change);
  draw();
  if (change.event !== "messageNew") return;
  const item = document.createElement("li");
  item.textContent = `${change.from}: ${change.subject}${changes > 1 ? ", and more" : ""}`;
  list.prepend(item);
}

/** @param {Change} change */
function count(change) {
  const folder = change.user === user ? change.folder : `Shared/${change.user}/${change.folder}`;
  if (change.event === "mailboxDelete") folders.delete(folder);
  else folders.set(folder, { ...change, folder });
}

function draw() {
  table.replaceChildren();
  for (const { folder, unseen, messages } of folders.values()) {
    const row = table.insertRow();
    for (const value of [folder, unseen, messages]) row.insertCell().textContent = String(value);
  }
}

listen();
