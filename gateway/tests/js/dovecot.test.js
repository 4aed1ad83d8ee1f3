// The webmail of examples/dovecot in headless Chromium. `suite/dovecot.rs` starts the servers.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { on } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { pipeline } from "node:stream";
import { after, test } from "node:test";
import { createServer } from "node:tls";
import { promisify } from "node:util";
import { eventually } from "./client-network.js";
import { launchChromium, listen, setting } from "./support.js";

/** @typedef {Awaited<ReturnType<typeof logIn>>} Tab */

const [WEBMAIL_PORT, DELIVER, IMAP_PORT] = ["WEBMAIL_PORT", "DELIVER", "IMAP_PORT"].map(setting);
const WINDOW_MS = 1000;

// A browser sends its cookies to a `wss:` URL only from a page that has TLS too.
const [cert, key] = ["CERTIFICATE", "KEY"].map((name) => readFileSync(setting(name)));
const front = createServer({ cert, key }, (client) => pipeline(client, connect(Number(WEBMAIL_PORT), "127.0.0.1"), client, () => {}));
const WEBMAIL = `https://127.0.0.1:${await listen(front.unref())}/`;

const browser = await launchChromium();
after(() => browser.close());

test("after each change, the counts in a tab on either node are IMAP's", async () => {
  const [tabs, imap] = [[await logIn("ann", 0), await logIn("ann", 1)], await openImap("ann")];
  const subject = "Привет! Это длинная тема, которая не помещается в <b>одну</b> строку заголовка";
  await deliver("ann", subject);
  for (const { page } of tabs) await page.getByText(`Почта <post@example.com>: ${subject}`, { exact: true }).waitFor();
  await deliver("ann", "More", 3);
  await deliver("ann+Work", "Filed");
  await imap("SELECT INBOX");
  await assertCounts(tabs, imap, ["INBOX", "Work"]);

  for (const [command, event, folders = ["INBOX", "Work"]] of /** @type {[string, string, string[]?][]} */ ([
    ["FETCH 1 BODY[]", "messageRead"],
    ["STORE 2 +FLAGS (\\Flagged)", "flagsSet"],
    ["STORE 1 -FLAGS (\\Seen)", "flagsClear"],
    ["MOVE 3:4 Work", "messageAppend"],
    ["STORE 1 +FLAGS (\\Deleted)", "flagsSet"],
    ["EXPUNGE", "messageExpunge"],
    ["APPEND Work {12+}\r\nSubject: A\r\n", "messageAppend"],
    ["RENAME Work Play", "mailboxRename", ["INBOX", "Play"]],
    ["DELETE Play", "mailboxDelete", ["INBOX"]],
  ])) {
    tabs.forEach(({ events }) => events.splice(0));
    await imap(command);
    for (const { events } of tabs) await eventually(() => assert(events.some(({ data }) => data.event === event), command));
    await assertCounts(tabs, imap, folders);
  }
});

test("500 mails are a frame for each second that they take, and end at the right count", async (t) => {
  const [tab, imap, start] = [await logIn("bob", 1), await openImap("bob"), performance.now()];
  await Promise.all([1, 2, 3, 4].map(() => deliver("bob", "Burst", 125)));
  assert.match(await imap("STATUS INBOX (UNSEEN)"), /UNSEEN 500/);
  await assertCounts([tab], imap, ["INBOX"]);
  const windows = (performance.now() - start) / WINDOW_MS;
  t.diagnostic(`${tab.events.length} frames in ${windows.toFixed(1)} windows`);
  assert(tab.events.length <= windows + 3, `${tab.events.length} frames in ${windows} windows`);
});

test("a colleague's reading of a shared mailbox reaches everyone who has it", async () => {
  const [tab, owner, colleague] = [await logIn("cy", 0), await openImap("support"), await openImap("dee")];
  await deliver("support", "Help");
  await shows(tab, ["INBOX 0 0", "Shared/support@example.com/INBOX 1 1"]);
  await owner("SETACL INBOX dee@example.com lrs");
  await colleague("SELECT Shared/support@example.com/INBOX");
  await colleague("FETCH 1 BODY[]");
  await shows(tab, ["INBOX 0 0", "Shared/support@example.com/INBOX 0 1"]);
});

test("a session that has timed out or logged out is closed without the next subject", async () => {
  const [laptop, tablet, phone] = [await logIn("eve", 0), await logIn("eve", 1), await logIn("eve", 1)];
  await tablet.page.request.get(`${WEBMAIL}expire`);
  // From another tab, so that only the gateway can tell the first.
  const other = await laptop.page.context().newPage();
  await other.goto(WEBMAIL);
  await other.getByRole("button", { name: "Log out" }).click();
  await laptop.page.getByRole("status").getByText("Logged out").waitFor();

  await deliver("eve", "Secret");
  await phone.page.getByText("Secret").waitFor();
  await tablet.page.getByRole("status").getByText("Logged out").waitFor();
  assert.deepEqual([laptop.events, tablet.events], [[], []]);
});

/**
 * Opens a tab on a device of its own.
 * @param {string} name
 * @param {0 | 1} node
 */
async function logIn(name, node) {
  const page = await (await browser.newContext({ ignoreHTTPSErrors: true })).newPage();
  await page.addInitScript((chosen) => void (Math.random = () => chosen / 2), node);
  /** @type {{data: {event: string}}[]} */
  const events = [];
  page.on("websocket", (socket) => {
    assert.match(socket.url(), /^wss:/);
    socket.on("framereceived", ({ payload }) => events.push(...[JSON.parse(String(payload)).pub ?? []].flat()));
  });
  await page.goto(WEBMAIL);
  await page.getByRole("textbox").fill(`${name}@example.com`);
  await page.getByRole("button", { name: "Log in" }).click();
  await page.getByRole("status").getByText("Connected").waitFor();
  // From here on, only events can change the counts.
  await page.route("**/folders", (route) => route.abort());
  return { page, events };
}

/**
 * Logs in as a phone's mail program would, and returns what runs a command there.
 * @param {string} name
 */
async function openImap(name) {
  const socket = connect(Number(IMAP_PORT), "127.0.0.1");
  after(() => socket.destroy());
  const lines = on(createInterface(socket), "line");
  const run = async (/** @type {string} */ command) => {
    socket.write(`tag ${command}\r\n`);
    let answer = "";
    while (!/^tag /m.test(answer)) answer += `${(await lines.next()).value}\n`;
    assert.match(answer, /^tag OK/m);
    return answer;
  };
  await run(`LOGIN ${name}@example.com trial`);
  return run;
}

/**
 * @param {Tab[]} tabs
 * @param {(command: string) => Promise<string>} imap
 * @param {string[]} folders
 */
async function assertCounts(tabs, imap, folders) {
  const rows = [];
  for (const folder of folders) {
    const [, messages, unseen] = /MESSAGES (\d+) UNSEEN (\d+)/.exec(await imap(`STATUS ${folder} (MESSAGES UNSEEN)`)) ?? [];
    rows.push(`${folder} ${unseen} ${messages}`);
  }
  for (const tab of tabs) await shows(tab, rows);
}

/**
 * @param {Tab} tab
 * @param {string[]} rows
 */
function shows({ page }, rows) {
  return eventually(async () => {
    const shown = await page.locator("tbody tr").allInnerTexts();
    assert.deepEqual(shown.map((row) => row.replaceAll("\t", " ")).sort(), rows);
  });
}

/**
 * @param {string} name
 * @param {string} subject
 */
function deliver(name, subject, count = 1) {
  return promisify(execFile)("python3", [DELIVER, `${name}@example.com`, subject, String(count)]);
}
