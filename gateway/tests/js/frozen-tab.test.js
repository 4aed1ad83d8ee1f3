// A tab freezes on one node, and support finds out why on the other's status page.
// `suite/browser.rs` starts the nodes, runs this file, and checks the reports of the events that it prints.

import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, sign } from "./client-network.js";
import { browser, live, openProfile } from "./client-tabs.js";
import { openPage, setting } from "./support.js";

const [TAB_NODE, OTHER_NODE, KEY] = ["TAB_NODE", "OTHER_NODE", "API_KEY"].map(setting);

test("what a frozen tab misses is undelivered, and the other node's page says why", async (t) => {
  const { open } = await openProfile(t, () => sign({ sid: "laptop", channels: ["news"] }, setting("SECRET")));
  const tab = await open(`${TAB_NODE}/notify`);
  await tab.shows(live());
  const page = await openPage(browser, t);
  await page.goto(`${OTHER_NODE}/status`);
  for (const [label, text] of [["API key", KEY], ["User id", "ann"]]) {
    await page.getByLabel(label).fill(text);
    await page.getByLabel(label).press("Enter");
  }
  /** @type {(text: string, event?: string) => Promise<void>} */
  const tells = (text, event = "") => page.locator("#story li", { hasText: text }).filter({ hasText: event.slice(0, 8) }).first().waitFor();
  await page.locator("#user-connections li", { hasText: /WebSocket on .+, from 127.0.0.1.*Chrome.*session laptop/ }).waitFor();
  await tells("Connected WebSocket, from 127.0.0.1");

  // This channel waits an hour for a receipt.
  const had = (await api("publish", { channel: "news", data: 1 })).id;
  await tells("Delivered A device sent its receipt", had);
  t.diagnostic(`the acknowledged event is ${had}`);

  // With its scripts stopped, the tab keeps its socket and acknowledges nothing.
  await tab.session.send("Debugger.enable");
  const paused = new Promise((resolve) => tab.session.once("Debugger.paused", resolve));
  const resumed = tab.run("debugger");
  await paused;
  const unseen = await publishUndelivered("unacknowledged");
  for (const text of ["Published", "Sent The event was queued", "Not delivered A device was connected, but sent no receipt"]) await tells(text, unseen);
  t.diagnostic(`the unacknowledged event is ${unseen}`);
  await tab.session.send("Debugger.resume");
  await resumed;
  await tells("Receipt too late", unseen);

  // A browser warns a tab that it is about to freeze, and the tab lets go of its socket. Playwright
  // keeps every page in the foreground, where Chromium freezes none, so the test gives the warning.
  await tab.run("document.dispatchEvent(new Event('freeze'))");
  await tells("Closed The client said goodbye");
  await page.getByText("ann has no connection.").waitFor();
  const missed = await publishUndelivered("offline");
  await tells("Not delivered The user had no connection", missed);
  t.diagnostic(`the offline event is ${missed}`);
});

/**
 * Publishes to Ann until an event is undelivered for that reason, and returns its id. The first one
 * is, unless the machine is so busy that the nodes do not hear from each other within the timeout.
 * @param {string} reason
 * @returns {Promise<string>}
 */
function publishUndelivered(reason) {
  return eventually(async () => {
    const { id } = await api("publish", { channel: "quick:#ann", data: 2 });
    const outcome = await eventually(async () => {
      /** @type {{entries: {kind: string, event?: string, reason?: string}[]}} */
      const { entries } = await api("journal", { user: "ann" });
      return entries.find(({ kind, event }) => kind === "undelivered" && event === id) ?? assert.fail(JSON.stringify(entries));
    });
    assert.equal(outcome.reason, reason);
    return id;
  });
}

/**
 * @param {string} method
 * @param {object} request
 */
async function api(method, request) {
  const response = await fetch(`${OTHER_NODE}/api/${method}`, { method: "POST", headers: { "X-API-Key": KEY }, body: JSON.stringify(request) });
  const reply = await response.json();
  return reply.result ?? assert.fail(JSON.stringify(reply));
}
