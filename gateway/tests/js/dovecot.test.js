// The webmail of examples/dovecot in headless Chromium. `suite/dovecot.rs` starts the servers.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

const { WEBMAIL = "", DELIVER = "" } = process.env;
assert(WEBMAIL && DELIVER, "run this file through scripts/test");

const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

test("mail reaches both devices, and a logout ends only one", async () => {
  const [laptop, phone] = [await logIn(), await logIn()];
  await deliver("Привет! Это длинная тема, которая не помещается в одну строку заголовка", [laptop, phone]);

  // From another tab, so that only the gateway can tell the first.
  const socketUrl = await reload(laptop);
  const cookies = await laptop.context().cookies();
  const other = await laptop.context().newPage();
  await other.goto(WEBMAIL);
  await other.getByRole("button", { name: "Log out" }).click();
  await other.getByRole("button", { name: "Log in" }).waitFor();
  await laptop.getByRole("status").getByText("Logged out").waitFor();

  await laptop.context().addCookies(cookies);
  const closeCode = (/** @type {string} */ url) =>
    new Promise((resolve) => (new WebSocket(url).onclose = ({ code }) => resolve(code)));
  assert.equal(await laptop.evaluate(closeCode, socketUrl), 3500, "the old cookie is refused");

  await deliver("Ещё <b>одно</b>", [phone]);
  assert.equal(await phone.getByRole("listitem").count(), 2);
  assert.equal(await laptop.getByRole("listitem").count(), 0);
  assert.equal(await laptop.getByRole("status").textContent(), "Logged out");
});

/** @returns {Promise<Page>} A tab on a device of its own. */
async function logIn() {
  const page = await (await browser.newContext()).newPage();
  await page.goto(WEBMAIL);
  await page.getByRole("button", { name: "Log in" }).click();
  await page.getByRole("status").getByText("Connected").waitFor();
  return page;
}

/**
 * @param {Page} page
 * @returns {Promise<string>} The URL that it connects to.
 */
async function reload(page) {
  const [socket] = await Promise.all([page.waitForEvent("websocket"), page.reload()]);
  await page.getByRole("status").getByText("Connected").waitFor();
  return socket.url();
}

/**
 * Delivers a message, and waits until each of `pages` shows it.
 * @param {string} subject
 * @param {Page[]} pages
 */
async function deliver(subject, pages) {
  execFileSync("python3", [DELIVER, "ann@example.com", subject]);
  for (const page of pages) {
    await page.getByText(`Почта <post@example.com>: ${subject}`, { exact: true }).waitFor();
  }
}
