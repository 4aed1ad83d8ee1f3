// Doorbell's job on Socket.IO's own server.
// Usage: node --expose-gc server.js PORT SECRET [TLS_PORT], the last with cert.pem and key.pem in the folder.

import { createHmac, timingSafeEqual } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { json } from "node:stream/consumers";
import { Server } from "socket.io";

/** @typedef {{sub: string, exp: number, channels?: string[]}} Claims */
/** @typedef {{commands: {publish: {channel: string, data: unknown}}[]}} Batch */

const [port, secret, tlsPort] = process.argv.slice(2);

/** @param {string} part */
function decode(part) {
  return JSON.parse(Buffer.from(part, "base64url").toString());
}

/**
 * @param {string} token
 * @returns {Claims | undefined}
 */
function verify(token) {
  const [header, payload, signature = ""] = token.split(".");
  const expected = createHmac("sha256", secret).update(`${header}.${payload}`).digest();
  const given = Buffer.from(signature, "base64url");
  if (given.length !== expected.length || !timingSafeEqual(given, expected)) return undefined;
  const claims = decode(payload);
  return decode(header).alg === "HS256" && claims.exp * 1000 > Date.now() ? claims : undefined;
}

const api = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
  if (request.headers["x-api-key"] !== secret) return void response.writeHead(401).end();
  if (request.url === "/collect") {
    globalThis.gc?.();
    return void response.end();
  }
  const { commands } = /** @type {Batch} */ (await json(request));
  const replies = commands.map(({ publish: { channel, data } }) => {
    io.to(channel).emit("message", data);
    return { publish: {} };
  });
  response.end(JSON.stringify({ replies }));
});

// Events are published in the clear, as they are to the other servers.
const site = tlsPort
  ? createTlsServer({ cert: readFileSync("cert.pem"), key: readFileSync("key.pem") }).listen(Number(tlsPort), "127.0.0.1")
  : api;

const io = new Server(site).use((socket, next) => {
  const claims = verify(String(socket.handshake.auth.token));
  if (!claims) return next(new Error("invalid token"));
  socket.join([`#${claims.sub}`, ...(claims.channels ?? [])]);
  next();
});

api.listen(Number(port), "127.0.0.1");
