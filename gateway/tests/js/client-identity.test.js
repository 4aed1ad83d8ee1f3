// Whose events a doorbell.js listener hears when two users share a browser. `suite/client.rs` runs this file.

import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, sign, startGateway, startProxy } from "./client-network.js";
import { TRANSPORTS, live, openProfile } from "./client-tabs.js";

/** @import { Status } from "../../../client/doorbell.js" */

const BOB = sign({ sub: "bob" });
/** @type {{status: Status}} */
const CHANGED = { status: { state: "closed", reason: "user changed" } };

for (const cookie of [false, true]) {
  const by = cookie ? "cookie" : "token";

  test(`${by}: each user's tabs share a connection, and hear that user alone`, async (t) => {
    const gateway = await startGateway(t);
    const { open, signIn } = await openSharedProfile(t);
    const tabs = [];
    for (const sub of ["ann", "ann", "bob", "bob"]) {
      await signIn(sign({ sub }));
      const tab = await open(gateway.url, { cookie });
      await tab.shows(live());
      tabs.push({ tab, sub });
    }
    for (const sub of ["ann", "bob"]) await gateway.api("publish", { channel: `#${sub}`, data: sub });
    for (const { tab, sub } of tabs) await tab.shows({ events: [sub], resyncs: ["start"] });
    await gateway.holds(2);
  });

  test(`${by}: a tab that takes the connection over stops if the credentials are another's`, async (t) => {
    const gateway = await startGateway(t);
    const { open, signIn } = await openSharedProfile(t);
    const owner = await open(gateway.url, { cookie });
    await owner.shows(live());
    const follower = await open(gateway.url, { cookie });
    await follower.shows(live());
    await signIn(BOB);
    await owner.page.close();
    await follower.shows({ ...CHANGED, resyncs: ["start"] });
    await gateway.holds(0);
  });

  for (const limit of ["USER_CONNECTION_LIMIT=1", "SUBSCRIBE_TO_USER_PERSONAL_CHANNEL_SINGLE_CONNECTION=true"]) {
    test(`${by}: tabs share the one connection that ${limit} allows`, async (t) => {
      const [name, value] = limit.split("=");
      const gateway = await startGateway(t, { [`CLIENT_${name}`]: value, CLIENT_SUBSCRIBE_TO_USER_PERSONAL_CHANNEL_ENABLED: "true" });
      const { open, clock } = await openSharedProfile(t);
      await clock.resume();
      const first = await open(gateway.url, { cookie });
      await first.shows(live());
      const second = await open(gateway.url, { cookie });
      await second.shows(live());
      await gateway.publish(1);
      for (const tab of [first, second]) await tab.shows({ ...live(), events: [1], resyncs: ["start"] });
      await gateway.holds(1);
    });
  }
}

for (const transport of TRANSPORTS) {
  for (const share of /** @type {const} */ (["", false])) {
    test(`${transport}, share ${JSON.stringify(share)}: stops when the cookie has become another's`, async (t) => {
      const gateway = await startGateway(t);
      const proxy = await startProxy(t, gateway.port);
      const { open, signIn, clock } = await openSharedProfile(t);
      await clock.resume();
      const tab = await open(proxy.url, { cookie: true, share, transports: [transport] });
      await tab.shows(live(transport));
      await signIn(BOB);
      await gateway.api("publish", { channel: "#bob", data: "Bob's" });
      proxy.cut();
      await tab.shows({ ...CHANGED, events: [], resyncs: ["start"] });
      await gateway.holds(0);
    });
  }

  test(`${transport}: another's token at renewal stops that tab alone, and is never sent`, async (t) => {
    const gateway = await startGateway(t, { CLIENT_PING_INTERVAL: "1h" });
    const answers = [sign({ exp: Math.floor(Date.now() / 1000) + 600 }), sign(), BOB];
    const { open, clock } = await openProfile(t, () => answers.shift() ?? sign());
    const owner = await open(gateway.url, { transports: [transport] });
    await owner.shows(live(transport));
    const follower = await open(gateway.url, { transports: [transport] });
    await follower.shows(live(transport));
    const { requests } = await owner.notes();
    await clock.runFor(540_000);
    await owner.shows(CHANGED);
    await gateway.publish(1);
    await follower.shows({ ...live(transport), events: [1], resyncs: ["start"] });
    if (transport !== "poll") await owner.shows({ requests });
  });
}

test("a poll that goes on from its cursor stops when the cookie has become another's", async (t) => {
  const gateway = await startGateway(t);
  const { open, signIn } = await openSharedProfile(t);
  const tab = await open(gateway.url, { cookie: true, transports: ["poll"] });
  await tab.shows(live("poll"));
  await signIn(BOB);
  await gateway.api("publish", { channel: "#bob", data: "Bob's" });
  await gateway.publish(1);
  await tab.shows({ ...CHANGED, resyncs: ["start"] });
  assert(!(await tab.notes()).events.includes("Bob's"));
});

