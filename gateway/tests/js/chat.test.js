// examples/chat in headless Chromium, on MongoDB if MONGODB_URL is set. `suite/browser.rs` runs this file.
// With SCREENSHOTS set to a folder, it leaves pictures of the page there.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { eventually } from "./client-network.js";
import { launchChromium, setting, startRelay } from "./support.js";

/** @typedef {import("playwright-core").Page} Page */

const GAP = "Messages may be missing";
const { MONGODB_URL } = process.env;
const cwd = fileURLToPath(new URL("../../../examples/chat", import.meta.url));
const env = {
  ...process.env,
  DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY: randomUUID(),
  DOORBELL_HTTP_API_KEY: randomUUID(),
  DOORBELL_HTTP_SERVER_PORT: setting("GATEWAY_PORT"),
  DOORBELL_CLIENT_ALLOWED_ORIGINS: "http://127.0.0.1:*",
  DOORBELL_CONSUMERS_MESSAGES_ENABLED: String(Boolean(MONGODB_URL)),
  DOORBELL_CONSUMERS_MESSAGES_MONGODB_URL: MONGODB_URL,
  GATEWAY_URL: `http://127.0.0.1:${setting("GATEWAY_PORT")}`,
  PORT: "0",
};

let gateway = await startGateway();
const backend = spawn(process.execPath, ["server.js"], { cwd, env, stdio: ["ignore", "pipe", "ignore"] });
process.on("exit", () => [gateway, backend].forEach((child) => child.kill("SIGKILL")));
const [chatUrl] = String(await once(backend.stdout, "data")).match(/http\S+/) ?? [""];
const browser = await launchChromium();
after(async () => {
  [gateway, backend].forEach((child) => child.kill("SIGKILL"));
  await browser.close();
});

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

test("the backend refuses a bad name, token, id or text", async () => {
  assert.equal((await post("/session", { user: "ann,bob", peer: "cy" })).status, 400);
  assert.equal((await post("/messages", { to: "bob", text: "hi" }, "not.a.token")).status, 401);
  assert.equal((await sendAs("ed", "flo", "x".repeat(2000))).status, 200);
  assert.equal((await sendAs("ed", "flo", "x".repeat(2001))).status, 400);
  assert.equal((await sendAs("ed", "flo", "hi", "flo:1")).status, 400);
});

test("messages whose sending fails are kept, and arrive once and in order", async () => {
  const page = await signIn("gus", "hal");
  let answers = "lost";
  await page.route("**/messages", async (route) => {
    if (answers === "given") return route.continue();
    if (answers === "lost") await route.fetch();
    await route.abort();
  });
  await say(page, "delivered, with no answer");
  answers = "refused";
  await type(page, "first");
  await type(page, "second");
  await page.getByText("Not confirmed").waitFor();
  await page.reload();
  await page.getByRole("status").getByText("Offline").waitFor();
  await page.getByText("Not confirmed").waitFor();
  answers = "given";
  await page.getByRole("button", { name: "Try again" }).click();
  await assertShows(page, ["delivered, with no answer", "first", "second"]);

  for (const repeat of [1, 2]) assert((await sendAs("hal", "gus", "twice", "hal:1")).ok, `try ${repeat}`);
  await assertShows(await signIn("hal", "gus"), ["delivered, with no answer", "first", "second", "twice"]);
  assert.equal(await page.locator("#outbox article").count(), 0);
});

test("a break of more messages than are kept is marked, and new ones leave a reader where she is", async () => {
  const relay = await startRelay();
  const page = await signIn("ida", "jo", relay.port);
  await say(page, "before");
  await relay.setCut(true);
  const texts = Array.from({ length: 205 }, (_, index) => `number ${index}.`);
  for (const text of texts) await sendAs("jo", "ida", text);
  // The change stream may be behind the inserts.
  await (await signIn("jo", "ida")).getByText("number 204.").waitFor();
  await relay.setCut(false);
  await page.getByText("number 204.").waitFor();
  const shown = await page.locator("#messages p").allTextContents();
  assert.equal(await page.getByText(GAP).count(), shown.length < 206 ? 1 : 0);
  assert.deepEqual(shown.slice(-200), texts.slice(5));

  await page.locator("#scroller").evaluate((it) => void (it.scrollTop = 0));
  await sendAs("jo", "ida", "שלום");
  await page.locator("p:dir(rtl)").waitFor();
  assert.equal(await page.locator("#scroller").evaluate((it) => it.scrollTop), 0);
});

test("across a restart of the gateway, MongoDB loses nothing, and otherwise the page says so", async () => {
  const relay = await startRelay();
  const page = await signIn("kim", "lou", relay.port);
  await say(page, "before");
  await relay.setCut(true);
  assert((await sendAs("lou", "kim", "during the break")).ok);
  gateway.kill("SIGKILL");
  await once(gateway, "exit");
  assert.equal((await sendAs("lou", "kim", "while it is down")).ok, Boolean(MONGODB_URL));
  gateway = await startGateway();
  await relay.setCut(false);
  await page.getByRole("status").getByText("Offline").waitFor();
  await sendAs("lou", "kim", "after");
  await assertShows(page, MONGODB_URL ? ["before", "during the break", "while it is down", "after"] : ["before", "after"]);
  await eventually(async () => assert.equal(await page.getByText(GAP).count(), MONGODB_URL ? 0 : 1));
});

async function startGateway() {
  const child = spawn(setting("DOORBELL"), ["serve", "--config", "doorbell.toml"], { cwd, env, stdio: "ignore" });
  await eventually(async () => assert((await fetch(`${env.GATEWAY_URL}/ready`)).ok));
  return child;
}

/**
 * @param {string} path
 * @param {object} body
 */
function post(path, body, token = "") {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${token}` };
  return fetch(chatUrl + path, { method: "POST", headers, body: JSON.stringify(body) });
}

/**
 * @param {string} user
 * @param {string} to
 * @param {string} text
 */
async function sendAs(user, to, text, id = `${user}:${randomUUID()}`) {
  const { token } = await (await post("/session", { user, peer: to })).json();
  return post("/messages", { id, to, text }, token);
}

/**
 * @param {string} user
 * @param {string} peer
 * @param {number} [port] Where the page finds the gateway, if by a relay.
 */
async function signIn(user, peer, port) {
  const page = await browser.newPage({ viewport: { width: 760, height: 620 } });
  await page.route("**/session", async (route) => {
    const session = await (await route.fetch()).json();
    await route.fulfill({ json: { ...session, ...(port && { endpoint: `ws://127.0.0.1:${port}/connection/websocket` }) } });
  });
  await page.goto(chatUrl);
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
async function type(page, text) {
  await page.getByRole("textbox", { name: "Message" }).fill(text);
  await page.getByRole("button", { name: "Send" }).click();
}

/**
 * @param {Page} page
 * @param {string} text
 */
async function say(page, text) {
  await type(page, text);
  await page.getByRole("log").getByText(text).waitFor();
}

/**
 * @param {Page} page
 * @param {string[]} texts
 */
async function assertShows(page, texts) {
  await eventually(async () => assert.deepEqual(await page.locator("#messages p").allTextContents(), texts));
}
