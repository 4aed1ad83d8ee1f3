// The README's page in Chromium, and its backend here. `suite/browser.rs` starts the gateway.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { SignJWT } from "jose";
import { launchChromium, openPage, setting } from "./support.js";

const readme = readFileSync(new URL("../../../README.md", import.meta.url), "utf8").replaceAll("http://127.0.0.1:8000", setting("GATEWAY"));
const [pageCode, backendCode] = [...readme.matchAll(/^```js\n(.*?)^```/gms)].map(([, code]) => code);
const browser = await launchChromium();
after(() => browser.close());

test("the README's backend rings the README's page", async (t) => {
  const [signing, publishing] = backendCode.replace(/^import .*\n+/, "").split("\n\n");
  /** @type {(code: string) => Promise<string>} */
  const run = (code) =>
    new Function("SignJWT", "secret", "apiKey", `return (async () => { ${code} })()`)(SignJWT, setting("SECRET"), setting("API_KEY"));

  const page = await openPage(browser, t);
  await page.route("**/token", async (route) => route.fulfill({ body: await run(`${signing}\nreturn token;`) }));
  await page.goto(`${setting("GATEWAY")}/health`);
  await page.evaluate("reloadMailbox = () => (document.title = 'reloaded'); showUnread = (count) => (document.title = count)");
  await page.addScriptTag({ type: "module", content: pageCode });
  await page.waitForFunction("document.title === 'reloaded'");
  await run(publishing);
  await page.waitForFunction("document.title !== 'reloaded'");
  assert.equal(await page.title(), "3");
});
