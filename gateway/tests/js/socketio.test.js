// `socket.io-client` in Node.js and in Chromium, and `@socket.io/redis-emitter`, against two nodes.
// `suite/socketio/clients.rs` starts the servers and runs this file.

import assert from "node:assert/strict";
import { createServer, request } from "node:http";
import { connect as dial } from "node:net";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createAdapter } from "@socket.io/redis-adapter";
import { Emitter } from "@socket.io/redis-emitter";
import { createClient } from "redis";
import { Server } from "socket.io";
import { io } from "socket.io-client";
import { launchChromium, listen, setting, sign, startRelay } from "./support.js";

/** @typedef {import("node:test").TestContext} TestContext */

const redis = await createClient({ url: setting("REDIS_URL") }).connect();
after(() => redis.destroy());
const emitter = new Emitter(redis);
const balancer = `http://127.0.0.1:${await startBalancer()}`;
const WAYS = [["polling", "websocket"], ["websocket"], ["polling"]];

test("no event is lost, repeated or reordered across a switch or an upgrade", async (t) => {
  const clients = await Promise.all(WAYS.map((transports) => join(t, "ann", ["stream", "upgrades"], { transports })));
  const browser = await launchChromium();
  t.after(() => browser.close());
  const site = createServer((_, response) => response.setHeader("Content-Type", "text/html").end("<!doctype html>"));
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${await listen(site.unref())}`);
  await page.addScriptTag({ path: "node_modules/socket.io-client/dist/socket.io.js" });
  const token = await sign({ sub: "bob", channels: ["stream"] });
  const inPage = await page.evaluateHandle(
    ({ balancer, token, WAYS }) =>
      Promise.all(
        WAYS.map(async (transports) => {
          const socket = /** @type {any} */ (globalThis).io(balancer, { auth: { token }, transports, forceNew: true });
          /** @type {unknown[]} */
          const heard = [];
          socket.on("n", (/** @type {number} */ n) => heard.push(n)).on("disconnect", () => heard.push("gone"));
          await new Promise((connected) => socket.on("connect", connected));
          return { socket, heard };
        }),
      ),
    { balancer, token, WAYS },
  );

  console.log("upgrade");
  /** @type {number[]} */
  const sent = [];
  while (!clients.every(({ heard }) => heard.some(([name]) => name === "upgraded"))) {
    emitter.to("stream").emit("n", sent.length);
    sent.push(sent.length);
    await sleep(10);
  }
  for (const { heard } of clients) {
    await until(() => heard.length > sent.length);
    assert.deepEqual(heard.filter(([name]) => name !== "upgraded").map(([, n]) => n), sent);
  }
  await until(() => inPage.evaluate((all, count) => all.every(({ heard }) => heard.length >= count), sent.length));
  const found = await inPage.evaluate((all) =>
    Promise.all(
      all.map(async ({ socket, heard }) => {
        const { data } = await socket.emitWithAck("echo", new Uint8Array([255]));
        return [socket.io.engine.transport.name, heard, [...new Uint8Array(data)]];
      }),
    ),
  );
  assert.deepEqual(found, WAYS.map((transports) => [transports.at(-1), sent, [255]]));
  console.log("halfway");
});

for (const transports of WAYS) {
  test(`arguments, calls and refusals over ${transports}`, async (t) => {
    const { socket, next } = await join(t, "ann", ["plain:a"], { transports });
    const [bytes, date] = [Buffer.from([0, 255]), new Date(1_700_000_000_123)];
    emitter.to("plain:a").emit("several", "é\n", { z: bytes, a: [date, undefined] }, 1.5);
    emitter.to("plain:a").emit("none");
    // The last argument is the client's offset.
    assert.deepEqual((await next()).slice(0, -1), ["several", "é\n", { z: bytes, a: [date.toJSON(), null] }, 1.5]);
    assert.equal((await next())[0], "none");
    assert.deepEqual(await socket.emitWithAck("echo", 1, bytes), { user: "ann", data: [1, bytes] });
    assert.deepEqual(await socket.emitWithAck("other"), { error: { code: 1001, message: "no such call" } });

    for (const [path, message] of [["", "invalid token"], ["/admin", "Invalid namespace"]]) {
      const refused = io(balancer + path, { auth: { token: "no" }, transports, forceNew: true });
      t.after(() => refused.close());
      assert.equal((await new Promise((heard) => refused.on("connect_error", heard))).message, message);
      assert.equal(refused.active, false);
    }
  });
}

test("the emitter chooses clients by their rooms", async (t) => {
  const clients = await Promise.all([join(t, "ann", ["a", "b"]), join(t, "bob", ["b"]), join(t, "cat", [])]);
  const [ann, bob, cat] = clients;
  /** @param {{emit: (name: string) => unknown}} to @param {typeof clients[0][]} reached */
  const reaches = async (to, ...reached) => {
    to.emit("chosen");
    for (const client of reached) assert.equal((await client.next())[0], "chosen");
    emitter.emit("all");
    for (const client of clients) assert.equal((await client.next())[0], "all");
  };
  await reaches(emitter.to(["a", "b"]), ann, bob);
  await reaches(emitter.to("b").except("a"), bob);
  await reaches(emitter.except(`${ann.socket.id}`), bob, cat);
  await reaches(emitter.to(`${cat.socket.id}`), cat);
  emitter.except("a").socketsJoin(["a", "c"]);
  await reaches(emitter.to("c"), bob, cat);
  emitter.in("b").socketsLeave(["b", "a"]);
  await reaches(emitter.to(["a", "b"]), cat);
  emitter.in("#bob").disconnectSockets();
  assert.deepEqual(await bob.next(), ["disconnect", "io server disconnect"]);
  assert(ann.socket.connected);
});

test("a client that was cut off recovers, or is told that it has not", async (t) => {
  const relay = await startRelay();
  const { socket, next } = await join(t, "dan", ["kept"], { port: relay.port, reconnectionDelay: 50 });
  const witness = await join(t, "eve", ["kept"]);
  /** @param {number} count */
  const miss = async (count) => {
    await relay.setCut(true);
    assert.equal((await next())[0], "disconnect");
    for (let n = 0; n < count; n++) emitter.to("kept").emit("n", n);
    for (let n = 0; n < count; n++) await witness.next();
    await relay.setCut(false);
    await until(() => socket.connected);
  };
  for (const count of [2, 3]) {
    await miss(count);
    assert(socket.recovered);
    for (let n = 0; n < count; n++) assert.equal((await next())[1], n);
  }
  await miss(301);
  assert(!socket.recovered);
  assert.equal((await next())[0], "resync");
});

test("Socket.IO's own server works beside the nodes", async (t) => {
  const subscriber = await redis.duplicate().connect();
  const http = createServer();
  const server = new Server(http, { adapter: createAdapter(redis, subscriber) });
  server.on("connection", (socket) => socket.join("shared"));
  const [old, moved] = [await join(t, "ann", [], { port: await listen(http) }), await join(t, "bob", ["shared"])];
  t.after(() => server.close().then(() => subscriber.close()));
  server.to("shared").emit("hello", 1);
  for (const { next } of [old, moved]) assert.deepEqual((await next()).slice(0, 2), ["hello", 1]);
  assert.equal((await server.in("shared").fetchSockets()).length, 1);
});

/**
 * Connects a user, and keeps all that its socket hears.
 * @param {TestContext} t
 * @param {string} sub
 * @param {string[]} channels
 * @param {Partial<import("socket.io-client").ManagerOptions> & {port?: number}} options
 */
async function join(t, sub, channels, { port, ...options } = {}) {
  const auth = { token: await sign({ sub, channels }) };
  const socket = io(port ? `http://127.0.0.1:${port}` : balancer, { auth, forceNew: true, ...options });
  t.after(() => socket.close());
  /** @type {unknown[][]} */
  const heard = [];
  socket.onAny((...event) => event[0] === "doorbell:offset" || heard.push(event));
  socket.on("disconnect", (reason) => heard.push(["disconnect", reason]));
  await until(() => socket.connected);
  const next = async () => {
    await until(() => heard.length);
    return /** @type {unknown[]} */ (heard.shift());
  };
  return { socket, heard, next };
}

/** @param {() => unknown} condition */
async function until(condition) {
  for (const deadline = Date.now() + 30_000; !(await condition()); await sleep(1)) {
    assert(Date.now() < deadline, `timed out: ${condition}`);
  }
}

/** Sends each request to the next node. */
function startBalancer() {
  const ports = [setting("GATEWAY_PORT"), setting("OTHER_PORT")].map(Number);
  const nextPort = () => ports.reverse()[0];
  const server = createServer((incoming, outgoing) => {
    const { method, url: path, headers } = incoming;
    const passed = request({ host: "127.0.0.1", port: nextPort(), method, path, headers, agent: false }, (response) =>
      response.pipe(outgoing.writeHead(response.statusCode ?? 502, response.headers)),
    );
    incoming.pipe(passed).on("error", () => outgoing.destroy());
    outgoing.on("close", () => passed.destroy());
  });
  server.on("upgrade", ({ url, headers }, client) => {
    const node = dial(nextPort(), "127.0.0.1").on("error", () => client.destroy());
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
    node.write(`GET ${url} HTTP/1.1\r\n${lines.join("")}\r\n`);
    client.on("error", () => node.destroy()).pipe(node).pipe(client);
  });
  after(() => server.close().closeAllConnections());
  return listen(server);
}
