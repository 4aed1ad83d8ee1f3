// The `centrifuge` package's browser bundle in headless Chromium, over one TRANSPORT.
// `suite/sdk.rs` starts the servers and runs this file.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { steps } from "./sdk-steps.js";
import { launchChromium, listen, setting, sign, startRelay } from "./support.js";

const source = await readFile("sdk-steps.js");
const site = createServer((request, response) => {
  if (request.url === "/steps.js") response.setHeader("Content-Type", "text/javascript").end(source);
  else response.setHeader("Content-Type", "text/html").end("<!doctype html>");
});
const origin = `http://127.0.0.1:${await listen(site.unref())}`;
const browser = await launchChromium();
after(() => browser.close());

for (const name of Object.keys(steps)) {
  test(name, async (t) => {
    const relay = await startRelay();
    const page = await browser.newPage();
    t.after(() => page.close());
    await page.exposeFunction("sign", sign);
    await page.exposeFunction("setCut", relay.setCut);
    await page.exposeFunction("equal", assert.deepEqual);
    await page.goto(origin);
    await page.addScriptTag({ path: "node_modules/centrifuge/dist/centrifuge.js" });

    const host = { transport: setting("TRANSPORT"), port: Number(setting("GATEWAY_PORT")), relayPort: relay.port };
    await page.evaluate(
      async ({ name, host, url }) => {
        const { runStep } = await import(url);
        const { Centrifuge, sign, setCut, equal } = /** @type {Record<string, unknown>} */ (globalThis);
        await runStep(name, { ...host, Centrifuge, sign, setCut, equal, protobuf: false, options: {} });
      },
      { name, host, url: `${origin}/steps.js` },
    );
  });
}
