// What became of each mail, as the gateway's journal tells it. `doorbell.js` sends the receipts by
// itself. A real backend would be sent reports, and have no need to ask.

/** @typedef {{time: number, kind: string, event?: string, reason?: string}} Entry */

const PAUSE_MS = 250;
/** Enough to outlast the demo's `ack_timeout` many times over. */
const READINGS_MAX = 120;
/** Where the time of the last missed mail that was told of is kept, so that a reload does not repeat it. */
const TOLD_KEY = "doorbell demo told until";
/** @type {Record<string, string>} */
const LABELS = { acknowledged: "✓ Delivered", undelivered: "Receipt too late" };

const missedNotice = /** @type {HTMLElement} */ (document.getElementById("missed"));
const toldUntil = Number(localStorage.getItem(TOLD_KEY));
/** @type {Map<string, HTMLElement>} The marks of the mails that have no outcome yet, by event id. */
const marks = new Map();
let readingsLeft = 0;
let isReading = false;

/**
 * Fills `mark` in once the gateway has the event's receipt, or has given up on it.
 * @param {string} id
 * @param {HTMLElement} mark
 */
export function showReceipt(id, mark) {
  marks.set(id, mark);
  followReceipts();
}

/** Reads the journal until every mail in it has an outcome. An idle inbox reads nothing. */
export async function followReceipts() {
  readingsLeft = READINGS_MAX;
  if (isReading) return;
  isReading = true;
  for (let isSettled = false; readingsLeft > 0 && (!isSettled || marks.size > 0); readingsLeft--) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    isSettled = await readJournal().then(show, () => false);
  }
  marks.clear();
  isReading = false;
}

/** @returns {Promise<Entry[]>} */
async function readJournal() {
  const response = await fetch("/demo/journal", { cache: "no-store" });
  return (await response.json()).result.entries;
}

/**
 * @param {Entry[]} entries
 * @returns {boolean} Whether each mail in them has an outcome.
 */
function show(entries) {
  const outcomes = entries.filter(({ kind }) => kind in LABELS);
  for (const { kind, event = "" } of outcomes) {
    const mark = marks.get(event);
    if (!mark) continue;
    mark.dataset.outcome = kind;
    mark.textContent = LABELS[kind];
    marks.delete(event);
  }
  showMissed(outcomes.filter(({ reason, time }) => reason === "offline" && time > toldUntil));
  const settled = new Set(outcomes.map(({ event }) => event));
  return entries.every(({ kind, event }) => kind !== "published" || settled.has(event));
}

/** @param {Entry[]} missed */
function showMissed(missed) {
  const last = missed.at(-1);
  if (!last) return;
  const mails = missed.length === 1 ? "1 mail" : `${missed.length} mails`;
  const text = `${mails} came while no tab was open. A real backend would have sent a push.`;
  if (missedNotice.textContent !== text) missedNotice.textContent = text;
  missedNotice.hidden = false;
  localStorage.setItem(TOLD_KEY, String(last.time));
}
