// The `centrifuge` package in Node.js, over one TRANSPORT and in one ENCODING.
// `suite/sdk.rs` starts the servers and runs this file.

import assert from "node:assert/strict";
import { test } from "node:test";
import WebSocket from "ws";
import { runStep, steps } from "./sdk-steps.js";
import { setting, sign, startRelay } from "./support.js";

const protobuf = setting("ENCODING") === "protobuf";
/** @type {typeof import("centrifuge")} */
const { Centrifuge } = await import(protobuf ? "centrifuge/build/protobuf" : "centrifuge");

for (const name of Object.keys(steps)) {
  test(name, async () => {
    const relay = await startRelay();
    await runStep(name, {
      Centrifuge,
      options: { websocket: WebSocket },
      transport: /** @type {import("centrifuge").TransportName} */ (setting("TRANSPORT")),
      protobuf,
      port: Number(setting("GATEWAY_PORT")),
      relayPort: relay.port,
      setCut: relay.setCut,
      sign,
      equal: async (actual, expected) => assert.deepEqual(actual, expected),
    });
  });
}
