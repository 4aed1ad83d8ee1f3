// Looking a user up on every node, and keeping what is shown of them fresh.

import { call, explain } from "./status.api.js";
import { clearDevices, showDevices, showDevicesFault } from "./status.devices.js";
import { resetPublish } from "./status.publish.js";
import { clearTimeline, showTimeline, showTimelineFault } from "./status.timeline.js";
import { byId, input, onSubmit } from "./status.view.js";
import { resetWatch, setChannels, startWatch } from "./status.watch.js";

/** @typedef {import("./status.devices.js").Connections} Connections */
/** @typedef {import("./status.timeline.js").Journal} Journal */

/** Each reading asks every node. */
const INTERVAL_MS = 1500;

/**
 * Each look-up makes a new one, by which a late answer to an earlier one is known.
 * @type {{user: string, isAsking: boolean, askedAt: number, isFound: boolean} | undefined}
 */
let subject;
let personalPrefix = "";

onSubmit("look-up", () => {
  forgetUser();
  subject = { user: input("user-id").value, isAsking: false, askedAt: -Infinity, isFound: false };
  refreshUser();
});
input("user-id").addEventListener("input", guardActions);

/** @param {string} prefix What a user's id follows in the name of their personal channel. */
export function setPersonalPrefix(prefix) {
  personalPrefix = prefix;
}

export function forgetUser() {
  subject = undefined;
  resetWatch();
  resetPublish("");
  clearDevices();
  clearTimeline();
  guardActions();
}

export async function refreshUser() {
  const asked = subject;
  if (!asked || asked.isAsking || performance.now() - asked.askedAt < INTERVAL_MS) return;
  Object.assign(asked, { isAsking: true, askedAt: performance.now() });
  let findings = await ask(asked.user);
  // An id may have spaces at its ends, but more often they were pasted with it.
  const trimmed = asked.user.trim();
  if (!asked.isFound && trimmed && trimmed !== asked.user && isNobody(findings)) findings = await ask((asked.user = trimmed));
  asked.isAsking = false;
  if (asked !== subject) return;

  const [connections, journal] = findings;
  if (journal.status === "rejected") showTimelineFault(explain(journal.reason));
  else if (journal.value) showTimeline(journal.value);
  if (connections.status === "rejected") return showDevicesFault(explain(connections.reason));

  showDevices(asked.user, connections.value);
  const personal = personalPrefix + asked.user;
  setChannels([personal, ...connections.value.connections.flatMap(({ channels }) => channels)]);
  if (asked.isFound) return;
  asked.isFound = true;
  resetPublish(personal);
  startWatch();
}

/** @param {string} user */
function ask(user) {
  const read = async (/** @type {string} */ route) => (await call(route, { user })).result;
  /** @type {[Promise<Connections>, Promise<Journal> | undefined]} */
  const readings = [read("connections"), byId("journal").hidden ? undefined : read("journal")];
  return Promise.allSettled(readings);
}

/** @param {Awaited<ReturnType<typeof ask>>} findings */
function isNobody([connections, journal]) {
  const hasPast = journal.status === "fulfilled" && journal.value?.entries.length;
  return connections.status === "fulfilled" && connections.value.count === 0 && !hasPast;
}

/** Nobody can be disconnected while the box names someone other than the user who is shown. */
function guardActions() {
  const isOther = subject !== undefined && input("user-id").value.trim() !== subject.user.trim();
  byId("devices").toggleAttribute("disabled", isOther);
  byId("user-other").hidden = !isOther;
}
