// examples/web-push, between a real gateway and a stand-in push service. `suite/browser.rs` runs this file.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createHmac, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { runInNewContext } from "node:vm";
import { SECRET, eventually, startGateway, startProxy } from "./client-network.js";
import { startPushService } from "./push-service.js";
import { launchChromium, openPage } from "./support.js";

const EXAMPLE = fileURLToPath(new URL("../../../examples/web-push", import.meta.url));
const REPORTS_KEY = randomBytes(32);

test("an undelivered mail is pushed once to each browser, through an outage of the push service", async (t) => {
  const { service, subscribe, mail, publicKey } = await start(t);
  const [laptop, phone, gone, unknown, bobs] = [1, 2, 3, 4, 5].map(service.addDevice);
  [phone.status, gone.status, unknown.status] = [503, 410, 404];
  for (const { subscription } of [laptop, phone, gone, unknown]) assert.equal(await subscribe("ann", subscription), 204);
  assert.equal(await subscribe("bob", bobs.subscription), 204);

  const first = await mail("ann", "Lunch at the café?");
  await eventually(() => assert(phone.refused.length >= 2, "Doorbell sends the batch again"));
  phone.status = 201;
  await eventually(() => assert.deepEqual(phone.taken, [first]));
  const second = { ...(await mail("ann", "x".repeat(9000))), body: "x".repeat(200) };
  await eventually(() => assert.deepEqual([laptop.taken, phone.taken], [[first, second], [first, second]]));
  assert.deepEqual([gone.refused, unknown.refused, bobs.taken], [[first], [first], []]);
  assert.match(laptop.authorization, new RegExp(`^vapid t=.+, k=${await publicKey()}$`));
});

test("the backend takes only signed reports, and only sound subscriptions", async (t) => {
  const { origin, service, subscribe, post } = await start(t);
  const device = service.addDevice();
  const { endpoint, keys } = device.subscription;
  for (const change of [{ endpoint: endpoint.replace("https", "http") }, { endpoint: endpoint.replace("127.0.0.1", "localhost") }, { keys: { ...keys, p256dh: "AAAA" } }, { keys: null }]) {
    assert.equal(await subscribe("ann", { endpoint, keys, ...change }), 400, JSON.stringify(change));
  }
  assert.equal((await post("/subscriptions", device.subscription)).status, 401);
  assert.equal(await subscribe("ann", device.subscription), 204);

  const time = Math.floor(Date.now() / 1000);
  /** @type {(key: Buffer, id: string) => Promise<number>} */
  const report = async (key, id) => {
    const body = JSON.stringify({ reports: [{ id, kind: "undelivered", time, user: "ann", event: id, data: null }] });
    const signature = createHmac("sha256", key).update(`batch.${time}.${body}`).digest("base64");
    const headers = { "webhook-id": "batch", "webhook-timestamp": String(time), "webhook-signature": `v1,${signature}` };
    return (await fetch(`${origin}/doorbell/reports`, { method: "POST", headers, body })).status;
  };
  assert.equal(await report(randomBytes(32), "under another key"), 401);
  assert.deepEqual([await report(REPORTS_KEY, "twice"), await report(REPORTS_KEY, "twice")], [204, 204]);
  assert.deepEqual(device.taken, [{ title: "New mail", body: "", tag: "twice" }]);
});

test("the page shows mail", async (t) => {
  const { origin, mail } = await start(t);
  const browser = await launchChromium();
  const page = await openPage(browser, t);
  t.after(() => browser.close());
  await page.goto(origin);
  await page.getByText("ann is live.").waitFor();
  await mail("ann", "<b>Lunch?</b>");
  await page.getByText("Bob: <b>Lunch?</b>").waitFor();
});

// A real browser would need its maker's push service to subscribe.
test("the service worker shows a push", () => {
  /** @type {Record<string, (event: object) => void>} */
  const listeners = {};
  const self = {
    addEventListener: (/** @type {string} */ name, /** @type {() => void} */ listener) => (listeners[name] = listener),
    registration: { showNotification: (/** @type {unknown[]} */ ...given) => JSON.stringify(given) },
  };
  runInNewContext(readFileSync(`${EXAMPLE}/public/worker.js`, "utf8"), { self });
  let shown = "";
  listeners.push({ data: { json: () => ({ title: "Bob", body: "Lunch?", tag: "1" }) }, waitUntil: (/** @type {string} */ text) => (shown = text) });
  assert.deepEqual(JSON.parse(shown), ["Bob", { body: "Lunch?", tag: "1" }]);
});

/** @param {import("node:test").TestContext} t */
async function start(t) {
  const service = await startPushService(t);
  // The backend and the gateway each need the other's address, so one is reached through a proxy.
  const proxy = await startProxy(t, 0);
  const key = `whsec_${REPORTS_KEY.toString("base64")}`;
  const env = {
    DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY: SECRET,
    DOORBELL_REPORTS_KEY: key,
    GATEWAY_URL: new URL(proxy.url).origin,
    PORT: "0",
    PUSH_HOSTS: new URL(service.origin).host,
    NODE_EXTRA_CA_CERTS: service.certificateFile,
  };
  const backend = spawn(process.execPath, [`${EXAMPLE}/server.js`], { env });
  t.after(() => backend.kill("SIGKILL"));
  let log = "";
  for (const stream of [backend.stdout, backend.stderr]) stream.on("data", (text) => (log += text));
  const origin = await eventually(() => (/(http:\S+)\n/.exec(log) ?? assert.fail(log))[1]);
  const settings = { REPORTS_KEY: key, REPORTS_ENDPOINT: `${origin}/doorbell/reports`, CHANNEL_WITHOUT_NAMESPACE_ACK_TIMEOUT: "300ms" };
  const gateway = await startGateway(t, settings, ["--config", `${EXAMPLE}/doorbell.toml`]);
  proxy.port = gateway.port;

  /** @type {(path: string, body: object, token?: string) => Promise<Response>} */
  const post = (path, body, token = "") =>
    fetch(origin + path, { method: "POST", headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` }, body: JSON.stringify(body) });
  const signIn = async (/** @type {string} */ user) => (await post("/session", { user })).json();
  return {
    origin,
    service,
    post,
    publicKey: async () => (await signIn("ann")).publicKey,
    /** @type {(user: string, subscription: object) => Promise<number>} */
    subscribe: async (user, subscription) => (await post("/subscriptions", subscription, (await signIn(user)).token)).status,
    /**
     * Publishes a mail, and returns the push that would stand for it.
     * @type {(user: string, subject: string) => Promise<object>}
     */
    async mail(user, subject) {
      const { id } = await gateway.api("publish", { channel: `#${user}`, data: { from: "Bob", subject } });
      return { title: "Bob", body: subject, tag: id };
    },
  };
}
