// examples/chat in headless Chromium. `suite/sdk.rs` starts the servers and runs this file.
// With SCREENSHOTS set to a folder, it leaves pictures of the page there.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchChromium, setting } from "./support.js";

/** @typedef {import("playwright-core").Page} Page */

const browser = await launchChromium();
after(() => browser.close());

test("two people see each other come, talk and go", async () => {
  const lines = ["Are we still on for lunch?", "Yes! Half past twelve?", "Perfect. I will book the table by the window."];
  const ann = await signIn("ann", "bob");
  await ann.getByRole("status").getByText("Offline").waitFor();
  await say(ann, lines[0]);

  const bob = await signIn("bob", "ann");
  for (const page of [ann, bob]) await page.getByRole("status").getByText("Online").waitFor();
  await say(bob, lines[1]);
  await say(ann, lines[2]);
  await assertShows(bob, lines);
  await ann.reload();
  await assertShows(ann, lines);
  assert.deepEqual(await ann.locator(".mine p").allTextContents(), [lines[0], lines[2]]);
  if (process.env.SCREENSHOTS) await ann.screenshot({ path: `${process.env.SCREENSHOTS}/chat.png` });

  await bob.close();
  await ann.getByRole("status").getByText("Offline").waitFor();
});

test("markup stays text", async () => {
  const markup = "<img src=x><b>bold</b> &amp;";
  const page = await signIn("cy", "di");
  await say(page, markup);
  await assertShows(page, [markup]);
  assert.equal(await page.locator("#messages img, #messages b").count(), 0);
});

test("the backend refuses a bad name, token or text", async () => {
  /** @type {(path: string, body: object, token?: string) => Promise<Response>} */
  const post = (path, body, token = "") =>
    fetch(setting("CHAT_URL") + path, {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` },
      body: JSON.stringify(body),
    });
  assert.equal((await post("/session", { user: "ann,bob", peer: "cy" })).status, 400);
  assert.equal((await post("/messages", { to: "bob", text: "hi" }, "not.a.token")).status, 401);
  const { token } = await (await post("/session", { user: "ed", peer: "flo" })).json();
  assert.equal((await post("/messages", { to: "flo", text: "x".repeat(2000) }, token)).status, 204);
  assert.equal((await post("/messages", { to: "flo", text: "x".repeat(2001) }, token)).status, 400);
});

/**
 * @param {string} user
 * @param {string} peer
 */
async function signIn(user, peer) {
  const page = await browser.newPage({ viewport: { width: 760, height: 620 } });
  await page.goto(setting("CHAT_URL"));
  await page.getByLabel("Your name").fill(user);
  await page.getByLabel("Talk to").fill(peer);
  await page.getByRole("button", { name: "Start" }).click();
  await page.getByRole("status").getByText(/Online|Offline/).waitFor();
  return page;
}

/**
 * @param {Page} page
 * @param {string} text
 */
async function say(page, text) {
  await page.getByRole("textbox", { name: "Message" }).fill(text);
  await page.getByRole("button", { name: "Send" }).click();
  await page.getByRole("log").getByText(text).waitFor();
}

/**
 * @param {Page} page
 * @param {string[]} texts
 */
async function assertShows(page, texts) {
  await page.locator("#messages p").nth(texts.length - 1).waitFor();
  assert.deepEqual(await page.locator("#messages p").allTextContents(), texts);
}
