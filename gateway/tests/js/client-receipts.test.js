// How doorbell.js acknowledges, in headless Chromium. `suite/client.rs` runs this file.

import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, sign, startGateway, startProxy } from "./client-network.js";
import { TRANSPORTS, live, openProfile } from "./client-tabs.js";

/** @typedef {Awaited<ReturnType<Awaited<ReturnType<typeof openProfile>>["open"]>>} Tab */

/** A page that fails on some events, and finishes with `"slow"` when the test calls `finish`. */
const HANDLER = `
  for (const name of ["error", "unhandledrejection"]) {
    addEventListener(name, (event) => (event.preventDefault(), (notes.failures = (notes.failures ?? 0) + 1)));
  }
  window.handle = (data) => {
    if (data === "throws") throw new Error(data);
    if (data === "rejects") return Promise.reject(new Error(data));
    if (data === "slow") return new Promise((resolve) => (window.finish = resolve));
    if (data === "closes") listener.close();
  };
`;

for (const transport of TRANSPORTS) {
  test(`${transport}: an event is acknowledged only when the page has handled it`, async (t) => {
    const gateway = await start(t);
    const tab = await (await openProfile(t)).open(gateway.url, { transports: [transport] });
    await tab.shows(live(transport));
    await tab.run(HANDLER);
    const ids = await gateway.send("throws", "rejects", "slow", "plain");
    await gateway.hasReceipts(ids[3]);
    await tab.shows({ marks: ids.map((id, index) => ({ id, offset: index + 1 })), receipts: [[ids[3]]] });
    await eventually(async () => assert.equal(await tab.run("notes.failures"), 2, "the browser reports the page's failures"));

    await tab.run("finish()");
    await gateway.hasReceipts(ids[3], ids[2]);
    const [last] = await gateway.send("closes", "after the close");
    await eventually(async () => assert.deepEqual(await sent(tab), [ids[3], ids[2], last]));
    await gateway.hasReceipts(ids[3], ids[2], last);
  });

  test(`${transport}: a follower's receipts go through the owner, and each id goes once`, async (t) => {
    const gateway = await start(t);
    const { open } = await openProfile(t);
    const owner = await open(gateway.url, { transports: [transport] });
    await owner.shows(live(transport));
    const follower = await open(gateway.url, { transports: [transport], user: "ann" });
    await follower.shows(live(transport));
    await owner.run(HANDLER);
    // The owner fails on the last, so its receipt is the follower's, and comes after the follower's others.
    const ids = await gateway.send(1, 2, "throws");
    await gateway.hasReceipts(...ids);
    assert.deepEqual((await sent(owner)).sort(), ids.sort());
    assert.deepEqual(await sent(follower), []);
  });
}

test("a burst is acknowledged in batches that the gateway takes", async (t) => {
  for (const [transport, sizes] of /** @type {const} */ ([["websocket", [...Array(10).fill(100), 50]], ["sse", [1000, 50]]])) {
    const gateway = await start(t);
    const tab = await (await openProfile(t)).open(gateway.url, { transports: [transport] });
    await tab.shows(live(transport));
    await tab.run("const all = new Promise((resolve) => (window.handle = (data) => (data === 1049 && resolve(), all)))");
    await gateway.api("batch", { commands: Array.from({ length: 1050 }, (_, data) => ({ publish: { channel: "#ann", data } })) });
    await eventually(async () => assert.deepEqual((await tab.notes()).receipts.map((ids) => ids.length), sizes));
  }
});

test("receipts that a broken connection lost, or that had none, go out on the next", async (t) => {
  const gateway = await start(t);
  const proxy = await startProxy(t, gateway.port);
  const { open, setCookie } = await openProfile(t);
  await setCookie(sign());
  proxy.mutes = /upgrade: websocket/i;
  const tab = await open(proxy.url, { cookie: true });
  await tab.shows(live());
  await tab.run(HANDLER);
  const ids = await gateway.send("slow", "throws", "lost");
  await tab.shows({ receipts: [[ids[2]]] });

  proxy.mutes = undefined;
  proxy.cut();
  await eventually(async () => assert((await tab.notes()).status.retryMs));
  await tab.run("finish()");
  await tab.retry();
  await gateway.hasReceipts(ids[0], ids[2]);
});

