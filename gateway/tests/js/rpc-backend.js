// The webhooks behind the SDK tests. The RPC `echo` answers with what it was told, and other RPCs
// fail. A publish gets the tags that its data names, since a client cannot set any.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { listen } from "./support.js";

const server = createServer(async (request, response) => {
  const { channel, method, user, data } = /** @type {Record<string, any>} */ (await json(request));
  const result = channel ? { tags: data.tags } : { data: { user, data } };
  const reply = channel || method === "echo" ? { result } : { error: { code: 1001, message: "no such call" } };
  response.setHeader("Content-Type", "application/json").end(JSON.stringify(reply));
});
console.log(`http://127.0.0.1:${await listen(server)}`);
