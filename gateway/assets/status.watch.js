// The live events of a user's channels. Whenever some may have been missed, the list says so.

import { call, explain, pause } from "./status.api.js";
import { byId, clock, count, counted, element } from "./status.view.js";

/** @typedef {{unix_ms: number, kind: string, channel: string, offset: number, text: string, cut_bytes: number}} Entry */
/** @typedef {{id: string, dropped: number, entries: Entry[], next: number}} Heard */

/** The gateway's limit. */
const CHANNELS_MAX = 128;
/** More than one answer holds, so that its word of what was dropped stays in the list. */
const ROWS_MAX = 500;
const RETRY_MS = 1000;

const toggle = /** @type {HTMLButtonElement} */ (byId("watch-toggle"));
/** @type {string[]} */
let channels = [];
/** @type {{id: string} | undefined} */
let current;

toggle.addEventListener("click", () => {
  if (!current) return startWatch();
  stopWatch();
  add([notice("Stopped watching.")]);
});

/** @param {string[]} names */
export function setChannels(names) {
  channels = [...new Set(names)];
}

export function resetWatch() {
  stopWatch();
  toggle.disabled = true;
  byId("entries").replaceChildren();
  byId("watch-hint").hidden = false;
}

export async function startWatch() {
  const watch = (current = { id: "" });
  Object.assign(toggle, { disabled: false, textContent: "Stop" });
  let from = 0;
  while (watch === current) {
    const watched = channels.slice(0, CHANNELS_MAX);
    try {
      /** @type {Heard} */
      const heard = await call("watch", { id: watch.id, from, channels: watched });
      if (watch !== current) return release(heard.id);
      if (watch.id && watch.id !== heard.id) {
        add([notice("Events may be missing here: the gateway was replaced, or the page was away too long.")]);
      }
      if (heard.dropped > 0) add([notice(`${count(heard.dropped)} not shown: they came faster than the page could fetch them.`)]);
      add(heard.entries.map(row));
      [watch.id, from] = [heard.id, heard.next];
      const part = watched.length < channels.length ? `${watched.length} of ` : "";
      setState("muted", `Watching ${part}${counted(channels.length, "channel")}`);
    } catch (error) {
      if (watch === current) setState("bad", `Not watching: ${explain(error)}`);
      await pause(RETRY_MS);
    }
  }
}

function stopWatch() {
  if (current?.id) release(current.id);
  current = undefined;
  toggle.textContent = "Watch";
  setState("muted", "");
}

/** @param {string} id */
function release(id) {
  // If this fails, the watch expires by itself.
  call("unwatch", { id }).catch(() => {});
}

/**
 * @param {string} className
 * @param {string} text
 */
function setState(className, text) {
  const state = byId("watch-state");
  if (state.textContent !== text) Object.assign(state, { className, textContent: text });
}

/** @param {HTMLElement[]} rows Oldest first. */
function add(rows) {
  const list = byId("entries");
  list.prepend(...rows.reverse());
  while (list.children.length > ROWS_MAX) list.lastChild?.remove();
  byId("watch-hint").hidden = list.children.length > 0;
}

/** @param {Entry} entry */
function row({ unix_ms, kind, channel, offset, text, cut_bytes }) {
  if (kind === "gap") return notice("Events may be missing here: some were lost on their way to this node.");
  const what = element("div", "", element("code", "", text));
  if (kind !== "event") what.prepend(element("b", "note", `${kind} `));
  if (cut_bytes > 0) what.append(element("span", "note", ` and ${counted(cut_bytes, "byte")} more`));
  return element("li", "", element("time", "", clock(unix_ms)), element("code", "chip", offset ? `${channel} at ${offset}` : channel), what);
}

/** @param {string} text */
function notice(text) {
  return element("li", "notice", text);
}
