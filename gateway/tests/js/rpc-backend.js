// The webhook behind the SDK tests' RPCs. `echo` answers with what it was told; the rest fail.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { listen } from "./support.js";

const server = createServer(async (request, response) => {
  const { method, user, data } = /** @type {Record<string, unknown>} */ (await json(request));
  const reply =
    method === "echo" ? { result: { data: { user, data } } } : { error: { code: 1001, message: "no such call" } };
  response.setHeader("Content-Type", "application/json").end(JSON.stringify(reply));
});
console.log(`http://127.0.0.1:${await listen(server)}`);
