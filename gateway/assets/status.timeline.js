// A user's entries in the journals of all nodes, newest first.

import { byId, count, element, moment, setRows } from "./status.view.js";
import { describe, shortId } from "./status.words.js";

/**
 * @typedef {object} Entry
 * @property {number} time
 * @property {string} node
 * @property {string} kind
 * @property {string} [client]
 * @property {string} [event]
 * @property {number} [code]
 * @property {string} [reason]
 * @property {string} [channel]
 * @property {number} [offset]
 * @property {string} [transport]
 * @property {string} [address]
 * @property {string} [user_agent]
 */
/** @typedef {{entries: Entry[], complete_since: number, partial?: boolean}} Journal */

/** How many rows are shown at first, and added by "Show older". */
const PAGE_ROWS = 200;
const HINT = byId("timeline-hint").textContent;

let rowsMax = PAGE_ROWS;
/** @type {Journal | undefined} */
let shown;

byId("timeline-older").addEventListener("click", () => {
  rowsMax += PAGE_ROWS;
  if (shown) showTimeline(shown);
});

export function clearTimeline() {
  rowsMax = PAGE_ROWS;
  showInstead("empty", HINT);
}

/** @param {string} cause */
export function showTimelineFault(cause) {
  showInstead("empty bad", `Could not read the journal: ${cause}.`);
}

/** @param {Journal} journal */
export function showTimeline(journal) {
  const { entries, complete_since, partial } = (shown = journal);
  const settling = entries.filter(({ kind }) => kind === "acknowledged" || kind === "undelivered");
  const settledBy = new Map(settling.reverse().map((entry) => [entry.event, entry]));
  setRows(byId("story"), entries.slice(-rowsMax).reverse().map((entry) => row(entry, settledBy.get(entry.event))));
  Object.assign(byId("timeline-hint"), { className: "empty", textContent: "The journal has nothing about this user.", hidden: entries.length > 0 });
  const nodes = partial ? ", for the nodes that answered" : "";
  const part = entries.length > rowsMax ? ` The newest ${count(rowsMax)} of ${count(entries.length)} entries are shown.` : "";
  byId("timeline-note").textContent = `Complete since ${moment(complete_since)}${nodes}.${part}`;
  byId("timeline-older").hidden = !part;
  byId("timeline-partial").hidden = !partial;
}

/**
 * @param {string} className
 * @param {string | null} textContent
 */
function showInstead(className, textContent) {
  shown = undefined;
  Object.assign(byId("timeline-hint"), { className, textContent, hidden: false });
  for (const id of ["story", "timeline-note"]) byId(id).replaceChildren();
  byId("timeline-older").hidden = byId("timeline-partial").hidden = true;
}

/**
 * @param {Entry} entry
 * @param {Entry} [settledBy] The first receipt of its event, or else the entry that calls it undelivered.
 */
function row(entry, settledBy) {
  const { time, node, client, event, code, channel, offset, user_agent } = entry;
  const { title, tone, text } = describe(entry, settledBy === entry ? undefined : settledBy?.kind);
  const facts = [event && `event ${shortId(event)}`, channel && `in ${channel}`, offset && `offset ${offset}`, client && `client ${shortId(client)}`, code && `code ${code}`, node, user_agent];
  const details = element("p", "note", facts.filter(Boolean).join(" · "));
  details.title = [event && `event ${event}`, client && `client ${client}`].filter(Boolean).join("\n");
  return element("li", "", element("time", "", moment(time)), element("p", "", element("b", tone, title), ` ${text}`), details);
}
