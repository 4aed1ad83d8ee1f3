// What the client's tests put on the far side of the browser: gateways, and a network to spoil.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createHash, createHmac } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

/** @import { AddressInfo, Server, Socket } from "node:net" */
/** @import { TestContext } from "node:test" */

export const SECRET = "a-secret-that-only-the-client-tests-use";
const API_KEY = "api-key-of-the-client-tests";
/** Only a failing test waits this long. */
const PATIENCE_MS = 30_000;

/**
 * Starts a gateway that keeps the last five events of each channel.
 * @param {TestContext} t
 * @param {Record<string, string>} settings Variables, without their prefix.
 * @param {string[]} flags More arguments of `doorbell serve`.
 */
export async function startGateway(t, settings = {}, flags = []) {
  const { DOORBELL } = process.env;
  assert(DOORBELL, "run this file through scripts/test");
  const stateDir = mkdtempSync(`${tmpdir()}/doorbell-state-`);
  const variables = Object.entries({
    STATE_DIR: stateDir,
    CLIENT_TOKEN_HMAC_SECRET_KEY: SECRET,
    CLIENT_ALLOWED_ORIGINS: "http://127.0.0.1:*",
    HTTP_API_KEY: API_KEY,
    HTTP_SERVER_INTERNAL_ADDRESS: "127.0.0.1",
    CHANNEL_WITHOUT_NAMESPACE_HISTORY_SIZE: "5",
    CHANNEL_WITHOUT_NAMESPACE_HISTORY_TTL: "1h",
    ...settings,
  });
  const env = Object.fromEntries(variables.map(([name, value]) => [`DOORBELL_${name}`, value]));
  const child = spawn(DOORBELL, [..."serve --address 127.0.0.1 --port 0 --internal-port 0".split(" "), ...flags], { env });
  let pid = Number(child.pid);
  t.after(() => (pid === child.pid ? child.kill("SIGKILL") : process.kill(pid, "SIGKILL")));
  t.after(() => rmSync(stateDir, { recursive: true, force: true, maxRetries: 5 }));
  let log = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (log += text));
  const logged = async (/** @type {string} */ field) => {
    const pattern = new RegExp(`listening ${field}=127.0.0.1:(\\d+)\\s`);
    await eventually(() => assert.match(log, pattern));
    return Number(pattern.exec(log)?.[1]);
  };
  const port = await logged("address");
  const internal = `http://127.0.0.1:${await logged("internal_address")}`;
  const headers = { "X-API-Key": API_KEY };

  /**
   * @param {string} method
   * @param {object} request
   */
  async function api(method, request) {
    const response = await fetch(`${internal}/api/${method}`, { method: "POST", headers, body: JSON.stringify(request) });
    const reply = await response.json();
    assert(reply.result ?? reply.replies, JSON.stringify(reply));
    return reply.result;
  }

  return {
    port,
    url: `http://127.0.0.1:${port}/notify`,
    api,
    /** @param {unknown[]} payloads */
    async publish(...payloads) {
      for (const data of payloads) await api("publish", { channel: "#ann", data });
    },
    /** Has a new process take the first one's place, and waits until that has ended. */
    async upgrade() {
      child.kill("SIGUSR2");
      pid = await eventually(() => Number((/handed over pid=(\d+)\s/.exec(log) ?? assert.fail(log))[1]));
      await eventually(() => assert.equal(child.exitCode, 0));
    },
    /** @param {number} count */
    async holds(count) {
      await eventually(async () => {
        const metrics = await (await fetch(`${internal}/metrics`, { headers })).text();
        assert.equal(Number(/^doorbell_connections (\d+)/m.exec(metrics)?.[1]), count);
      });
    },
  };
}

/**
 * A token for Ann.
 * @param {object} claims
 */
export function sign(claims = {}, secret = SECRET) {
  const parts = [{ alg: "HS256" }, { sub: "ann", ...claims }];
  const text = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${text}.${createHmac("sha256", secret).update(text).digest("base64url")}`;
}

/**
 * A TCP proxy in front of a gateway.
 * @param {TestContext} t
 * @param {number} port
 */
export async function startProxy(t, port) {
  /** @type {Set<Socket>} */
  const sockets = new Set();
  const server = createServer((near) => {
    sockets.add(near.on("error", () => {}));
    near.once("data", (head) => {
      if (proxy.blocks?.test(String(head))) return void near.end("HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n");
      if (proxy.swallows?.test(String(head))) return;
      const far = connect(proxy.port, "127.0.0.1").on("error", () => near.destroy());
      sockets.add(far);
      far.write(head);
      far.pipe(near);
      if (!proxy.mutes?.test(String(head))) near.pipe(far);
    });
  });
  const proxy = {
    url: `${await serve(t, server)}/notify`,
    /** Where new connections go. */
    port,
    /** @type {RegExp | undefined} Requests after which nothing more reaches the gateway. */
    mutes: undefined,
    /** @type {RegExp | undefined} Requests that are refused. */
    blocks: undefined,
    /** @type {RegExp | undefined} Requests that are never answered. */
    swallows: undefined,
    /** Stops forwarding on the open connections, and tells neither end. */
    stall: () => sockets.forEach((socket) => socket.unpipe()),
    cut: () => sockets.forEach((socket) => socket.destroy()),
  };
  return proxy;
}

/**
 * A server that greets each WebSocket and hangs up, or else turns every request away.
 * @param {TestContext} t
 * @param {{retryAfter?: number, status?: number}} options With a status of 200, a refusal is an empty event stream.
 */
export async function startMock(t, { retryAfter, status = 503 } = {}) {
  const server = createHttpServer((request, response) => {
    response.writeHead(status, {
      "Retry-After": String(retryAfter),
      "Access-Control-Allow-Origin": String(request.headers.origin),
      "Access-Control-Allow-Credentials": "true",
      "Access-Control-Expose-Headers": "Retry-After",
    });
    response.end(status === 200 ? "retry: 1000\n\n" : "");
  });
  if (!retryAfter) {
    server.on("upgrade", ({ headers }, socket) => {
      const key = `${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
      const accept = createHash("sha1").update(key).digest("base64");
      const greeting = JSON.stringify({ connect: { user: "ann", subs: { "#ann": {} }, ping: 25 } });
      socket.on("error", () => {}).resume();
      socket.write(`HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
      socket.end(Buffer.from([0x81, greeting.length, ...Buffer.from(greeting), 0x88, 0]));
    });
  }
  return `${await serve(t, server)}/notify`;
}

/**
 * Listens on loopback until the test ends, and returns the origin.
 * @param {TestContext} t
 * @param {Server} server
 */
export async function serve(t, server) {
  server.on("connection", (socket) => socket.unref());
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => void server.close());
  return `http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`;
}

/**
 * Waits until `check` stops throwing.
 * @template T
 * @param {() => T | Promise<T>} check
 * @returns {Promise<T>}
 */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(25);
    }
  }
}
