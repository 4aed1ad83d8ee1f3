// doorbell.js in headless Chromium, against real gateways. `suite/client.rs` runs this file.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { listen } from "../../../client/doorbell.js";
import { eventually, sign, startGateway, startMock, startProxy } from "./client-network.js";
import { live, openProfile } from "./client-tabs.js";

/** @import { Transport } from "../../../client/doorbell.js" */

/** @type {[Transport, RegExp | undefined][]} Each transport, and a network that leaves none better. */
const NETWORKS = [
  ["websocket", undefined],
  ["sse", /upgrade: websocket/i],
  ["poll", /upgrade: websocket|text\/event-stream/i],
];
const now = () => Math.floor(Date.now() / 1000);

test("every transport works over TLS, signed in by cookie, and through an upgrade", async (t) => {
  const command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout -";
  const pem = execFileSync("openssl", command.split(" "), { encoding: "utf8", stdio: "pipe" });
  const [key, certificate] = pem.split(/(?=-----BEGIN CERTIFICATE)/);
  const gateway = await startGateway(t, {
    CLIENT_ALLOWED_ORIGINS: "https://127.0.0.1:*",
    HTTP_SERVER_TLS_ENABLED: "true",
    HTTP_SERVER_TLS_CERT_PEM: certificate,
    HTTP_SERVER_TLS_KEY_PEM: key,
  });
  // A page on plain HTTP would count as another site, and send no cookie.
  const { open, context } = await openProfile(t, undefined, { key, cert: certificate });
  const scope = { domain: "127.0.0.1", path: "/", secure: true };
  await context.addCookies([{ name: "doorbell_token", value: sign(), ...scope }]);
  const large = "é".repeat(100_000);
  const tabs = [];
  for (const [transport] of NETWORKS) {
    const tab = await open(gateway.url.replace("http", "wss"), { cookie: true, share: false, transports: [transport] });
    await tab.shows(live(transport));
    await gateway.publish(1, large, 2);
    await tab.shows({ events: [1, large, 2], resyncs: ["start"] });
    assert.match((await tab.notes()).requests[0], transport === "websocket" ? /^wss:/ : /^https:/);
    tabs.push({ tab, transport });
  }

  await gateway.upgrade();
  await gateway.publish(large, 3);
  for (const { tab, transport } of tabs) {
    await eventually(async () => assert.deepEqual((await tab.notes()).events.slice(-3), [2, large, 3]));
    await tab.shows({ ...live(transport), resyncs: ["start"] });
    if (transport !== "poll") assert.equal((await tab.notes()).requests.length, 1, "it kept its socket");
  }
});

for (const [transport, blocks] of NETWORKS) {
  test(`${transport}: is chosen, resumes, and tells of what it cannot resume`, async (t) => {
    const gateway = await startGateway(t);
    const proxy = Object.assign(await startProxy(t, gateway.port), { blocks });
    const tab = await (await openProfile(t)).open(proxy.url);
    await tab.shows(live(transport));
    const text = "one\n\ndata: {}\r\nid: 7";
    await gateway.publish(text);
    await tab.shows({ events: [text] });

    const missing = async (/** @type {number[]} */ ...payloads) => {
      proxy.blocks = /./;
      proxy.cut();
      await gateway.publish(...payloads);
      await eventually(async () => assert((await tab.notes()).status.retryMs));
      proxy.blocks = blocks;
      await tab.retry();
    };
    await missing(2, 3, 4);
    await tab.shows({ ...live(transport), events: [text, 2, 3, 4], resyncs: ["start"] });
    await missing(5, 6, 7, 8, 9, 10, 11);
    await tab.shows({ ...live(transport), resyncs: ["start", "history"] });
    await gateway.publish(12);
    await tab.shows({ events: [text, 2, 3, 4, 12], resyncs: ["start", "history"], tokens: 1 });
    assert.doesNotMatch(String((await tab.notes()).requests), /eyJ/, "no URL holds the token");
  });

  test(`${transport}: gives up a half-open connection, and misses nothing`, async (t) => {
    const gateway = await startGateway(t);
    const proxy = Object.assign(await startProxy(t, gateway.port), { blocks });
    const { open, clock } = await openProfile(t);
    const tab = await open(proxy.url);
    await tab.shows(live(transport));
    Object.assign(proxy, { swallows: /./ }).stall();
    await gateway.publish(1);
    await clock.runFor(34_999);
    await tab.shows({ ...live(transport), events: [] });
    await clock.runFor(1);
    proxy.swallows = undefined;
    assert.equal((await tab.retry()).reason, "timed out");
    await tab.shows({ ...live(transport), events: [1], resyncs: ["start"] });
  });

  test(`${transport}: renews its token before it expires`, async (t) => {
    const gateway = await startGateway(t, { CLIENT_PING_INTERVAL: "1h" });
    const claims = [{ exp: now() + 600 }, { channels: ["news"] }];
    const { open, clock } = await openProfile(t, (call) => sign(claims[call]));
    const tab = await open(gateway.url, { transports: [transport] });
    await tab.shows(live(transport));
    await clock.runFor(540_000);
    await eventually(async () => assert.equal((await tab.notes()).resyncs.length, 2, "the new token's channel is gained"));
    await gateway.api("publish", { channel: "news", data: 1 });
    await tab.shows({ ...live(transport), events: [1], tokens: 2 });
    if (transport === "websocket") assert.equal((await tab.notes()).requests.length, 1);
  });

  test(`${transport}: refreshes when expired, backs off from a fault, stops when refused`, async (t) => {
    const gateway = await startGateway(t);
    const tokens = [undefined, sign({ exp: now() - 60 }), sign({ channels: ["unconfigured:news"] })];
    const faulty = await (await openProfile(t, (call) => tokens[call])).open(gateway.url, { transports: [transport] });
    assert.match(String((await faulty.retry()).reason), /no token/);
    for (const code of [3005, 3004, 3004]) assert.equal((await faulty.retry()).code, code);
    await faulty.shows({ tokens: 3 });

    const { open, clock } = await openProfile(t, () => sign({}, "another secret"));
    const refused = await open(gateway.url, { transports: [transport] });
    await refused.shows({ status: { state: "closed", code: 3500, reason: "invalid token" } });
    await clock.runFor(600_000);
    assert.equal((await refused.notes()).requests.length, 1);
  });
}

