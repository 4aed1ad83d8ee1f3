// The messages on the page. A user's text is only ever set as `textContent`.

/** @typedef {import("../messages.js").Message} Message */

/** A reader who is this close to the end is following the conversation. */
const NEAR_END_PIXELS = 40;

const scroller = /** @type {HTMLElement} */ (document.getElementById("scroller"));
const log = /** @type {HTMLElement} */ (document.getElementById("messages"));
/** @type {Map<string, HTMLElement>} */
const bubbles = new Map();

/**
 * Puts a message last. One that is shown already moves there, so repeating a list puts it in order.
 * @param {Message} message
 * @param {string} user Who is reading.
 */
export function showMessage({ id, from, text, sentAt }, user) {
  let bubble = bubbles.get(id);
  if (!bubble) {
    bubbles.set(id, (bubble = newBubble(text)));
    bubble.classList.toggle("mine", from === user);
    bubble.ariaLabel = from;
    const time = bubble.appendChild(document.createElement("time"));
    time.dateTime = sentAt;
    time.textContent = new Date(sentAt).toLocaleTimeString([], { timeStyle: "short" });
  }
  append(bubble);
}

/** Returns the note, which is to be removed if nothing turns out to be missing. */
export function markGap() {
  const note = document.createElement("aside");
  note.textContent = "Messages may be missing here. The connection was lost, and they could not be read again.";
  append(note);
  return note;
}

/** @param {string} text */
export function newBubble(text) {
  const bubble = document.createElement("article");
  Object.assign(bubble.appendChild(document.createElement("p")), { textContent: text, dir: "auto" });
  return bubble;
}

export function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
}

/** @param {HTMLElement} item */
function append(item) {
  const isFollowing = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
  log.append(item);
  if (isFollowing) scrollToEnd();
}
