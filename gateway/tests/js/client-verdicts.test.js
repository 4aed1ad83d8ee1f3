// A doorbell.js listener stops for a verdict on the client, and never for a failure. `suite/client.rs` runs this file.

import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, sign, startGateway, startMock, startProxy } from "./client-network.js";
import { TRANSPORTS, live, openProfile } from "./client-tabs.js";

/** @import { Status } from "../../../client/doorbell.js" */

const NEW_SECRET = "the-secret-that-replaces-the-first-one";
const UPGRADE = /upgrade: websocket/i;
/** @type {{status: Status}} */
const INVALID = { status: { state: "closed", code: 3500, reason: "invalid token" } };
/** @type {{status: Status}} */
const LOGGED_OUT = { status: { state: "closed", reason: "logged out" } };

for (const transport of TRANSPORTS) {
  test(`${transport}: asks for a new token when the signing secret has been replaced`, async (t) => {
    const { tab, replaceSecret } = await openBeforeNewSecret(t, sign({}, NEW_SECRET), { transports: [transport] });
    await tab.shows(live(transport));
    await replaceSecret();
    assert.equal((await tab.retry()).code, 3500);
    await tab.shows({ ...live(transport), tokens: 2 });
  });

  test(`${transport}: stops when getToken says at a renewal that the user has logged out`, async (t) => {
    const gateway = await startGateway(t, { CLIENT_PING_INTERVAL: "1h" });
    const { open, clock } = await openProfile(t, (call) => (call ? "null" : sign({ exp: Math.floor(Date.now() / 1000) + 600 })));
    const tab = await open(gateway.url, { transports: [transport] });
    await tab.shows(live(transport));
    await clock.runFor(540_000);
    await tab.shows(LOGGED_OUT);
    await gateway.holds(0);
  });
}

test("a poll that is refused between two answers asks for a new token", async (t) => {
  const { tab, gateway, proxy, successor } = await openBeforeNewSecret(t, sign({}, NEW_SECRET), { transports: ["poll"] });
  await tab.shows(live("poll"));
  await gateway.holds(1);
  proxy.port = successor.port;
  await gateway.publish(1);
  assert.equal((await tab.retry()).code, 3500);
  await tab.shows({ ...live("poll"), tokens: 2 });
});

test("it asks only once more, even where each round needs two transports", async (t) => {
  const { tab, proxy, replaceSecret } = await openBeforeNewSecret(t, sign());
  await tab.shows(live());
  proxy.blocks = UPGRADE;
  await replaceSecret();
  assert.equal((await tab.retry()).code, 3500);
  await tab.shows({ ...INVALID, tokens: 2 });
});

test("a backend that closes a connection with 3500 stops it at once", async (t) => {
  const gateway = await startGateway(t);
  const tab = await (await openProfile(t)).open(gateway.url);
  await tab.shows(live());
  await gateway.api("disconnect", { user: "ann", disconnect: { code: 3500, reason: "invalid token" } });
  await tab.shows({ ...INVALID, tokens: 1 });
});

test("a page whose user has logged out makes no request", async (t) => {
  const gateway = await startGateway(t);
  const tab = await (await openProfile(t, () => "null")).open(gateway.url);
  await tab.shows({ ...LOGGED_OUT, requests: [] });
});

test("a backend's error page is not sent as a token", async (t) => {
  const gateway = await startGateway(t);
  const answers = ["<h1>502 Bad Gateway</h1>", "Sorry. Try again. Later", sign()];
  const tab = await (await openProfile(t, (call) => answers[call])).open(gateway.url);
  for (let count = 0; count < 2; count++) assert.match(String((await tab.retry()).reason), /neither a JWT nor null/);
  await tab.shows(live());
});

test("a network that holds the token back is left for SSE", async (t) => {
  const gateway = await startGateway(t, { CLIENT_STALE_CLOSE_DELAY: "1s" });
  const proxy = Object.assign(await startProxy(t, gateway.port), { mutes: UPGRADE });
  const { open } = await openProfile(t);
  await (await open(proxy.url)).shows(live("sse"));
  const signedOut = await open(gateway.url, { cookie: true });
  await signedOut.shows({ status: { state: "closed", code: 3502, reason: "stale" } });
});