test("a network that swallows WebSocket and holds streams back is left for polling", async (t) => {
  const gateway = await startGateway(t);
  const proxy = Object.assign(await startProxy(t, gateway.port), { swallows: NETWORKS[2][1] });
  const { open, clock } = await openProfile(t);
  const tab = await open(proxy.url);
  for (const count of [1, 2]) {
    await eventually(async () => assert.equal((await tab.notes()).requests.length, count));
    await clock.runFor(10_000);
  }
  await tab.shows(live("poll"));
});

test("without history, each reconnection is a resync", async (t) => {
  const gateway = await startGateway(t, { CHANNEL_WITHOUT_NAMESPACE_HISTORY_SIZE: "0", CHANNEL_WITHOUT_NAMESPACE_HISTORY_TTL: "0s" });
  const proxy = await startProxy(t, gateway.port);
  const tab = await (await openProfile(t)).open(proxy.url);
  await tab.shows(live());
  proxy.cut();
  await tab.retry();
  await tab.shows({ ...live(), resyncs: ["start", "reconnect"] });
});

test("timers that fire a minute late do not end a connection whose heartbeats arrive", async (t) => {
  const gateway = await startGateway(t, { CLIENT_PING_INTERVAL: "3s", CLIENT_PONG_TIMEOUT: "2900ms" });
  const { open, clock } = await openProfile(t);
  const tab = await open(gateway.url);
  await tab.shows(live());
  await clock.fastForward(71_000);
  const { heartbeats } = await tab.notes();
  await eventually(async () => assert((await tab.notes()).heartbeats > heartbeats));
  await clock.runFor(5000);
  await tab.shows(live());
  assert.equal((await tab.notes()).requests.length, 1);
});

test("delays are random, and grow even though the server accepts before it closes", async (t) => {
  const tab = await (await openProfile(t)).open(await startMock(t), { cookie: true });
  const shares = [];
  for (const ceilingMs of [2000, 4000, 8000, 16_000, 30_000, 30_000]) {
    const { retryMs } = await tab.retry();
    assert(retryMs >= ceilingMs / 2 && retryMs <= ceilingMs, `${retryMs} of ${ceilingMs}`);
    shares.push(retryMs / ceilingMs);
  }
  assert(new Set(shares).size > 3, String(shares));
  await eventually(async () => assert.equal((await tab.notes()).resyncs.length, 7));
});

test("Retry-After is obeyed, and WebSocket is then tried first again", async (t) => {
  const tab = await (await openProfile(t)).open(await startMock(t, { retryAfter: 120 }), { cookie: true });
  const { retryMs } = await tab.retry();
  assert(retryMs > 120_000 && retryMs <= 122_000, String(retryMs));
  const schemes = async () => (await tab.notes()).requests.map((url) => new URL(url).protocol);
  await eventually(async () => assert.deepEqual(await schemes(), ["ws:", "http:", "ws:", "http:"]));
});

