// The user's messages that the backend has not confirmed. They go out one at a time, so that they
// keep their order, and each keeps its id, so that sending it again cannot double it.

import { newBubble, scrollToEnd } from "./log.js";

/** @typedef {{ id: string, text: string }} Draft */

const list = /** @type {HTMLElement} */ (document.getElementById("outbox"));

export class Outbox {
  /** @type {Draft[]} */
  #drafts;
  /** @type {"idle" | "sending" | "stuck"} */
  #state = "idle";
  #user;
  #key;
  #send;

  /**
   * @param {string} user
   * @param {string} peer
   * @param {(draft: Draft) => Promise<void>} send
   */
  constructor(user, peer, send) {
    this.#user = user;
    this.#send = send;
    // So that a reload loses none.
    this.#key = `outbox ${user} ${peer}`;
    this.#drafts = JSON.parse(sessionStorage.getItem(this.#key) ?? "[]");
    this.flush();
  }

  /** @param {string} text */
  add(text) {
    this.#drafts.push({ id: `${this.#user}:${crypto.randomUUID()}`, text });
    this.flush();
    this.#update();
    scrollToEnd();
  }

  /** @param {string} id */
  has(id) {
    return this.#drafts.some((draft) => draft.id === id);
  }

  /**
   * For a message that has arrived, which it may do even though its request failed.
   * @param {string} id
   */
  remove(id) {
    if (!this.has(id)) return;
    this.#drafts = this.#drafts.filter((draft) => draft.id !== id);
    this.#update();
    this.flush();
  }

  /** Sends all that waits, as far as the first failure. */
  async flush() {
    if (this.#state === "sending") return;
    this.#state = "sending";
    for (let draft; (draft = this.#drafts[0]); this.remove(draft.id)) {
      this.#update();
      const hasFailed = await this.#send(draft).then(() => false, () => true);
      if (hasFailed && this.has(draft.id)) break;
    }
    this.#state = this.#drafts.length > 0 ? "stuck" : "idle";
    this.#update();
  }

  #update() {
    sessionStorage.setItem(this.#key, JSON.stringify(this.#drafts));
    const bubbles = this.#drafts.map(({ text }, index) => {
      const bubble = newBubble(text);
      bubble.className = "mine";
      const note = bubble.appendChild(document.createElement("small"));
      // With no answer, nobody here knows whether the message got through.
      note.textContent = index > 0 ? "Waiting" : this.#state === "stuck" ? "Not confirmed" : "Sending…";
      if (index === 0 && this.#state === "stuck") {
        note.append(Object.assign(document.createElement("button"), { textContent: "Try again", onclick: () => this.flush() }));
      }
      return bubble;
    });
    list.replaceChildren(...bubbles);
  }
}
