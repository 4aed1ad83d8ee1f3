// The chat's backend: it serves the page, signs tokens and accepts messages.

import { fileURLToPath } from "node:url";
import express from "express";
import { SignJWT, jwtVerify } from "jose";
import { LATEST_COUNT, channelOf, isStored, readLatest, storeAndPublish } from "./messages.js";
import { gatewayUrl, port, secret } from "./settings.js";

const TEXT_LENGTH_MAX = 2000;
const ID_LENGTH_MAX = 100;
const NAME_RULE = "A name is 1 to 32 lower-case letters, digits, - or _.";

const app = express();
app.use(express.json({ limit: "16kb" }));
app.use(express.static(fileURLToPath(new URL("public", import.meta.url))));
app.use("/sdk", express.static(fileURLToPath(new URL("node_modules/centrifuge/dist", import.meta.url))));

// This believes whatever name it is told. An application takes the user from its own session.
app.post("/session", async (request, response) => {
  const { user, peer } = request.body ?? {};
  if (!isName(user) || !isName(peer)) return response.status(400).type("text").send(NAME_RULE);
  response.json({
    token: await new SignJWT({ sub: user }).setProtectedHeader({ alg: "HS256" }).setExpirationTime("10m").sign(secret),
    endpoint: `${gatewayUrl.replace(/^http/, "ws")}/connection/websocket`,
    channel: channelOf(user, peer),
    isStored,
    latestCount: LATEST_COUNT,
  });
});

app.post(["/messages", "/latest"], async (request, response, next) => {
  const token = request.get("Authorization")?.replace(/^Bearer /, "") ?? "";
  response.locals.user = await jwtVerify(token, secret).then(({ payload }) => payload.sub, () => undefined);
  if (!response.locals.user) return response.status(401).type("text").send("The token is missing, invalid or expired.");
  next();
});

app.post("/latest", async (request, response) => {
  const { peer } = request.body ?? {};
  if (!isName(peer)) return response.status(400).type("text").send(NAME_RULE);
  response.json(await readLatest(response.locals.user, peer));
});

app.post("/messages", async (request, response) => {
  const from = response.locals.user;
  const { id, to, text } = request.body ?? {};
  // The page chooses the id, so that it can send a message again. It cannot take another user's.
  if (typeof id !== "string" || !id.startsWith(`${from}:`) || id.length > ID_LENGTH_MAX) {
    return response.status(400).type("text").send("A message's id must start with its sender's name and a colon.");
  }
  if (!isName(to)) return response.status(400).type("text").send(NAME_RULE);
  if (typeof text !== "string" || !text.trim() || text.length > TEXT_LENGTH_MAX) {
    return response.status(400).type("text").send(`A message is 1 to ${TEXT_LENGTH_MAX} characters.`);
  }
  try {
    const message = { id, from, to, text, sentAt: new Date().toISOString() };
    await storeAndPublish(message);
    response.json(message);
  } catch (error) {
    console.error(error);
    response.status(502).type("text").send("The message may not have been sent. Send it again with the same id.");
  }
});

const server = app.listen(port, "127.0.0.1", (error) => {
  if (error) throw error;
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`The chat is at http://127.0.0.1:${address.port}`);
});

/**
 * Names become part of a channel's name, where `#`, `,` and `:` have meanings.
 * @param {unknown} name
 * @returns {name is string}
 */
function isName(name) {
  return typeof name === "string" && /^[a-z0-9_-]{1,32}$/.test(name);
}