test("five tabs hold one socket, and miss nothing when its owner goes", async (t) => {
  const gateway = await startGateway(t, { CHANNEL_WITHOUT_NAMESPACE_HISTORY_SIZE: "1000" });
  const { open } = await openProfile(t);
  /** @type {Awaited<ReturnType<typeof open>>[]} */
  const tabs = [];
  for (let count = 0; count < 5; count++) {
    tabs.push(await open(gateway.url));
    await tabs[count].shows({ ...live(), resyncs: ["start"] });
  }
  await gateway.holds(1);

  /** @type {number[]} */
  const events = [];
  for (const leave of ["close the tab", "close the listener"]) {
    const [owner] = tabs.splice(0, 1);
    const left = leave === "close the tab" ? owner.page.close() : owner.run("listener.close()");
    const burst = Array.from({ length: 40 }, (_, index) => events.length + index);
    events.push(...burst);
    await gateway.publish(...burst);
    await left;
    await eventually(async () => assert.equal((await tabs[0].notes()).requests.length, 2));
    for (const tab of tabs) await tab.shows({ ...live(), events, resyncs: ["start"] });
    await gateway.holds(1);
  }

  const stranger = await open(gateway.url, { share: "another name" });
  await stranger.shows(live());
  await gateway.holds(2);
  const farewell = { code: 4501, reason: "signed out" };
  await gateway.api("disconnect", { user: "ann", disconnect: farewell });
  for (const tab of tabs) await tab.shows({ status: { state: "closed", ...farewell } });
  await gateway.holds(0);
});

test("a page lets go of its socket for the back/forward cache, and resumes on its return", async (t) => {
  const gateway = await startGateway(t);
  const tab = await (await openProfile(t)).open(gateway.url);
  await tab.shows(live());
  await gateway.publish(1);
  await tab.shows({ events: [1] });
  await tab.run("location = '/away'");
  await eventually(async () => assert.equal(await tab.run("document.body.textContent"), "Away"));
  await gateway.holds(0);
  await gateway.publish(2);
  await tab.run("history.back()");
  // A page that was loaded afresh would not have the first event.
  await tab.shows({ ...live(), events: [1, 2], resyncs: ["start"] });
});

test("it runs where there is no window, and hands binary payloads over as bytes", async (t) => {
  const gateway = await startGateway(t, { CHANNEL_WITHOUT_NAMESPACE_PUBLICATION_DATA_FORMAT: "binary" });
  /** @type {unknown[]} */
  const heard = [];
  const listener = listen(gateway.url, {
    transports: ["sse"],
    getToken: () => sign(),
    onResync: (reason) => heard.push(reason),
    onEvent: ({ channel, data, tags }) => heard.push(channel, data, tags),
  });
  t.after(() => listener.close());
  await eventually(() => assert.deepEqual(heard, ["start"]));
  await gateway.api("publish", { channel: "#ann", b64data: "AAr/", tags: { kind: "raw" } });
  await eventually(() => assert.deepEqual(heard, ["start", "#ann", Uint8Array.of(0, 10, 255), { kind: "raw" }]));
  listener.close();
  await gateway.holds(0);
  assert.throws(() => listen(gateway.url, { transports: [] }), /transports must be/);
});

test("the gateway serves the module, and npm packs it with its types", async (t) => {
  const gateway = await startGateway(t);
  const tab = await (await openProfile(t)).open(gateway.url);
  const module = JSON.stringify(new URL("/doorbell.js", gateway.url));
  assert.deepEqual(await tab.page.evaluate(`import(${module}).then(Object.keys)`), ["listen"]);

  const cwd = new URL("../../../client", import.meta.url);
  /** @type {[{files: {path: string}[]}]} */
  const [{ files }] = JSON.parse(execFileSync("npm", ["pack", "--dry-run", "--json"], { cwd, encoding: "utf8" }));
  assert.deepEqual(files.map(({ path }) => path).sort(), ["doorbell.d.ts", "doorbell.js", "package.json"]);
});

for (const [transport] of NETWORKS) {
  test(`${transport}: a page is told when a granted channel ends with its connection`, async (t) => {
    const gateway = await startGateway(t);
    const { open } = await openProfile(t);
    const owner = await open(gateway.url, { transports: [transport] });
    await owner.shows(live(transport));
    const follower = await open(gateway.url, { transports: [transport] });
    await follower.shows(live(transport));
    await gateway.holds(1);
    await gateway.api("subscribe", { user: "ann", channel: "shared" });
    await eventually(async () => assert((await follower.notes()).resyncs.includes("subscribe")));
    // Each poll is a connection of its own.
    if (transport !== "poll") await owner.page.close();
    await follower.shows({ ended: ["shared"], resyncs: ["start", "subscribe", "unsubscribe"] });
  });
}

test("a page is told of an unsubscribe", async (t) => {
  const gateway = await startGateway(t);
  const tab = await (await openProfile(t, () => sign({ channels: ["shared"] }))).open(gateway.url);
  await tab.shows(live());
  await gateway.api("unsubscribe", { user: "ann", channel: "shared" });
  await tab.shows({ ended: ["shared"], resyncs: ["start", "unsubscribe"] });
});