test("its own half-open connection at the user's limit does not stop it", async (t) => {
  const gateway = await startGateway(t, { CLIENT_USER_CONNECTION_LIMIT: "1" });
  const proxy = await startProxy(t, gateway.port);
  const { open, clock } = await openProfile(t);
  const tab = await open(proxy.url);
  await tab.shows(live());
  proxy.stall();
  await clock.runFor(35_000);
  assert.equal((await tab.retry()).reason, "timed out");
  await eventually(async () => assert.equal((await tab.notes()).status.code, 3504));
  proxy.cut();
  await gateway.holds(0);
  await tab.retry();
  await tab.shows(live());
});

for (const [name, value] of [["USER_CONNECTION_LIMIT", "1"], ["SUBSCRIBE_TO_USER_PERSONAL_CHANNEL_SINGLE_CONNECTION", "true"]]) {
  test(`${name} stops one of two browsers`, async (t) => {
    const gateway = await startGateway(t, { [`CLIENT_${name}`]: value });
    const openBrowser = async () => {
      const { open, clock } = await openProfile(t);
      await clock.resume();
      return open(gateway.url);
    };
    const first = await openBrowser();
    await first.shows(live());
    const second = await openBrowser();
    const [kept, stopped] = name === "USER_CONNECTION_LIMIT" ? [first, second] : [second, first];
    await stopped.shows({ status: { state: "closed", code: 3504, reason: "connection limit" } });
    await kept.shows(live());
  });
}

test("a fallback to polling where there is no history does not stop it", async (t) => {
  const gateway = await startGateway(t, { CHANNEL_WITHOUT_NAMESPACE_HISTORY_SIZE: "0", CHANNEL_WITHOUT_NAMESPACE_HISTORY_TTL: "0s" });
  const proxy = await startProxy(t, gateway.port);
  proxy.blocks = /upgrade: websocket|text\/event-stream/i;
  const tab = await (await openProfile(t)).open(proxy.url);
  await eventually(async () => assert.match(String((await tab.notes()).status.reason), /status 400/));
  proxy.blocks = undefined;
  await tab.retry();
  await tab.shows(live());
});

test("a stream that ends before its greeting is a refusal, and its Retry-After is obeyed", async (t) => {
  const tab = await (await openProfile(t)).open(await startMock(t, { retryAfter: 120, status: 200 }), { cookie: true });
  for (const ceilingMs of [2000, 4000]) {
    const backoffMs = (await tab.retry()).retryMs - 120_000;
    assert(backoffMs >= ceilingMs / 2 && backoffMs <= ceilingMs, `${backoffMs} of ${ceilingMs}`);
  }
  assert.doesNotMatch(String((await tab.notes()).requests), /poll/);
});

test("a full node's stream is a refusal, and the listener gets in once there is room", async (t) => {
  const gateway = await startGateway(t, { CLIENT_CONNECTION_LIMIT: "1" });
  const { open } = await openProfile(t);
  const first = await open(gateway.url, { share: false });
  await first.shows(live());
  const second = await open(gateway.url, { share: false });
  await eventually(async () => assert.equal((await second.notes()).status.reason, "the gateway is unavailable"));
  await first.page.close();
  await gateway.holds(0);
  await second.retry();
  await second.shows(live());
});

test("a page that is denied locks has a connection of its own", async (t) => {
  const gateway = await startGateway(t);
  const { open, context } = await openProfile(t);
  await context.addInitScript(`if (navigator.locks) navigator.locks.request = () => Promise.reject(new DOMException("denied", "SecurityError"))`);
  const tabs = [await open(gateway.url), await open(gateway.url, { user: "ann" })];
  for (const tab of tabs) await tab.shows(live());
  await gateway.publish(1);
  for (const tab of tabs) await tab.shows({ events: [1], resyncs: ["start"] });
});

/**
 * A tab behind a proxy that can switch to a gateway with a new signing secret.
 * @param {import("node:test").TestContext} t
 * @param {string} laterToken What `getToken` gives after its first call.
 * @param {Pick<import("../../../client/doorbell.js").Options, "transports">} options
 */
async function openBeforeNewSecret(t, laterToken, options = {}) {
  const gateway = await startGateway(t);
  const successor = await startGateway(t, { CLIENT_TOKEN_HMAC_SECRET_KEY: NEW_SECRET });
  const proxy = await startProxy(t, gateway.port);
  const tab = await (await openProfile(t, (call) => (call ? laterToken : sign()))).open(proxy.url, options);

  async function replaceSecret() {
    await gateway.holds(1);
    proxy.port = successor.port;
    await gateway.api("disconnect", { user: "ann", disconnect: { code: 3001, reason: "shutdown" } });
    assert.equal((await tab.retry()).code, 3001);
  }
  return { tab, gateway, proxy, successor, replaceSecret };
}