test("a post is tried again after 503 and a network failure, but not after 401", async (t) => {
  const gateway = await start(t);
  const { open, clock } = await openProfile(t);
  const tab = await open(gateway.url, { transports: ["sse"] });
  await tab.shows(live("sse"));
  await tab.run(`
    const [realFetch, answers] = [fetch, [401, 503, "fails"]];
    window.fetch = async (url, init) => {
      const status = answers.shift();
      if (!status) return realFetch(url, init);
      notes.receipts.push(JSON.parse(init.body).ack);
      if (status === "fails") throw new TypeError("no network");
      return { status };
    };
  `);
  const refused = await gateway.send(1);
  await tab.shows({ receipts: [refused] });
  const retried = await gateway.send(2);
  await tab.shows({ receipts: [refused, retried] });
  await clock.runFor(1500);
  await gateway.hasReceipts(...retried);
  assert.deepEqual((await tab.notes()).receipts.slice(0, 4), [refused, retried, retried, retried]);
});

test("a replayed event is acknowledged again with no callback, if the tab had handled it", async (t) => {
  const { open, context, clock } = await openProfile(t);
  /** @type {import("playwright-core").WebSocketRoute[]} */
  const sockets = [];
  await context.routeWebSocket(/notify/, (socket) => {
    sockets.push(socket);
    const subs = { "#ann": { epoch: "e", offset: 0 } };
    socket.send(JSON.stringify({ connect: { user: "ann", subs, ping: 3600 } }));
    for (const [index, data] of ["throws", "plain", "new"].slice(0, sockets.length === 1 ? 0 : 3).entries()) push(socket, data, index + 1);
  });
  /** @type {(socket: import("playwright-core").WebSocketRoute, data: string, offset: number) => void} */
  const push = (socket, data, offset) => socket.send(JSON.stringify({ channel: "#ann", pub: { data, id: data, offset } }));
  const tab = await open("http://127.0.0.1/notify", { cookie: true, transports: ["websocket"] });
  await tab.shows(live());
  await tab.run(HANDLER);
  ["throws", "plain"].forEach((data, index) => push(sockets[0], data, index + 1));
  await tab.shows({ receipts: [["plain"]] });

  // By now the receipt is too old to be sent again for the break alone.
  await clock.runFor(120_000);
  await sockets[0].close({ code: 3001 });
  await tab.retry();
  await eventually(async () => assert.deepEqual(await sent(tab), ["plain", "plain", "new"]));
  await tab.shows({ events: ["throws", "plain", "new"] });
});

/**
 * A gateway that waits an hour for each receipt, and notes them in its journal.
 * @param {import("node:test").TestContext} t
 */
async function start(t) {
  const gateway = await startGateway(t, { CHANNEL_WITHOUT_NAMESPACE_ACK_TIMEOUT: "1h", JOURNAL_SIZE: "1000000", CLIENT_PING_INTERVAL: "1h" });
  return {
    ...gateway,
    /**
     * Publishes to Ann, and returns the events' ids.
     * @param {unknown[]} payloads
     */
    async send(...payloads) {
      /** @type {string[]} */
      const ids = [];
      for (const data of payloads) ids.push((await gateway.api("publish", { channel: "#ann", data })).id);
      return ids;
    },
    /**
     * Waits until the gateway has exactly these receipts.
     * @param {string[]} ids
     */
    hasReceipts: (...ids) =>
      eventually(async () => {
        /** @type {{entries: {kind: string, event: string}[]}} */
        const { entries } = await gateway.api("journal", { user: "ann" });
        const receipts = entries.filter(({ kind }) => kind === "acknowledged");
        assert.deepEqual(new Set(receipts.map(({ event }) => event)), new Set(ids));
      }),
  };
}

/** @param {Tab} tab */
async function sent(tab) {
  return (await tab.notes()).receipts.flat();
}
