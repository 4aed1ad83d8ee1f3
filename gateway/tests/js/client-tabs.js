// Chromium's tabs, each running doorbell.js on a site of its own origin and noting what it does.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { eventually, serve, sign } from "./client-network.js";

/** @import { Options, Status, Transport } from "../../../client/doorbell.js" */

/**
 * @typedef {object} Notes
 * @property {unknown[]} events
 * @property {string[]} resyncs
 * @property {string[]} ended The channels given to `onUnsubscribe`.
 * @property {Status} status
 * @property {string[]} requests The URL of each WebSocket and of each request to the gateway, except for receipts.
 * @property {{id?: string, offset?: number}[]} marks Each event's id and offset.
 * @property {string[][]} receipts The ids in each message or post that the tab has sent.
 * @property {number} heartbeats Those that came by WebSocket.
 * @property {number} tokens Calls of `getToken`.
 */

/** @type {Transport[]} */
export const TRANSPORTS = ["websocket", "sse", "poll"];

/** @type {(transport?: Transport) => {status: Status}} */
export const live = (transport = "websocket") => ({ status: { state: "live", transport } });

const CLIENT = readFileSync(new URL("../../../client/doorbell.js", import.meta.url));
const PAGE = `<!doctype html><script type="module">
  import { listen } from "/doorbell.js";
  const { url, cookie, ...options } = JSON.parse(new URLSearchParams(location.search).get("options"));
  const notes = (window.notes = { events: [], resyncs: [], ended: [], requests: [], marks: [], receipts: [], heartbeats: 0, tokens: 0 });
  const plainFetch = fetch;
  const noteReceipts = (text) => text?.startsWith('{"ack"') && notes.receipts.push(JSON.parse(text).ack);
  window.fetch = (url, init) => (noteReceipts(init.body) || notes.requests.push(String(url)), plainFetch(url, init));
  window.WebSocket = class extends WebSocket {
    constructor(url) {
      super(url);
      notes.requests.push(String(url));
      this.addEventListener("message", ({ data }) => (notes.heartbeats += data === "{}"));
    }
    send(text) {
      noteReceipts(text);
      super.send(text);
    }
  };
  async function getToken() {
    const response = await plainFetch("/token?" + notes.tokens++);
    if (!response.ok) throw new Error("no token");
    const text = await response.text();
    return text === "null" ? null : text;
  }
  window.listener = listen(url, {
    ...options,
    getToken: cookie ? undefined : getToken,
    onEvent({ data, id, offset }) {
      notes.events.push(data instanceof Uint8Array ? { bytes: [...data] } : data);
      notes.marks.push({ id, offset });
      return window.handle?.(data);
    },
    onResync: (reason) => notes.resyncs.push(reason),
    onUnsubscribe: (channel) => notes.ended.push(channel),
    onStatus: (status) => (notes.status = JSON.parse(JSON.stringify(status))),
  });
</script>`;

export const browser = await chromium.launch({
  executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  ignoreDefaultArgs: ["--disable-back-forward-cache"],
});
after(() => browser.close());

/**
 * A browser profile and its site. The pages' clock stands still unless a test moves it, so a busy
 * machine fires no timer.
 * @param {import("node:test").TestContext} t
 * @param {(call: number) => string | undefined} token The site's answer to each `getToken` of a tab. The page turns `"null"` into `null`.
 * @param {{key: string, cert: string}} [tls] Puts the site on HTTPS.
 */
export async function openProfile(t, token = () => sign(), tls) {
  /** @type {import("node:http").RequestListener} */
  const site = ({ url = "" }, response) => {
    const [path, query] = url.split("?");
    const body = path === "/token" ? token(Number(query)) : { "/": PAGE, "/doorbell.js": CLIENT, "/away": "Away" }[path];
    response.writeHead(body ? 200 : 404, { "Content-Type": path.endsWith(".js") ? "text/javascript" : "text/html" });
    response.end(body);
  };
  const origin = tls ? (await serve(t, createTlsServer(tls, site))).replace("http", "https") : await serve(t, createServer(site));
  const context = await browser.newContext({ ignoreHTTPSErrors: true });
  /** @type {string[]} */
  const faults = [];
  context.on("weberror", (fault) => faults.push(fault.error().message));
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await context.clock.install({ time: 0 });
  await context.clock.pauseAt(3_600_000);

  /**
   * @param {string} url
   * @param {Pick<Options, "share" | "transports" | "user"> & {cookie?: boolean}} options
   */
  async function open(url, options = {}) {
    const page = await context.newPage();
    await page.goto(`${origin}/?options=${encodeURIComponent(JSON.stringify({ url, ...options }))}`);
    // Playwright's own evaluation loses track of a page that returns from the back/forward cache.
    const session = await context.newCDPSession(page);
    const run = async (/** @type {string} */ expression) =>
      (await session.send("Runtime.evaluate", { expression, returnByValue: true })).result.value;
    const notes = () => /** @type {Promise<Notes>} */ (run("notes"));
    return {
      page,
      session,
      run,
      notes,
      /**
       * Waits until these notes are exactly so.
       * @param {Partial<Notes>} expected
       */
      shows: (expected) =>
        eventually(async () => {
          const actual = await notes();
          assert.deepEqual(actual, { ...actual, ...expected });
        }),
      /** Waits until the client is backing off, checks that it waits as long as it says, and ends the wait. */
      async retry() {
        const { status, requests, tokens } = await eventually(async () => {
          const actual = await notes();
          assert(actual.status.retryMs, JSON.stringify(actual));
          return actual;
        });
        const retryMs = Number(status.retryMs);
        await context.clock.runFor(retryMs - 1);
        const early = await notes();
        assert.deepEqual([early.requests, early.tokens], [requests, tokens], "it tried again early");
        await run("notes.status = {}");
        await context.clock.runFor(1);
        return { ...status, retryMs };
      },
    };
  }
  return {
    open,
    context,
    clock: context.clock,
    /** @param {string} value */
    setCookie: (value) => context.addCookies([{ name: "doorbell_token", value, url: origin }]),
  };
}
