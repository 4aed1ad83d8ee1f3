// The form that publishes a test event.

import { call, explain, hadNoEffect } from "./status.api.js";
import { byId, clock, input, onSubmit, showOutcome } from "./status.view.js";
import { shortId } from "./status.words.js";

const button = /** @type {HTMLButtonElement} */ (byId("publish-button"));

onSubmit("publish", publish);
byId("publish").addEventListener("input", () => showOutcome("published"));
// The gateway can answer between the two clicks of a double click, so disabling the button is not enough.
button.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());

/** @param {string} channel */
export function resetPublish(channel) {
  input("channel").value = channel;
  showOutcome("published");
}

async function publish() {
  const [channel, data] = [input("channel").value, input("data").value];
  try {
    JSON.parse(data);
  } catch {
    return showOutcome("published", "bad", "Not published: the data is not JSON.");
  }
  showOutcome("published");
  button.disabled = true;
  try {
    // The data goes as it was typed, since parsing would round its large numbers.
    const { result } = await call("publish", `{"channel":${JSON.stringify(channel)},"data":${data}}`);
    const facts = [`Published to ${channel} at ${clock(Date.now())}`, result.id && `as event ${shortId(result.id)}`, result.offset && `with offset ${result.offset}`];
    showOutcome("published", "good", `${facts.filter(Boolean).join(", ")}.`);
  } catch (error) {
    if (hadNoEffect(error)) showOutcome("published", "bad", `Not published: ${explain(error)}.`);
    else showOutcome("published", "waiting", `The event may or may not have been published: ${explain(error)}. Look for it before you try again.`);
  } finally {
    button.disabled = false;
  }
}