test("the first token settles the user, even if the gateway never accepted it", async (t) => {
  const gateway = await startGateway(t);
  const tab = await (await openProfile(t, (call) => (call ? BOB : sign({ exp: 1 })))).open(gateway.url);
  assert.equal((await tab.retry()).code, 3005);
  await tab.shows({ ...CHANGED, resyncs: [] });
});

test("tokens with one sub are told apart by the claim that names the user", async (t) => {
  const gateway = await startGateway(t, { CLIENT_TOKEN_USER_ID_CLAIM: "mailbox" });
  const { open, signIn } = await openSharedProfile(t);
  const tabs = [];
  for (const mailbox of ["ann", "sales"]) {
    await signIn(sign({ mailbox }));
    const tab = await open(gateway.url);
    await tab.shows(live());
    tabs.push({ tab, mailbox });
  }
  for (const { mailbox } of tabs) await gateway.api("publish", { channel: `#${mailbox}`, data: mailbox });
  for (const { tab, mailbox } of tabs) await tab.shows({ events: [mailbox] });
});

test("where another claim names the user, a renewal may change sub but not that claim", async (t) => {
  const gateway = await startGateway(t, { CLIENT_TOKEN_USER_ID_CLAIM: "mailbox", CLIENT_PING_INTERVAL: "1h" });
  const exp = Math.floor(Date.now() / 1000) + 600;
  const claims = [{ sub: "1", mailbox: "ann" }, { sub: "2", mailbox: "ann", channels: ["news"] }];
  const { open, clock } = await openProfile(t, (call) => sign({ exp, ...(claims[call] ?? { sub: "2", mailbox: "sales" }) }));
  const tab = await open(gateway.url);
  await tab.shows(live());
  await clock.runFor(540_000);
  await tab.shows({ ...live(), resyncs: ["start", "subscribe"] });
  await clock.runFor(540_000);
  assert.equal((await tab.retry()).code, 3500);
  await tab.shows(CHANGED);
});

test("a tab that finds another's cookie does not end that user's single connection for good", async (t) => {
  const gateway = await startGateway(t, { CLIENT_SUBSCRIBE_TO_USER_PERSONAL_CHANNEL_SINGLE_CONNECTION: "true" });
  const { open, signIn, clock } = await openSharedProfile(t);
  const anns = await open(gateway.url, { cookie: true });
  await anns.shows(live());
  await signIn(BOB);
  const bobs = await open(gateway.url, { cookie: true });
  await bobs.shows(live());
  await clock.runFor(9000);
  await gateway.api("disconnect", { user: "ann", disconnect: { code: 3011, reason: "force reconnect" } });
  await anns.retry();
  await anns.shows(CHANGED);
  await clock.resume();
  await eventually(async () => assert.equal((await bobs.notes()).requests.length, 2));
  await bobs.shows(live());
});

test("a page that names its user needs no connection of its own, and never hears another", async (t) => {
  const gateway = await startGateway(t);
  const { open, signIn } = await openSharedProfile(t);
  await signIn(BOB);
  await (await open(gateway.url, { cookie: true })).shows(live());
  await (await open(gateway.url, { cookie: true, user: "bob" })).shows({ ...live(), requests: [] });
  await (await open(gateway.url, { cookie: true, user: "ann" })).shows({ ...CHANGED, resyncs: [] });
});

test("tabs that sign in at the same moment end up with one connection", async (t) => {
  const gateway = await startGateway(t);
  const proxy = Object.assign(await startProxy(t, gateway.port), { blocks: /** @type {RegExp | undefined} */ (/./) });
  const { open, clock } = await openProfile(t);
  const tabs = await Promise.all([1, 2, 3, 4].map(() => open(proxy.url)));
  for (const tab of tabs) await eventually(async () => assert((await tab.notes()).status.retryMs));
  proxy.blocks = undefined;
  await clock.runFor(2000);
  for (const tab of tabs) await tab.shows(live());
  await gateway.holds(1);
  await gateway.publish(1);
  for (const tab of tabs) await tab.shows({ events: [1], resyncs: ["start"] });
});

/**
 * A profile in which Ann is signed in. `signIn` changes both its cookie and what `getToken` gives.
 * @param {import("node:test").TestContext} t
 */
async function openSharedProfile(t) {
  let current = "";
  const profile = await openProfile(t, () => current);
  const signIn = (/** @type {string} */ token) => profile.setCookie((current = token));
  await signIn(sign());
  return { ...profile, signIn };
}
