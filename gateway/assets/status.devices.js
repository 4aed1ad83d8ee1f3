// A user's connections on all nodes, and disconnecting them.

import { call, explain, hadNoEffect } from "./status.api.js";
import { byId, clock, count, counted, element, moment, setRows, showOutcome } from "./status.view.js";
import { transportName } from "./status.words.js";

/**
 * @typedef {object} Connection
 * @property {string} client
 * @property {string} node
 * @property {string} transport
 * @property {string} protocol
 * @property {string[]} channels
 * @property {number} [channel_count]
 * @property {Record<string, number>} [offsets]
 * @property {number} [expires]
 * @property {string} [info]
 * @property {string} [sid] This and the rest are known only while the journal has the connect.
 * @property {string} [address]
 * @property {string} [user_agent]
 * @property {number} [since]
 */
/** @typedef {{connections: Connection[], count: number, partial?: boolean}} Connections */

const POLL_NOTE = "Each poll is a new connection, so this client cannot be disconnected by itself. Use “Disconnect all”.";
const HINT = byId("user-hint").textContent;

/** @type {string | undefined} The user whose connections are listed. */
let shownUser;

byId("disconnect-all").addEventListener("click", () => disconnect(""));

export function clearDevices() {
  showInstead("empty", HINT);
  showOutcome("disconnected");
}

/** @param {string} cause */
export function showDevicesFault(cause) {
  showInstead("empty bad", `Could not look the user up: ${cause}.`);
}

/**
 * @param {string} user
 * @param {Connections} found
 */
export function showDevices(user, { connections, count: total, partial }) {
  shownUser = user;
  const has = total > 0 ? counted(total, "connection") : "no connection";
  const listed = total > connections.length ? ` ${connections.length} are listed.` : "";
  const summary = ` has ${has}${partial ? " on the nodes that answered" : ""}.${listed}`;
  setRows(byId("user-summary"), [element("bdi", "", element("b", "", user)), element("span", "", summary)]);
  setRows(byId("disconnect-all"), [element("span", "", "Disconnect all of ", element("bdi", "", user))]);
  connections.sort((one, other) => (other.since ?? 0) - (one.since ?? 0) || one.client.localeCompare(other.client));
  setRows(byId("user-connections"), connections.map(row));
  byId("user-partial").hidden = !partial;
  byId("user-hint").hidden = true;
  byId("devices").hidden = false;
}

/**
 * @param {string} className
 * @param {string | null} textContent
 */
function showInstead(className, textContent) {
  shownUser = undefined;
  Object.assign(byId("user-hint"), { className, textContent, hidden: false });
  byId("devices").hidden = true;
  byId("user-connections").replaceChildren();
}

/** @param {Connection} connection */
function row({ client, node, transport, protocol, channels, channel_count = 0, offsets = {}, expires, info, sid, address, user_agent, since }) {
  const chips = channels.map((name) => element("code", "chip", Object.hasOwn(offsets, name) ? `${name} at ${offsets[name]}` : name));
  if (channel_count > channels.length) chips.push(element("span", "note", `and ${count(channel_count - channels.length)} more`));
  const where = [`on ${node}`, address && `from ${address}`, since && `since ${moment(since)}`];
  const terms = [protocol, sid && `session ${sid}`, expires ? `expires ${moment(expires)}` : "does not expire"];
  const item = element(
    "li",
    "",
    element("p", "", element("b", "", transportName(transport)), ` ${where.filter(Boolean).join(", ")}`),
    element("p", "note", user_agent ?? ""),
    element("p", "note", terms.filter(Boolean).join(" · ")),
    element("code", "muted", client),
    element("div", "channels", ...chips),
  );
  if (info) item.append(element("code", "muted", info));
  if (transport === "poll") {
    item.append(element("p", "note waiting", POLL_NOTE));
  } else {
    const button = element("button", "danger", "Disconnect");
    button.addEventListener("click", () => disconnect(client));
    item.append(button);
  }
  return item;
}

/** @param {string} client Empty for all of the user's. */
async function disconnect(client) {
  const user = shownUser;
  const what = client ? `connection ${client} of “${user}”` : `all connections of “${user}”`;
  if (user === undefined || !confirm(`Disconnect ${what}? Clients are told not to reconnect.`)) return;
  showOutcome("disconnected");
  try {
    await call("disconnect", { user, client });
    // The gateway does not say how many connections it found.
    const doubt = client ? "" : " A client that was between two polls is missed, and stays in the list.";
    showOutcome("disconnected", "good", `At ${clock(Date.now())}, every node was told to close ${what}.${doubt}`);
  } catch (error) {
    if (hadNoEffect(error)) showOutcome("disconnected", "bad", `Did not disconnect ${what}: ${explain(error)}.`);
    else showOutcome("disconnected", "waiting", `It is not known whether closing ${what} worked: ${explain(error)}.`);
  }
}
