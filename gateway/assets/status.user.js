// One user: their connections, and what an operator can do to them.

import { call, explain } from "./status.api.js";
import { byId, clock, count, counted, element, input, onSubmit } from "./status.view.js";
import { resetWatch, setChannels, startWatch } from "./status.watch.js";

/**
 * @typedef {object} Connection
 * @property {string} client
 * @property {string} transport
 * @property {string} protocol
 * @property {number} expires
 * @property {string} info
 * @property {{name: string, offset: number | null}[]} channels
 * @property {number} channel_count
 */
/** @typedef {{personal: string, connections: Connection[], count: number, complete: boolean}} Findings */

/**
 * Each look-up makes a new one, by which a late answer to an earlier one is known.
 * @type {{user: string, isAsking: boolean, isFound: boolean} | undefined}
 */
let subject;
const HINT = byId("user-summary").textContent;

onSubmit("look-up", () => {
  forgetUser();
  subject = { user: input("user-id").value, isAsking: false, isFound: false };
  refreshUser();
});
onSubmit("publish", publish);
byId("disconnect-all").addEventListener("click", () => disconnect(""));

export function forgetUser() {
  subject = undefined;
  resetWatch();
  Object.assign(byId("user-summary"), { className: "empty", textContent: HINT });
  byId("disconnect-all").hidden = true;
  for (const id of ["user-connections", "user-fault"]) byId(id).replaceChildren();
}

export async function refreshUser() {
  const asked = subject;
  if (!asked || asked.isAsking) return;
  asked.isAsking = true;
  try {
    /** @type {Findings} */
    const findings = await call("user", { user: asked.user });
    if (asked !== subject) return;
    show(asked.user, findings);
    setChannels([findings.personal, ...findings.connections.flatMap(({ channels }) => channels.map(({ name }) => name))]);
    if (asked.isFound) return;
    asked.isFound = true;
    input("channel").value = findings.personal;
    startWatch();
  } catch (error) {
    if (asked === subject) setSummary("bad", `Could not look the user up: ${explain(error)}.`);
  } finally {
    asked.isAsking = false;
  }
}

/**
 * @param {string} user
 * @param {Findings} findings
 */
function show(user, { connections, count: total, complete }) {
  const has = total > 0 ? counted(total, "connection") : "no connection";
  const listed = total > connections.length ? ` ${connections.length} are listed.` : "";
  const doubt = complete ? "" : " There may be more: the node is too busy to say.";
  setSummary(total > 0 ? "" : "empty", element("bdi", "", element("b", "", user)), ` has ${has} to this node. Other nodes are not asked.${listed}${doubt}`);
  byId("disconnect-all").hidden = false;

  // Rows that have not changed stay, and so do the focus and a selection in them.
  const list = byId("user-connections");
  const rows = connections.sort((one, other) => one.client.localeCompare(other.client)).map(row);
  if (rows.length !== list.children.length) return list.replaceChildren(...rows);
  rows.forEach((fresh, index) => fresh.isEqualNode(list.children[index]) || list.children[index].replaceWith(fresh));
}

/**
 * @param {string} className
 * @param {(Node | string)[]} content
 */
function setSummary(className, ...content) {
  byId("user-summary").className = className;
  byId("user-summary").replaceChildren(...content);
}

/** @param {Connection} connection */
function row({ client, transport, protocol, expires, info, channels, channel_count }) {
  const until = new Date(expires * 1000).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
  const chips = channels.map(({ name, offset }) => element("code", "chip", offset === null ? name : `${name} at ${offset}`));
  if (channel_count > channels.length) chips.push(element("span", "note", `and ${count(channel_count - channels.length)} more`));
  const button = element("button", "danger", "Disconnect");
  button.addEventListener("click", () => disconnect(client));
  return element(
    "li",
    "",
    element("code", "", client),
    button,
    element("p", "note", `${transport} · ${protocol} · ${expires ? `expires ${until}` : "does not expire"}`),
    element("div", "channels", ...chips),
    ...(info ? [element("code", "muted", info)] : []),
  );
}

/** @param {string} client Empty for all of the user's. */
async function disconnect(client) {
  const what = client ? `connection ${client}` : "all of this user's connections, on every node";
  if (!subject || !confirm(`Disconnect ${what}? Clients are told not to reconnect.`)) return;
  byId("user-fault").textContent = "";
  try {
    await call("disconnect", { user: subject.user, client });
    refreshUser();
  } catch (error) {
    byId("user-fault").textContent = `Could not disconnect: ${explain(error)}.`;
  }
}

async function publish() {
  const [channel, data] = [input("channel").value, input("data").value];
  /** @type {(tone: string, text: string) => void} */
  const report = (tone, text) => void Object.assign(byId("published"), { className: `note ${tone}`, textContent: text });
  try {
    JSON.parse(data);
  } catch {
    return report("bad", "Not published: the data is not JSON.");
  }
  try {
    // The data goes as it was typed, since parsing would round its large numbers.
    const { result } = await call("publish", `{"channel":${JSON.stringify(channel)},"data":${data}}`);
    report("good", `Published at ${clock(Date.now())}${result.offset ? `, with offset ${result.offset}` : ""}.`);
  } catch (error) {
    report("bad", `Could not publish: ${explain(error)}.`);
  }
}
