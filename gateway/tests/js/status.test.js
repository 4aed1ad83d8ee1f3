// The status page in headless Chromium. `suite/browser.rs` starts the gateways and runs this file.

import assert from "node:assert/strict";
import { once } from "node:events";
import { after, test } from "node:test";
import WebSocket from "ws";
import { launchChromium, openPage, setting, sign, startRelay } from "./support.js";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("node:test").TestContext} TestContext */

const [KEY, PORT, SUCCESSOR_PORT] = ["API_KEY", "GATEWAY_PORT", "SUCCESSOR_PORT"].map(setting);
const MARKUP = `<img src=x onerror=alert(1)><i>"&amp;`;

const browser = await launchChromium();
after(() => browser.close());

test("the key is asked for, and goes into no URL and no storage", async (t) => {
  const page = await openPage(browser, t);
  /** @type {string[]} */
  const urls = [];
  page.on("request", (request) => urls.push(request.url()));
  await page.goto(`http://127.0.0.1:${PORT}/push/status`);
  await submit(page, "API key", "wrong ключ");
  await page.getByText("does not accept that key").waitFor();
  assert(await page.locator("main").isHidden());

  await submit(page, "API key", KEY);
  await page.getByRole("cell", { name: "<b>first</b> this node" }).waitFor();
  assert.equal(await page.locator("#health").textContent(), "Ready");
  assert.deepEqual(urls.filter((url) => url.includes(KEY) || !url.startsWith(`http://127.0.0.1:${PORT}/push/`)), []);
  assert.equal(await page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length"), 0);
});

test("the charts follow the traffic", async (t) => {
  const page = await signIn(t, PORT);
  await headline(page, "memory", "resident", /^[\d.]+ MB$/);
  await page.locator("#closes").getByText("None in this time").waitFor();
  const tabs = await Promise.all([1, 2, 3].map(() => connect(t, { sub: "charted" })));
  await headline(page, "connections", "open", /^3$/);

  const traffic = setInterval(() => publish(PORT, "#charted", 1), 50);
  t.after(() => clearInterval(traffic));
  await headline(page, "events", "delivered", /^[1-9]/);
  await headline(page, "events", "published", /^[1-9]/);
  await headline(page, "delay", "median", /^[\d.]+ [µm]s$/);
  await page.getByRole("button", { name: "Refresh" }).click();
  await page.locator("#node-rows").getByRole("cell", { name: "3", exact: true }).waitFor();

  await api(PORT, "disconnect", { user: "charted" });
  await Promise.all(tabs.map(({ closed }) => closed));
  await headline(page, "closes", "forced", /^3$/);
  await headline(page, "connections", "open", /^0$/);
});

test("a user is looked up, watched, published to and disconnected, and their text stays text", async (t) => {
  const claims = { sub: MARKUP, sid: MARKUP, info: MARKUP, channels: ["<u>news</u>"], exp: Math.floor(Date.now() / 1000) + 600 };
  const [first, second] = [await connect(t, claims), await connect(t, claims)];
  const page = await signIn(t, PORT);
  await lookUp(page, MARKUP);
  await page.getByText(`${MARKUP} has 2 connections.`).waitFor();
  const row = page.locator("#user-connections li", { hasText: first.client });
  assert.match(await row.innerText(), /WebSocket on <b>first<\/b>, from 127.0.0.1, since \d[^]*\/notify · session <img.* · expires \d/);
  assert.deepEqual(await row.locator("code").allTextContents(), [first.client, `#${MARKUP} at 0`, "<u>news</u> at 0", JSON.stringify(MARKUP)]);

  const data = `{"html":${JSON.stringify(MARKUP)},"id":12345678901234567890}`;
  const arrival = once(first.socket, "message");
  await submit(page, "Data, as JSON", data);
  assert(String(await arrival).includes(data));
  await entry(page, data);
  await publish(PORT, "<u>news</u>", "from the backend");
  await entry(page, "from the backend");
  await page.locator("#story li", { hasText: "Connected" }).getByText(MARKUP).first().waitFor();
  assert.equal(await page.locator("main :is(img, i, u)").count(), 0);

  await submit(page, "Data, as JSON", "{");
  await page.getByText("the data is not JSON").waitFor();
  await page.getByLabel("Channel").fill("nowhere:x");
  await submit(page, "Data, as JSON", "1");
  await page.getByText(/^Not published: .*"nowhere" is not in channel.namespaces/).waitFor();

  page.once("dialog", (dialog) => dialog.dismiss());
  await page.getByRole("button", { name: "Disconnect all" }).click();
  page.on("dialog", (dialog) => dialog.accept());
  await row.getByRole("button", { name: "Disconnect" }).click();
  assert.equal(await first.closed, 3503);
  await page.getByText("has 1 connection.").waitFor();
  await entry(page, `disconnect ${first.client}`);
  await page.getByRole("button", { name: "Disconnect all" }).click();
  assert.equal(await second.closed, 3503);
  await page.getByText("has no connection.").waitFor();
  await page.locator("#story li", { hasText: "The backend or an operator disconnected" }).nth(1).waitFor();
});

test("the timeline explains refusals and closes, and shows older entries when asked", async (t) => {
  await once(new WebSocket(`ws://127.0.0.1:${PORT}/notify?token=${await sign({ sub: "told", exp: 1 })}`), "close");
  for (const disconnect of [{ code: 3012, reason: "no pong" }, { code: 4501, reason: MARKUP }]) {
    const { closed } = await connect(t, { sub: "told" });
    await api(PORT, "disconnect", { user: "told", disconnect });
    await closed;
  }
  await api(PORT, "batch", { commands: Array.from({ length: 200 }, (_, data) => ({ publish: { channel: "#told", data } })) });
  const page = await signIn(t, PORT);
  await lookUp(page, "told");
  await page.getByText(/^Complete since \d.* The newest 200 of 205 entries/).waitFor();
  await page.getByRole("button", { name: "Show older" }).click();
  for (const text of [/Refused The token has expired.*get a new one/, "No pong. The device stopped answering pings", `${MARKUP}. Your application chose`]) {
    await page.locator("#story li", { hasText: text }).waitFor();
  }
});

test("spaces around an id are dropped, unless they are the user's own", async (t) => {
  await Promise.all(["pasted", "spaced ", "spaced "].map((sub) => connect(t, { sub })));
  const page = await signIn(t, PORT);
  await lookUp(page, " pasted ");
  await page.getByText("pasted has 1 connection.").waitFor();
  await lookUp(page, "spaced ");
  await page.getByText("has 2 connections.").waitFor();
});

test("disconnecting names its user, and is off while the box names another", async (t) => {
  const { closed } = await connect(t, { sub: "named" });
  const page = await signIn(t, PORT);
  await lookUp(page, "named");
  const all = page.getByRole("button", { name: "Disconnect all of named" });
  await page.getByLabel("User id").fill("another");
  assert(await all.isDisabled());
  assert(await page.getByRole("button", { name: "Disconnect", exact: true }).isDisabled());

  await page.getByLabel("User id").fill("named");
  let question = "";
  page.once("dialog", (dialog) => ((question = dialog.message()), dialog.accept()));
  await all.click();
  assert.equal(await closed, 3503);
  assert.match(question, /all connections of “named”/);
  await page.getByText("every node was told to close").waitFor();
  await lookUp(page, "another");
  assert.equal(await page.locator("#disconnected").textContent(), "");
});

test("a poll has no button of its own, and the page says what to use", async (t) => {
  const over = new AbortController();
  t.after(() => over.abort());
  const url = `http://127.0.0.1:${PORT}/notify/poll?token=${await sign({ sub: "poller" })}`;
  const ending = (async () => {
    for (let answer; !answer?.messages.at(-1)?.disconnect; ) {
      answer = await (await fetch(answer ? `${url}&cursor=${answer.cursor}` : url, { signal: over.signal })).json();
    }
  })();
  const page = await signIn(t, PORT);
  await lookUp(page, "poller");
  await page.locator("#user-connections li", { hasText: "Long polling" }).getByText("Use “Disconnect all”").waitFor();
  assert.equal(await page.locator("#user-connections button").count(), 0);
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Disconnect all" }).click();
  await ending;
});

test("a double click publishes once, a doubtful outcome is called so, and old messages go", async (t) => {
  const page = await signIn(t, PORT);
  await lookUp(page, "clicked");
  let calls = 0;
  page.on("request", (request) => (calls += Number(request.url().endsWith("~publish"))));
  const [button, outcome] = [page.getByRole("button", { name: "Publish" }), page.locator("#published")];
  // The gateway answers between the two clicks.
  await button.click();
  await outcome.getByText("Published to #clicked").waitFor();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await page.getByLabel("Data, as JSON").fill("2");
  assert.equal(await outcome.textContent(), "");
  await button.dblclick();
  await outcome.getByText("Published to #clicked").waitFor();
  assert.equal(calls, 2);

  await page.route("**/~publish", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await submit(page, "Data, as JSON", '"its answer is lost"');
  await outcome.getByText("may or may not have been published: the gateway does not answer").waitFor();
  await entry(page, "its answer is lost");
  await page.route("**/~publish", (route) => route.fulfill({ json: { error: { code: 100, cause: "the broker is silent" } } }));
  await submit(page, "Data, as JSON", "3");
  await outcome.getByText("may or may not have been published: the broker is silent").waitFor();
  await lookUp(page, "someone else");
  assert.equal(await outcome.textContent(), "");
});

test("the page says when a node has not answered", async (t) => {
  const page = await signIn(t, PORT);
  await page.route(/~(connections|journal|nodes)$/, async (route) => {
    const { result } = await (await route.fetch()).json();
    await route.fulfill({ json: { result: { ...result, partial: true } } });
  });
  await lookUp(page, "ann");
  await page.getByRole("button", { name: "Refresh" }).click();
  for (const id of ["user", "timeline", "nodes"]) await page.locator(`#${id}`).getByText("A node did not answer").waitFor();
  await page.getByText("has no connection on the nodes that answered").waitFor();
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("the address may end in a slash, and nothing is cut off on a phone", async (t) => {
  const user = "long".repeat(30);
  await connect(t, { sub: user });
  const page = await openPage(browser, t);
  await page.setViewportSize({ width: 390, height: 800 });
  await page.goto(`http://127.0.0.1:${PORT}/push/status/`);
  assert.equal(page.url(), `http://127.0.0.1:${PORT}/push/status`);
  await submit(page, "API key", KEY);
  await lookUp(page, user);
  for (const selector of ["#node-rows tr", "#story li"]) await page.locator(selector).first().waitFor();
  const overflowing = "[...document.querySelectorAll('html, .scroll, section')].filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.id)";
  assert.deepEqual(await page.evaluate(overflowing), []);
});

test("a watch says what it dropped, and can be stopped and started", async (t) => {
  const page = await signIn(t, PORT);
  await lookUp(page, "busy");
  await flood(PORT, "#busy");
  await entry(page, "not shown: they came faster");

  await page.getByRole("button", { name: "Stop" }).click();
  await entry(page, "Stopped watching");
  await publish(PORT, "#busy", "unseen");
  await page.getByRole("button", { name: "Watch" }).click();
  await page.getByText("Watching 1 channel").waitFor();
  await publish(PORT, "#busy", "seen again");
  await entry(page, "seen again");
  assert.equal(await page.getByText("unseen").count(), 0);
});

test("when another process takes over, no rate jumps and no gap is silent", async (t) => {
  // Whichever way the counters differ, subtracting them would show.
  await flood(SUCCESSOR_PORT, "elsewhere");
  await flood(SUCCESSOR_PORT, "elsewhere");
  const relay = await startRelay();
  const page = await signIn(t, relay.port);
  await lookUp(page, "ann");
  for (const [index, port] of [SUCCESSOR_PORT, PORT].entries()) {
    await headline(page, "events", "published", /^0$/);
    relay.leadTo(Number(port));
    await page.locator("#events .break").nth(index).waitFor();
    await page.getByText("Another process has answered since").waitFor();
    await page.getByText("Events may be missing here").nth(index).waitFor();
  }
  await headline(page, "events", "published", /^0$/);
  assert.deepEqual(await page.locator("#events text.end").allTextContents(), ["0", "1", "2", "now"], "the least scale");

  await relay.setCut(true);
  await page.getByRole("alert").getByText("the gateway does not answer").waitFor();
  await page.getByText("Not watching").waitFor();
  await page.getByText("Could not look the user up").waitFor();
  await headline(page, "connections", "open", /^–$/);
  await publish(PORT, "#ann", "during the outage");
  await relay.setCut(false);
  await page.locator("#trouble").waitFor({ state: "hidden" });
  await page.getByText("Watching 1 channel").waitFor();
  // The watch has either kept the event, or expired and said so.
  await page.getByText("during the outage").or(page.getByText("Events may be missing here").nth(2)).waitFor();
});

test("the page says which setting stands in its way", async (t) => {
  const page = await openPage(browser, t);
  await page.goto(`http://127.0.0.1:${setting("DISABLED_PORT")}/status`);
  await page.getByText("because http_api.disabled is set").waitFor();
  await headline(page, "connections", "open", /^0$/);
  assert(await page.getByLabel("User id").isHidden());

  await (await signIn(t, SUCCESSOR_PORT)).getByText("To turn it on, set journal.size").waitFor();

  await page.goto(`http://127.0.0.1:${setting("KEYLESS_PORT")}/status`);
  await page.getByRole("alert").getByText("set http_api.key").waitFor();
  assert(await page.locator("main").isHidden());
});

/**
 * @param {TestContext} t
 * @param {string | number} port
 */
async function signIn(t, port) {
  const page = await openPage(browser, t);
  await page.goto(`http://127.0.0.1:${port}/status`);
  await submit(page, "API key", KEY);
  await page.locator("main").waitFor();
  return page;
}

/** @type {(page: Page, label: string, text: string) => Promise<void>} */
async function submit(page, label, text) {
  await page.getByLabel(label).fill(text);
  await page.getByLabel(label).press("Enter");
}

/** @type {(page: Page, user: string) => Promise<void>} */
async function lookUp(page, user) {
  await submit(page, "User id", user);
  await page.getByText(/^Watching \d/).waitFor();
}

/** @type {(page: Page, chart: string, series: string, value: RegExp) => Promise<void>} */
function headline(page, chart, series, value) {
  return page.locator(`#${chart} li`, { hasText: series }).locator("b", { hasText: value }).waitFor();
}

/** @type {(page: Page, text: string) => Promise<void>} */
function entry(page, text) {
  return page.locator("#entries li", { hasText: text }).first().waitFor();
}

/**
 * @param {TestContext} t
 * @param {Record<string, unknown>} claims
 */
async function connect(t, claims) {
  const socket = new WebSocket(`ws://127.0.0.1:${PORT}/notify?token=${await sign(claims)}`, { headers: { "User-Agent": MARKUP } });
  t.after(() => socket.terminate());
  const closed = once(socket, "close").then(([code]) => code);
  const { client } = JSON.parse(String(await once(socket, "message").then(([message]) => message))).connect;
  return { socket, client, closed };
}

/** @type {(port: string, method: string, request: object) => Promise<void>} */
async function api(port, method, request) {
  const options = { method: "POST", headers: { "X-API-Key": KEY }, body: JSON.stringify(request) };
  assert.doesNotMatch(await (await fetch(`http://127.0.0.1:${port}/api/${method}`, options)).text(), /^$|"error"/);
}

/** @type {(port: string, channel: string, data: unknown) => Promise<void>} */
function publish(port, channel, data) {
  return api(port, "publish", { channel, data });
}

/**
 * Publishes several times what a watch holds, at once.
 * @type {(port: string, channel: string) => Promise<void>}
 */
function flood(port, channel) {
  return api(port, "batch", { commands: Array.from({ length: 1000 }, (_, data) => ({ publish: { channel, data } })) });
}
