// What the tests share on the Node.js side.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { SignJWT } from "jose";

/** @param {string} name */
export function setting(name) {
  const value = process.env[name];
  assert(value, `${name} is not set: run this file through scripts/test`);
  return value;
}

/**
 * Listens on a free loopback port, and returns it.
 * @param {import("node:net").Server} server
 */
export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return /** @type {import("node:net").AddressInfo} */ (server.address()).port;
}

export async function launchChromium() {
  const { chromium } = await import("playwright-core");
  return chromium.launch({ executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim() });
}

/**
 * A page with its own cookies, which fails the test if it throws or breaks its security policy.
 * @param {import("playwright-core").Browser} browser
 * @param {import("node:test").TestContext} t
 */
export async function openPage(browser, t) {
  const page = await browser.newPage({ viewport: { width: 1160, height: 680 }, deviceScaleFactor: 1.5 });
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  return page;
}

/** @param {Record<string, unknown>} claims */
export function sign(claims) {
  return new SignJWT(claims).setProtectedHeader({ alg: "HS256" }).sign(Buffer.from(setting("SECRET")));
}

/** A way to the gateway that can be cut, as a network is: with no close frame. */
export async function startRelay() {
  /** @type {Set<import("node:net").Socket>} */
  const sockets = new Set();
  let isCut = false;
  let target = Number(setting("GATEWAY_PORT"));
  const server = createServer((client) => {
    if (isCut) return void client.destroy();
    sockets.add(client);
    pipeline(client, connect(target, "127.0.0.1"), client, () => sockets.delete(client));
  });
  return {
    port: await listen(server.unref()),
    /**
     * Sends new connections to another gateway, as when one takes over the other's listener.
     * @param {number} port
     */
    leadTo(port) {
      target = port;
    },
    /** @param {boolean} cut */
    async setCut(cut) {
      isCut = cut;
      if (cut) sockets.forEach((socket) => socket.destroy());
    },
  };
}
