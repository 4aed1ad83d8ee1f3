// The status page: signing in, the reading of the figures every second, and the nodes.

import { Refusal, call, explain, hasKey, pause, setKey } from "./status.api.js";
import { SPAN_MAX_MS, drawCharts } from "./status.charts.js";
import { sample } from "./status.samples.js";
import { forgetUser, refreshUser, setPersonalPrefix } from "./status.user.js";
import { byId, clock, count, duration, element, input, onSubmit } from "./status.view.js";

/** @typedef {import("./status.samples.js").Figures} Figures */
/** @typedef {Record<"uid" | "name" | "version", string> & Record<"uptime" | "num_clients" | "num_users" | "num_channels", number>} NodeInfo */

const INTERVAL_MS = 1000;
/** To count its users, every node walks all its channels. */
const NODES_INTERVAL_MS = 30_000;

const main = document.getElementsByTagName("main")[0];
/** @type {import("./status.samples.js").Sample[]} */
let samples = [];
let nodesCountedAt = 0;
let takenOverAt = 0;

onSubmit("sign-in", () => {
  setKey(input("key").value.trim());
  input("key").value = "";
  byId("key-fault").textContent = "";
  byId("sign-in").hidden = true;
  follow();
});
byId("count-nodes").addEventListener("click", countNodes);
follow();

/** Reads the figures until the gateway asks for a key. */
async function follow() {
  for (;;) {
    try {
      show(await call("figures"));
    } catch (error) {
      if (error instanceof Refusal && error.status === 401) return askForKey();
      showTrouble(error);
    }
    if (samples.length > 0) drawCharts(samples);
    if (!document.hidden) refreshUser();
    await pause(INTERVAL_MS);
  }
}

/** @param {Figures} figures */
function show(figures) {
  const last = samples.at(-1);
  const now = Date.now();
  samples = [...samples.filter(({ at }) => now - at <= SPAN_MAX_MS), sample(figures, last)];
  if (last && last.figures.process !== figures.process) {
    [takenOverAt, nodesCountedAt] = [now, 0];
    byId("takeover").textContent = `Another process has answered since ${clock(now)}. The charts mark the change, across which no rate is known.`;
  }
  byId("takeover").hidden = now - takenOverAt > SPAN_MAX_MS;
  byId("trouble").hidden = true;
  byId("node").textContent = `${figures.name} · version ${figures.version}`;
  setHealth(figures.objection ? `Not ready: ${figures.objection}` : "Ready", figures.objection ? "waiting" : "good");

  main.hidden = false;
  byId("users-off").hidden = !figures.api_disabled;
  for (const id of ["user", "timeline", "watch"]) byId(id).hidden = figures.api_disabled;
  byId("journal-off").hidden = figures.has_journal;
  byId("journal").hidden = !figures.has_journal;
  setPersonalPrefix(figures.personal_prefix);
  if (!document.hidden && now - nodesCountedAt > NODES_INTERVAL_MS) countNodes();
}

/** @param {unknown} error */
function showTrouble(error) {
  const last = samples.at(-1);
  const since = last ? ` since ${clock(last.at)}` : "";
  byId("trouble").textContent = `No figures${since}: ${explain(error)}. The page keeps trying.`;
  byId("trouble").hidden = false;
  setHealth(error instanceof Refusal ? "Refused" : "No answer", "bad");
}

function askForKey() {
  byId("key-fault").textContent = hasKey() ? "The gateway does not accept that key." : "";
  setKey("");
  forgetUser();
  setHealth("Locked", "muted");
  main.hidden = byId("trouble").hidden = byId("takeover").hidden = true;
  byId("sign-in").hidden = false;
  input("key").focus();
}

/**
 * @param {string} text
 * @param {string} tone
 */
function setHealth(text, tone) {
  // A screen reader would announce even the same text again.
  if (byId("health").textContent !== text) byId("health").textContent = text;
  byId("health").className = `pill ${tone}`;
}

async function countNodes() {
  nodesCountedAt = Date.now();
  const note = byId("nodes-note");
  try {
    /** @type {{nodes: NodeInfo[], partial?: boolean}} */
    const { nodes, partial } = (await call("nodes")).result;
    byId("node-rows").replaceChildren(...nodes.sort((one, other) => one.name.localeCompare(other.name)).map(nodeRow));
    const scope = nodes.length > 1 ? "The charts are of this node alone." : "Other nodes appear if they share a bus or an engine.";
    const textContent = `Counted at ${clock(Date.now())}. ${partial ? "A node did not answer, and is not listed." : scope}`;
    Object.assign(note, { className: partial ? "note waiting" : "note", textContent });
  } catch (error) {
    Object.assign(note, { className: "note bad", textContent: `Could not count the nodes: ${explain(error)}.` });
  }
}

/** @param {NodeInfo} node */
function nodeRow(node) {
  const name = element("td", "", node.name);
  if (node.uid === samples.at(-1)?.figures.uid) name.append(" ", element("span", "chip", "this node"));
  const rest = [node.version, duration(Math.max(node.uptime, 1)), ...[node.num_clients, node.num_users, node.num_channels].map(count)];
  const cells = rest.map((text) => element("td", "", text));
  // A narrow screen has no room for the table's head, so each cell shows its own.
  const heads = byId("nodes").querySelectorAll("th");
  cells.forEach((cell, index) => (cell.dataset.label = heads[index + 1].textContent ?? ""));
  return element("tr", "", name, ...cells);
}
