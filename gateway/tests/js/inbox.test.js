// The demo inbox in headless Chromium. `suite/browser.rs` starts the servers and runs this file.
// With SCREENSHOTS set to a folder, it leaves pictures of the page there.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { after, test } from "node:test";
import { eventually } from "./client-network.js";
import { launchChromium, openPage } from "./support.js";

/** @typedef {import("playwright-core").Page} Page */

const { SIGN_IN_LINK, NATS_PORT, SCREENSHOTS } = process.env;
assert(SIGN_IN_LINK && NATS_PORT, "run this file through scripts/test");
const { origin } = new URL(SIGN_IN_LINK);

const browser = await launchChromium();
after(() => browser.close());

// This comes first, since no tab may be open or closing.
test("mail that came while no tab was open is told of, once", async (t) => {
  await publish({ subject: "Missed" });
  const cookie = `doorbell_token=${new URL(SIGN_IN_LINK).searchParams.get("token")}`;
  await eventually(async () => assert.match(await (await fetch(`${origin}/demo/journal`, { headers: { cookie } })).text(), /"offline"/));
  const page = await signIn(t, SIGN_IN_LINK);
  await page.getByText("1 mail came while no tab was open").waitFor();

  await page.reload();
  await page.getByRole("button", { name: "Send me one" }).click();
  await page.locator(".receipt[data-outcome]").waitFor();
  assert(await page.locator("#missed").isHidden());
});

test("a mail is marked once the gateway has its receipt", async (t) => {
  const page = await signIn(t, SIGN_IN_LINK);
  // On a busy machine a receipt can miss the demo's three seconds. The mark then says so.
  let sent = 0;
  await eventually(async () => {
    const subject = `Mail ${++sent}.`;
    await publish({ subject });
    assert.equal(await page.locator(".mail", { hasText: subject }).locator(".receipt[data-outcome]").textContent(), "✓ Delivered");
  });
});

test("a cookie signs in, and mail from NATS and from the button appears", async (t) => {
  const page = await signIn(t, SIGN_IN_LINK);
  assert.equal(page.url(), `${origin}/`);
  assert.equal(await page.evaluate("document.cookie"), "", "scripts cannot read the token");
  await screenshot(page, "empty");

  await publish({ from: "Storage", subject: "Published on NATS", snippet: "From the bus to this tab." });
  await page.locator(".subject", { hasText: "Published on NATS" }).waitFor();
  assert.equal(await page.locator("#unread").textContent(), "1 unread");

  for (const count of [2, 3, 4, 5]) {
    await page.getByRole("button", { name: "Send me one" }).click();
    await page.getByText(`${count} unread`).waitFor();
  }
  await page.locator(".mail").nth(4).click();
  await page.locator(".mail").nth(3).click();
  assert.equal(await page.title(), "(3) Inbox · Doorbell");
  await screenshot(page, "inbox");

  await page.getByRole("button", { name: "Mark all read" }).click();
  assert.equal(await page.locator(".unread").count(), 0);
});

test("markup stays text", async (t) => {
  const page = await signIn(t, SIGN_IN_LINK);
  const markup = "<img src=x><b>bold</b> &amp;";
  await publish({ from: markup, subject: markup, snippet: markup });
  for (const field of [".from", ".subject", ".snippet"]) {
    assert.equal(await page.locator(field).textContent(), markup);
  }
  assert.equal(await page.locator("#mails img, #mails b, #wire img, #wire b").count(), 0);
});

test("any other payload is shown as JSON", async (t) => {
  const page = await signIn(t, SIGN_IN_LINK);
  for (const data of [{ unread: 3 }, { subject: 7 }, [1, 2], "text", 0]) {
    await publish(data);
    await page.locator("#mails").getByText(JSON.stringify(data), { exact: true }).waitFor();
  }
});

test("a visitor with a missing or bad cookie is sent to the printed link", async (t) => {
  const page = await openPage(browser, t);
  const hint = page.getByRole("alert").filter({ hasText: "Open the link" });
  await page.goto(origin);
  await hint.waitFor();

  await page.context().addCookies([{ name: "doorbell_token", value: "not.a.token", url: origin }]);
  await page.reload();
  await page.getByRole("status").filter({ hasText: "Not signed in" }).waitFor();
  assert(await hint.isVisible());
  assert(await page.getByRole("button", { name: "Send me one" }).isDisabled());
  await screenshot(page, "signed-out");
});

test("a tab whose cookie is from an earlier run comes back once the link is opened in another", async (t) => {
  const context = await browser.newContext();
  t.after(() => context.close());
  const [page, other] = [await context.newPage(), await context.newPage()];
  await page.goto(SIGN_IN_LINK);
  const status = page.getByRole("status");
  await status.getByText("Connected", { exact: true }).waitFor();
  await context.addCookies([{ name: "doorbell_token", value: "of.another.run", url: origin, httpOnly: true }]);
  await publish({ method: "disconnect", payload: { user: "demo", disconnect: { code: 3001, reason: "shutdown" } } }, ".control");
  await status.getByText("Not signed in").waitFor();

  await other.goto(SIGN_IN_LINK);
  await status.getByText("Connected", { exact: true }).waitFor();
  await page.getByRole("button", { name: "Send me one" }).click();
  await page.locator(".mail").waitFor();
  assert(await page.getByText("Some mail may have been missed").isVisible(), "sending does not wipe the warning");
});

test("a slow link is not taken for being signed out", async (t) => {
  const page = await openPage(browser, t);
  await page.clock.install();
  let isHeld = false;
  await page.routeWebSocket(/notify/, () => void (isHeld = true));
  await page.goto(SIGN_IN_LINK);
  await eventually(() => assert(isHeld));
  await page.clock.runFor(5000);
  assert(await page.getByRole("alert").isHidden());
  assert.equal(await page.getByRole("status").textContent(), "Connecting");
});

test("a long subject in right-to-left text can be read whole on a phone", async (t) => {
  const page = await signIn(t, SIGN_IN_LINK);
  await page.setViewportSize({ width: 390, height: 700 });
  await publish({ subject: `${"שלום עולם ".repeat(20)}${"x".repeat(80)}` });
  const subject = page.locator(".subject:dir(rtl)");
  assert(await subject.evaluate((it) => it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight));
});

/**
 * @param {import("node:test").TestContext} t
 * @param {string} link
 * @returns {Promise<Page>}
 */
async function signIn(t, link) {
  const page = await openPage(browser, t);
  await page.goto(link);
  await page.getByRole("status").getByText("Connected", { exact: true }).waitFor();
  return page;
}

/**
 * Publishes to the demo user as a backend would, straight to the broker.
 * @param {unknown} data With the ending `.control`, a whole command.
 */
async function publish(data, ending = "") {
  const body = JSON.stringify(ending ? data : { channel: "#demo", data });
  const socket = connect(Number(NATS_PORT), "127.0.0.1").resume();
  socket.end(`CONNECT {}\r\nPUB doorbell.publish${ending} ${Buffer.byteLength(body)}\r\n${body}\r\n`);
  await once(socket, "close");
}

/**
 * @param {Page} page
 * @param {string} name
 */
async function screenshot(page, name) {
  if (!SCREENSHOTS) return;
  await page.locator(".receipt:empty").first().waitFor({ state: "detached" });
  await page.mouse.move(0, 0);
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${SCREENSHOTS}/${name}-${colorScheme}.png`, animations: "disabled", fullPage: true });
  }
}
