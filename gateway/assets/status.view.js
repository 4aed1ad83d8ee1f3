// Making elements, and writing figures. Whatever is given as a string becomes a text node.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function input(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/**
 * @param {string} id
 * @param {() => unknown} handle
 */
export function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

/**
 * Makes `rows` the children of `list`. Rows that have not changed stay, and so do the focus and a
 * selection in them.
 * @param {HTMLElement} list
 * @param {HTMLElement[]} rows
 */
export function setRows(list, rows) {
  const old = Map.groupBy(list.children, (row) => row.outerHTML);
  const wanted = rows.map((row) => old.get(row.outerHTML)?.shift() ?? row);
  for (const row of [...old.values()].flat()) row.remove();
  wanted.forEach((row, index) => list.children[index] === row || list.insertBefore(row, list.children[index] ?? null));
}

/** @type {Map<string, ReturnType<typeof setTimeout>>} */
const expiries = new Map();
const OUTCOME_SHOWN_MS = 60_000;

/**
 * Shows how an action ended, for a minute. With no text, it takes the last message away.
 * @param {string} id
 */
export function showOutcome(id, tone = "", text = "") {
  Object.assign(byId(id), { className: `note ${tone}`, textContent: text });
  clearTimeout(expiries.get(id));
  if (text) expiries.set(id, setTimeout(showOutcome, OUTCOME_SHOWN_MS, id));
}

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function short(value) {
  return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), 3);
  return `${short(value / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 0.001) return `${count(seconds * 1e6)} µs`;
  if (seconds < 1) return `${count(seconds * 1000)} ms`;
  if (seconds < 120) return `${count(seconds)} s`;
  if (seconds < 7200) return `${count(seconds / 60)} min`;
  return seconds < 172800 ? `${count(seconds / 3600)} h` : `${count(seconds / 86400)} days`;
}

/** @param {number} unixMs */
export function clock(unixMs) {
  return new Date(unixMs).toLocaleTimeString("en-GB");
}

/**
 * The time of day, with the date unless that is today's.
 * @param {number} unixSeconds
 */
export function moment(unixSeconds) {
  const date = new Date(unixSeconds * 1000);
  if (date.toDateString() === new Date().toDateString()) return clock(date.getTime());
  return date.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
}
